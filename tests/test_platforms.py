"""A CPU's choices and an accelerator's give the same numbers."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsumm import platforms
from jaxsumm.decoding.rollout import policy_samples
from jaxsumm.decoding.search import begin
from jaxsumm.generators import param_shapes
from jaxsumm.model import cpu_kernels
from jaxsumm.text.vocabulary import EOS, SPECIAL_IDS, Vocabulary
from tests.support.models import LE, batch_of, generator, random_like
from tests.support.phases import phase_of, random_weights, take_step

# Little unrolling, so that short texts have whole iterations and some positions left over.
ACCELERATOR = platforms.ACCELERATOR._replace(unroll=2, exit_check_every=2)


def on_both(function):
    results = []
    for tuning in platforms.CPU, ACCELERATOR:
        with platforms.tuned_as(tuning):
            results.append(jax.device_get(function()))
    return results


def test_a_compiled_function_follows_the_tuning():
    unroll = jax.jit(lambda: platforms.tuning().unroll)
    assert on_both(unroll) == [1, 2]


def test_an_ensemble_takes_the_same_step_with_muon():
    settings = {"batch_size": 2, "ml": {"optimizer": "muon", "dropout": 0.2, "learning_rate": 0.01}}
    settings |= {"model": {"decoder_size": 16, "embedding_size": 16, "trail": True, "members": 2}}
    phase = phase_of("ml", ["a b oslo c a", "c b"], ["oslo a", "b"], Vocabulary.from_words("abc"), settings)
    (cpu, metrics), (accelerator, same_metrics) = on_both(
        lambda: take_step(phase, phase.initial_state(random_weights(phase)), 1)
    )
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, rtol=1e-4), metrics, same_metrics)
    # After one step the moments are the gradients. Adam's own step would blow up the rounding of those near zero.
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, atol=1e-6), cpu.moments, accelerator.moments)
    for layer in "lstm", "combine", "to_embedding":
        kernels = (state.weights["generator"]["decoder"][layer]["kernel"] for state in (cpu, accelerator))
        np.testing.assert_allclose(*kernels, atol=1e-5)


def test_an_ensemble_draws_the_same_samples_whether_or_not_ended_rows_are_skipped(monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_MIN_WIDTH_TO_SKIP", 0)
    model, batch = generator(replace(LE, members=2), 6), batch_of([[4, 7, 5], [6], []], 3)
    params, uniforms = random_like(param_shapes(model), scale=0.3), np.random.default_rng(0).random((3, 5, 11, 2))

    @jax.jit
    def sample():
        return policy_samples(
            *begin(model, jax.device_put(params), batch, 12, 5), batch.real, SPECIAL_IDS, jnp.float32(uniforms)
        )

    cpu, accelerator = on_both(sample)
    assert cpu.tokens.tolist() == accelerator.tokens.tolist()
    np.testing.assert_allclose(cpu.log_probs, accelerator.log_probs, atol=1e-5)
    assert 0 < (cpu.tokens[:2, :, :-1] == EOS).any(-1).sum() < 24  # Some end early, and some are cut off.


@pytest.mark.parametrize("length", [0, 1, 15, 16, 17, 31, 49, 401])
def test_a_scan_of_any_length_compiles_few_positions(length):
    def sums(values):
        return platforms.scan(lambda total, value: (jnp.sin(total) + value,) * 2, 0.0, values)

    with platforms.tuned_as(platforms.ACCELERATOR):
        text = jax.jit(sums).lower(jnp.ones(length)).as_text()
    assert min(length, 5) <= text.count("call @closed_call") < 16
