"""The PyTorch twin in benchmarks/peers is written apart from jaxsumm, so each checks the other."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from jaxsumm.config import load_config
from tests.conftest import skip_unless_ci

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
