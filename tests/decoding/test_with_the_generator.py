from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest

from jaxsumm.config import DecodeConfig
from jaxsumm.decoding.beam import beam_search
from jaxsumm.decoding.next_token import Constraints
from jaxsumm.decoding.rollout import policy_samples
from jaxsumm.decoding.search import begin, search
from jaxsumm.generators import param_shapes
from jaxsumm.text.vocabulary import EOS, SPECIAL_IDS
from tests.support import reference
from tests.support.models import XU, batch_of, generator, in_float64, random_like, score
from tests.support.search import brute_force, plain_beam, unpadded

WORDS = 6
# Coverage and input feeding give the state all the parts that a beam must carry along.
MODEL = generator(replace(XU, input_feeding=True), WORDS)
PARAMS = random_like(param_shapes(MODEL), scale=0.9)
SOURCES = [[4, WORDS + 1, 5, 4], [WORDS], [5, 5, WORDS + 2, 4, WORDS + 2]]
BATCH = batch_of([*SOURCES, []], 6)
CONFIG = DecodeConfig(min_length=1, max_length=4, length_penalty=1, block_ngrams=2)


def language(source):
    params = in_float64(PARAMS)
    return cache(
        lambda tokens: reference.decode(MODEL.network.config, params, source, {}, [*tokens, EOS])[-1].distribution
    )


def decode(best=1, batch=BATCH, **settings):
    return np.asarray(
        search(MODEL, replace(CONFIG, **settings), best, PARAMS, batch, np.zeros(len(batch.source), np.uint32)).tokens
    )


def test_a_wide_beam_equals_brute_force_so_coverage_and_blocking_move_with_their_hypothesis():
    found = decode(best=20, beam_size=108)
    for source, outputs in zip(SOURCES, found, strict=False):
        assert unpadded(outputs) == brute_force(language(source), CONFIG)[:20]


def test_greedy_decoding_takes_the_likeliest_allowed_word_of_the_reference():
    expected = [plain_beam(language(source), CONFIG, width=1)[0] for source in SOURCES]
    assert unpadded(decode()[:, 0]) == [*expected, ()]


def test_the_log_probability_summed_while_decoding_is_the_teacher_forced_one():
    @jax.jit
    def decode_and_score(params, uniforms):
        real = BATCH.real
        sampled = policy_samples(*begin(MODEL, params, BATCH, 5, 5), real, SPECIAL_IDS, uniforms)
        searched = beam_search(*begin(MODEL, params, BATCH, 3, 5), real, Constraints(CONFIG, SPECIAL_IDS), best=2)
        tokens, log_probs, _ = jax.tree.map(lambda *both: jax.numpy.concatenate(both, axis=1), sampled, searched)
        mask = (tokens == EOS).cumsum(-1) - (tokens == EOS) == 0
        return log_probs, (score(MODEL, params, BATCH, tokens, mask).log_probs * mask).sum(-1)

    decoded, scored = jax.device_get(decode_and_score(PARAMS, np.random.default_rng(0).random((4, 5, 4, 2), "f")))
    np.testing.assert_allclose(decoded[:3], scored[:3], atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"beam_size": 3}, {"samples": 8}], ids=["greedy", "beam", "consensus"])
def test_outputs_do_not_depend_on_the_batch_the_row_or_the_padding(settings):
    moved = decode(batch=batch_of([SOURCES[2], SOURCES[0]], 9), **settings)
    np.testing.assert_array_equal(moved, decode(**settings)[[2, 0]])
