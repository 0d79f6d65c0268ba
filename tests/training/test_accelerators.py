"""What can be known of GPUs and TPUs on a machine that has neither."""

import re
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

from jaxsumm import platforms
from jaxsumm.decoding.search import search
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training import devices, steps
from jaxsumm.training.preflight import blank_shards, state_shapes
from tests.support.phases import XU, phase_of, random_weights, run_steps

pytestmark = pytest.mark.usefixtures("checked_shapes")

LE = {"model.tags": ["pos"], "rl.alpha": 0.5, "ml.dropout": 0.1, "decode.block_ngrams": 2}
ADVERSARIAL = XU | {"rl.baseline": "learned", "rl.reward": "rouge-rp-adv"}
RECIPE = {
    "model": dict.fromkeys(("word_counts", "word_shortcut", "keywords", "trail", "denoising"), True),
    "model.members": 2,
}
MUON = {"ml.optimizer": "muon", "model.decoder_size": 16, "ml.word_dropout": 0.5}


def small_phase(name, settings, precision):
    vocabulary = Vocabulary.from_words("abc", dict.fromkeys(settings.get("model.tags", ()), "NV"))
    settings = settings | {"precision": precision, "batch_size": 2, "decode.max_length": 3}
    return phase_of(name, ["a b oslo", "c"], ["oslo a", "b"], vocabulary, settings, {"pos": ["N V N", "V"]})


def update(name, settings, precision):
    phase = small_phase(name, settings, precision)
    state, shape = state_shapes(phase), phase.batches.shapes[-1]
    shards = jax.tree.map(lambda array: array[None], blank_shards(phase, state, shape))
    update = devices.parallel_update(phase.device_step)
    return lambda *arguments: update(*arguments, shape.tokens), state, phase.scalars(1), shards


def rollout(settings, precision):
    phase = small_phase("rl", settings, precision)
    sample = devices.parallel_forward(
        partial(steps.sample_step, phase.generator, "rl", 1, phase.objective.needs.greedy, 4)
    )
    return sample, random_weights(phase)["generator"], phase.scalars(1), phase.load(1)[2]


def decoding(settings, precision, **method):
    phase = small_phase("ml", settings, precision)
    decode = partial(search, phase.generator, replace(phase.config.decode, **method), 1)
    return decode, random_weights(phase)["generator"], phase.examples.batch(np.arange(2), 3, 3), np.zeros(2, np.uint32)


PROGRAMS = {
    "Le's likelihood": partial(update, "ml", LE),
    "Xu's likelihood": partial(update, "ml", XU),
    "the recipe's likelihood": partial(update, "ml", RECIPE | MUON),
    "self-critical rollout": partial(rollout, LE),
    "adversarial rollout": partial(rollout, ADVERSARIAL),
    "mixed update": partial(update, "rl", LE | {"model.tags": []}),
    "adversarial update": partial(update, "rl", ADVERSARIAL),
    "the recipe's policy update": partial(update, "rl", RECIPE | {"rl.alpha": 0.5, "rl.kl_weight": 0.1}),
    "discriminator": partial(update, "discriminator", ADVERSARIAL),
    "greedy": partial(decoding, LE),
    "beam": partial(decoding, XU, beam_size=3),
    "consensus": partial(decoding, RECIPE, samples=4),
}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_every_step_lowers_for_cuda_and_tpu_with_no_host_callback(program, precision):
    function, *arguments = PROGRAMS[program](precision)
    with platforms.tuned_as(platforms.ACCELERATOR._replace(unroll=1, exit_check_every=1)):  # Unrolling only slows this.
        traced = jax.jit(function).trace(*arguments)
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert not re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed)", text)
    assert bool(re.search("dot_general.*bf16", text)) == (precision == "bfloat16")
    assert {leaf.dtype.name for leaf in jax.tree.leaves(traced.out_info)} <= {"float32", "int32", "bool"}


def test_training_in_bfloat16_follows_float32_and_keeps_float32_weights():
    curves = {}
    for precision in "float32", "bfloat16":
        phase = small_phase("ml", {"ml.learning_rate": 0.01}, precision)
        state, metrics, _ = run_steps(phase, phase.initial_state(random_weights(phase)), range(1, 21))
        assert {leaf.dtype.name for leaf in jax.tree.leaves(state.weights)} == {"float32"}
        curves[precision] = metrics["loss"]
    np.testing.assert_allclose(curves["bfloat16"], curves["float32"], atol=0.05)
    assert curves["bfloat16"][-1] < 0.7 * curves["bfloat16"][0]
