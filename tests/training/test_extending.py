"""The examples of docs/extending.md, taken from the page."""

import re
import shlex
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxsumm import load
from jaxsumm.model import encoders
from tests.support.command import as_arguments, jaxsumm
from tests.support.models import LE, random_like
from tests.support.runs import logged

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8")
FILES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
REWARD_COMMAND, ENCODER_COMMAND = (shlex.split(line)[1:] for line in re.findall(r"```sh\n(.*)\n```", PAGE))
QUICK = {
    "length_buckets": 1,
    "model": {"embedding_size": 8, "encoder_size": 4, "decoder_size": 8},
    "decode": {"samples": 0, "max_length": 9},
}


@pytest.fixture(autouse=True)
def checkout(tmp_path, corpus, monkeypatch):
    """A folder with the page's files, and a package that has the page's encoder."""
    for name in "my_rewards.py", "jaxsumm/model/encoders/convolutional.py":
        (tmp_path / Path(name).name).write_text(FILES[name], "utf-8")
    (tmp_path / "corpus").symlink_to(corpus)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(encoders, "__path__", [*encoders.__path__, str(tmp_path)])
    edited = dict(vars(encoders))
    exec(FILES["jaxsumm/model/encoders/__init__.py"], edited)
    monkeypatch.setitem(encoders.ENCODERS, "convolutional", edited["ENCODERS"]["convolutional"])
    yield
    sys.modules.pop("my_rewards", None)


def test_the_reward_trains_and_its_run_summarizes_without_it(tmp_path):
    jaxsumm(*REWARD_COMMAND, *as_arguments(QUICK), "ml.steps=0", "rl.steps=1", "rl.alpha=1")
    assert 0 < logged(tmp_path / "runs" / "brief", "rl", "reward")[1] < 1
    (tmp_path / "my_rewards.py").unlink()
    del sys.modules["my_rewards"]
    assert load("runs/brief").summarize(["Rates rose."])[0]


def test_the_encoder_trains_and_summarizes(tmp_path):
    jaxsumm(*ENCODER_COMMAND, *as_arguments(QUICK), "ml.steps=20", "ml.learning_rate=0.03", "rl.steps=0")
    losses, summarizer = logged(tmp_path / "runs" / "convolutional", "ml", "loss"), load("runs/convolutional")
    assert losses[20] < 0.9 * losses[1]
    assert "Conv_1" in summarizer.params["encoder"]
    assert summarizer.summarize(["Rates rose."])[0]


def test_the_encoder_ignores_padding_as_the_page_asks():
    encoder = encoders.ENCODERS["convolutional"](LE, np.float32)
    inputs, mask = np.random.default_rng(0).normal(size=(2, 7, 3)).astype("f"), np.arange(7) < [[4], [0]]
    weights = random_like(jax.eval_shape(encoder.init, jax.random.key(0), inputs, mask))
    (states, summary), (tight_states, tight_summary) = jax.device_get(
        [jax.jit(encoder.apply)(weights, inputs[:, :width], mask[:, :width]) for width in (7, 4)]
    )
    np.testing.assert_allclose(states[:, :4], tight_states, atol=1e-4, equal_nan=False)
    np.testing.assert_allclose(summary, tight_summary, atol=1e-4, equal_nan=False)
