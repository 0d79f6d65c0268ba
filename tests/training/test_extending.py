"""The package in examples/lab, installed, under the commands of docs/extending.md."""

import json
import re
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsumm
from jaxsumm.config import Config, ModelConfig
from jaxsumm.generators import build_tokenizer, param_shapes
from jaxsumm.model import encoders
from jaxsumm.model.lstm import LSTMState
from jaxsumm.objectives.policy import PolicyObjective
from jaxsumm.randomness import Noise
from jaxsumm.text.vocabulary import Vocabulary
from tests.support import command
from tests.support.manual import follow
from tests.support.models import batch_of, random_like
from tests.support.phases import phase_of, random_weights, take_step
from tests.support.runs import logged
from tests.support.shrunk import short_training

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "extending.md"


@pytest.fixture(scope="module")
def lab(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("lab")
    options = "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT / "examples" / "lab"], check=True)
    (folder / "corpus").symlink_to(corpus)
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "sentences.txt").write_text("Rates rose.\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder / "site")
        yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def test_the_page_shows_the_packages_own_short_files():
    shown = re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    assert len(shown) == 5
    for name, code in shown:
        assert code == (ROOT / name).read_text()
        assert len(code.splitlines()) < 40


def test_the_pages_commands_run_and_all_three_reach_one_table(lab):
    printed = follow(PAGE)
    assert "Conv_2" in jaxsumm.load("runs/conv").params["encoder"]
    assert 0 < logged(lab / "runs" / "ranking", "rl", "ranked_right")[2] < 1

    row = {
        name: logged(lab / "runs" / "brief", "rl", name)[2] for name in ("reward", "reward/rouge-rp", "reward/brief")
    }
    assert row["reward"] == pytest.approx(row["reward/rouge-rp"] + 0.5 * row["reward/brief"], abs=1e-6)
    progress = jaxsumm.describe("runs/brief")["progress"]["rl"]
    assert progress["best_score"] >= logged(lab / "runs" / "brief", "rl", "valid_reward")[2]

    assert re.search(r"^from.source +\d(?s:.*)from.source(?s:.*)ours(?s:.*)convolutional(?s:.*)ranking", printed, re.M)


def test_an_encoder_that_is_no_entry_point_loads_only_when_it_is_named_again(lab, monkeypatch):
    settings = {"model.encoder": "lab.encoder:Convolutional", "model.encoder_args.layers": 3}
    with short_training():
        jaxsumm.train("small", "corpus", "runs/unlisted", settings)
    monkeypatch.setattr("importlib.metadata.entry_points", lambda **_: ())
    with pytest.raises(jaxsumm.UserError, match="imports nothing that it names"):
        jaxsumm.load("runs/unlisted")
    assert json.loads(command.jaxsumm("info", "runs/unlisted", "--json"))["parameters"] > 0
    assert jaxsumm.load("runs/unlisted", {"model.encoder": "lab.encoder:Convolutional"}).summarize(["Rates rose."])[0]


def test_dropout_in_an_encoder_follows_each_rows_seed_and_is_off_without_noise(lab):
    settings = {"model.encoder": "lab.encoder:Convolutional", "model.encoder_args": {"width": 8}}
    model = phase_of("ml", ["a"], ["a"], Vocabulary.from_words("ab"), settings).generator
    params = random_like(param_shapes(model))

    def keys(sources, width, seeds=None):
        noise = seeds and Noise(jnp.array(seeds, jnp.uint32))
        return np.asarray(jax.jit(model.encode)(params, batch_of(sources, width), noise).memory.keys)[:, :3]

    twice, noisy = keys([[4, 5, 4]] * 2, 3), keys([[4, 5, 4]] * 2, 3, [1, 2])
    np.testing.assert_array_equal(twice[0], twice[1])
    assert not np.allclose(noisy[0], noisy[1])
    np.testing.assert_allclose(keys([[4, 5, 4]], 7, [2])[0], noisy[1], atol=1e-4)


def test_an_encoder_can_still_be_listed_inside_the_package(monkeypatch):
    class Plain(nn.Module):
        config: ModelConfig
        dtype: jax.typing.DTypeLike

        @nn.compact
        def __call__(self, inputs, mask):
            states = nn.Dense(self.config.encoder_size, dtype=self.dtype)(inputs)
            return states, LSTMState(hidden=states[:, 0], cell=states[:, 0])

    monkeypatch.setitem(encoders.ENCODERS, "plain", Plain)
    assert jaxsumm.describe("tiny", ["model.encoder=plain"])["parameters"] < jaxsumm.describe("tiny")["parameters"]


def heaviest(batch):
    """Its weights depend on the model's own scores."""
    surprise = -batch.samples.log_probs.sum(-1)
    return {"heavy": jaxsumm.Term(surprise, (surprise > 5) & batch.real[:, None])}


def test_an_objectives_mean_does_not_depend_on_how_the_batch_is_split():
    found = []
    for micro_batches in 1, 2:
        settings = {"batch_size": 3, "micro_batches": micro_batches, "rl.objective": heaviest, "decode.max_length": 3}
        phase = phase_of(
            "rl",
            ["a b", "b", "b a oslo"],
            ["a", "b", "oslo"],
            Vocabulary.from_words("ab"),
            settings | {"rl.samples": 4},
        )
        found.append(jax.tree.map(float, take_step(phase, phase.initial_state(random_weights(phase)), 1)[1]))
    assert found[0]["heavy"] > 5
    assert found[1] == pytest.approx(found[0], rel=1e-4)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda batch: batch.samples.log_probs.sum(), "must return a dict of names"),
        (lambda batch: {"loss": jaxsumm.Term(batch.rewards, 1)}, "give that term another name"),
        (lambda batch: {"mine": jaxsumm.Term(batch.rewards, batch.samples.mask)}, r"'mine'.*shape"),
        (lambda batch: {"mine": jaxsumm.Term(batch.reference.log_probs, 1)}, r"AttributeError.*test_extending.py"),
    ],
)
def test_a_broken_objective_is_refused_before_any_training(corpus, tmp_path, objective, message):
    with pytest.raises(jaxsumm.UserError, match=f"rl.objective=.*{message}"):
        jaxsumm.train("tiny", corpus, tmp_path / "run", {"rl.objective": objective})
    assert not list(tmp_path.glob("run/checkpoints/*"))


def test_a_function_keeps_its_needs_when_it_is_given_settings():
    def ranking(batch, margin=0.0):
        return {}

    ranking.needs = jaxsumm.Needs(samples=4, reference=True)
    ranking.init = lambda size: {"own": size}
    config = jaxsumm.load_config("tiny", {"rl.objective": ranking, "rl.objective_args.margin": 0.1})
    objective = PolicyObjective(config.rl)
    assert (objective.needs, objective.init(3)) == (ranking.needs, {"own": 3})
    ranking.needs = {"samples": 4}
    with pytest.raises(jaxsumm.UserError, match=r"needs must be like jaxsumm\.Needs"):
        PolicyObjective(config.rl)


class Flawed(nn.Module):
    flaw: str

    @nn.compact
    def __call__(self, inputs, mask):
        if self.flaw == "positions":
            inputs += self.param("positions", nn.initializers.zeros, inputs.shape[1:])
        if self.flaw == "state":
            inputs = nn.BatchNorm(use_running_average=False)(inputs)
        return inputs, inputs[:, 0] if self.flaw == "summary" else (inputs[:, 0], inputs[:, 0])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"flaw": "positions"}, "ScopeParamShapeError"),
        ({"flaw": "state"}, "batch_stats"),
        ({"flaw": "summary"}, "a pair of summaries"),
        ({"flow": "state"}, "encoder_args.flow: .* it takes flaw$"),
        ({}, "encoder_args.flaw must be set"),
    ],
)
def test_a_broken_encoder_is_refused_before_any_data_is_read(tmp_path, args, message):
    with pytest.raises(jaxsumm.UserError, match=message):
        jaxsumm.train("tiny", "nowhere", tmp_path / "run", {"model.encoder": Flawed, "model.encoder_args": args})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxsumm.train("tiny", "corpus", None), "name a run by its folder"),
        (lambda: jaxsumm.evaluate("run", [("a b", "a")]), r"not a list; give pairs as data=\.\.\.$"),
        (lambda: jaxsumm.load_config("tiny", {"rl.reward": ["rouge-l", heaviest]}), "names with weights"),
        (lambda: jaxsumm.train("tiny", "corpus", "run", {"rl.objective": lambda: {}}), r"must take \(batch\)"),
        (lambda: build_tokenizer(Config(), Vocabulary.from_words("a")).encode(["a"], []), "1 texts came with 0"),
    ],
)
def test_a_wrong_call_gets_one_short_message(call, message):
    with pytest.raises(jaxsumm.UserError, match=message):
        call()
