"""The PyTorch twin in benchmarks/peers is written apart from jaxsumm, so each checks the other."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from jaxsumm.config import load_config
from jaxsumm.generators import param_shapes
from jaxsumm.rewards.rouge import rouge_l
from jaxsumm.text.vocabulary import EOS
from tests.conftest import skip_unless_ci
from tests.support.models import LE, generator, random_like

SIZES = ["model.embedding_size=6", "model.encoder_size=5", "model.decoder_size=7", "data.vocab_size=40", "batch_size=8"]
CONFIG = load_config("le2020/rl", [*SIZES, "ml.steps=1", "ml.clip_norm=0.1"])


def peer_module(name):
    if not find_spec("torch"):
        skip_unless_ci("PyTorch is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[1] / "benchmarks" / "peers")
        return import_module(name)


@pytest.fixture(scope="module")
def twin():
    return peer_module("twin")


@pytest.fixture(scope="module")
def for_twin():
    return peer_module("for_twin")


@pytest.mark.parametrize(("work", "packs"), [("ml", False), ("ml", True), ("rl", False)])
def test_losses_and_gradients_agree_with_pytorch(twin, for_twin, tmp_path, work, packs):
    found = for_twin.differences(work, CONFIG, tmp_path, partial(twin.check, packs=packs))
    assert for_twin.agrees(found), found
    assert max(found["loss"], found["gradient_norm"]) < 1e-5
    if work == "rl":
        assert found["same_greedy_outputs"] == 1


def test_a_twin_with_another_loss_does_not_agree(twin, for_twin, tmp_path):
    found = for_twin.differences("rl", CONFIG, tmp_path, lambda **job: twin.check(**job | {"alpha": 0.81}))
    assert not for_twin.agrees(found)


def test_the_twin_samples_from_the_distribution_that_it_scores_and_ends_when_told(twin):
    twin.torch.manual_seed(0)
    model = twin.Twin(flatten_dict(random_like(param_shapes(generator(LE, 8))), sep="/"), "cpu")
    source, draws = np.array([[5, 9, 5, 7]]), 20_000
    outputs = model.rollout(model.encode(source.repeat(draws, axis=0)), np.tile([1, 3], (draws, 1)))
    words = np.arange(12)[None, :, None]
    scored = model.log_probs(model.encode(source), words, words >= 0).exp().detach().numpy()
    np.testing.assert_allclose(np.bincount(outputs[:, 0, 0], minlength=12) / draws, scored, atol=0.01)
    assert (outputs[:, 0, :2] == EOS).sum(-1).tolist() == [1] * draws


def test_the_twin_has_our_reward(twin):
    random = np.random.default_rng(0)
    outputs, target = random.integers(9, size=(300, 2, 9)), random.integers(4, 9, size=(300, 7))
    outputs[..., -1], ends = EOS, random.integers(7, size=(300, 1))
    target = np.select([np.arange(7) < ends, np.arange(7) == ends], [target, EOS])
    expected = rouge_l(outputs.reshape(600, -1), target.repeat(2, axis=0))
    np.testing.assert_allclose(twin.rouge_l(outputs, target).ravel(), expected)
