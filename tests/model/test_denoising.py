from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxsumm.generators import param_shapes
from jaxsumm.model.denoising import draw_gaps
from jaxsumm.randomness import Noise
from jaxsumm.text.vocabulary import UNK, Vocabulary
from tests.support import reference
from tests.support.models import LE, batch_of, generator, in_float64, random_like
from tests.support.phases import phase_of, random_weights, take_step

pytestmark = pytest.mark.usefixtures("checked_shapes")

WORDS = 12
SOURCES = [[5, 6, 7, 5, 9, 4, 11], [6], [], [WORDS, WORDS + 1, 8, 4]]


@pytest.mark.parametrize("rate", [0.1, 0.15, 0.5])
def test_every_position_is_hidden_at_the_rate_whatever_the_padding(rate):
    seeds = jax.numpy.arange(20_000, dtype=np.uint32)
    narrow, wide = (np.asarray(draw_gaps(seeds, rate, width)) for width in (23, 40))
    np.testing.assert_allclose(np.bincount(narrow.ravel())[:23] / len(seeds), rate, atol=0.012)
    assert (wide[:, : narrow.shape[1]] == narrow).all()
    assert wide[:, narrow.shape[1] :].min() >= 23


def test_a_hidden_word_is_guessed_without_its_embedding():
    config, seeds = replace(LE, denoising=True), jax.numpy.arange(4, dtype=np.uint32)
    model, batch = generator(config, WORDS), batch_of(SOURCES, 7)
    params = random_like(param_shapes(model))
    ours = jax.jit(lambda params: model.encode(params, batch, Noise(seeds, 0.0, 0.5)).guess_log_probs)(params)

    params, expected = in_float64(params), np.zeros((4, 4))
    for row, gaps in enumerate(draw_gaps(seeds, 0.5, 7).tolist()):
        source = SOURCES[row]
        seen = [UNK if place in gaps else word for place, word in enumerate(source)]
        for column, gap in enumerate(gaps):
            if gap < len(source) and source[gap] < WORDS:
                output = reference.linear(params["guess"], reference.encode(config, params, seen, {})[0][gap])
                expected[row, column] = np.log(reference.vocabulary_distribution(config, params, output)[source[gap]])
    assert np.count_nonzero(expected) >= 4
    np.testing.assert_allclose(ours, expected, atol=2e-5)


def test_the_encoders_losses_join_the_likelihood_at_their_weights():
    """With all weights 0, each keyword costs log 2, each guess log 7, and a token what an even mixture gives."""
    settings = {"batch_size": 2, "ml.word_dropout": 0.5, "model": {"keywords": True, "denoising": True}}
    settings |= {"loss": {"keyword_weight": 0.25, "denoising_weight": 3}}
    phase = phase_of("ml", ["a b a b", "c c"], ["c", "a b"], Vocabulary.from_words("abc"), settings)
    metrics = jax.device_get(take_step(phase, phase.initial_state(random_weights(phase, scale=0)), 1)[1])
    keywords, denoising = 6 * np.log(2) / 5, 3 * np.log(7) / 5  # Over 5 target tokens, none of which can be copied.
    assert (metrics["keyword_loss"], metrics["denoising_loss"]) == pytest.approx((keywords, denoising))
    assert metrics["loss"] == pytest.approx(np.log(14) + 0.25 * keywords + 3 * denoising)
