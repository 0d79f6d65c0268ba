from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsumm.config import DecodeConfig
from jaxsumm.decoding.search import search
from jaxsumm.generators import param_shapes
from jaxsumm.randomness import Noise
from jaxsumm.text.vocabulary import EOS, Vocabulary
from tests.support import reference
from tests.support.models import RECIPE, batch_of, generator, in_float64, random_like, score
from tests.support.phases import phase_of, random_weights, run_steps, take_step
from tests.support.search import brute_force, unpadded

pytestmark = pytest.mark.usefixtures("checked_shapes")

WORDS = 6
MODEL = generator(replace(RECIPE, members=3), WORDS)
SOURCES = [[4, WORDS + 1, 5, 4], [WORDS]]
BATCH = batch_of([*SOURCES, []], 5)


@pytest.fixture(scope="module")
def params():
    return random_like(param_shapes(MODEL), scale=0.7)


def member(tree, number):
    return jax.tree.map(lambda part: part[number], tree)


def language(params, source):
    members = [in_float64(member(params, number)) for number in range(3)]

    @cache
    def after(tokens):
        steps = [reference.decode(RECIPE, each, source, {}, [*tokens, EOS])[-1] for each in members]
        return np.mean([step.distribution for step in steps], axis=0)

    return after


def test_a_wide_beam_equals_brute_force_over_the_mean_of_the_members(params):
    config = DecodeConfig(beam_size=27, min_length=1, max_length=3)
    for source, outputs in zip(
        SOURCES, np.asarray(search(MODEL, config, 3, params, BATCH, np.zeros(3, np.uint32)).tokens), strict=False
    ):
        assert unpadded(outputs) == brute_force(language(params, source), config)[:3]


def test_teacher_forcing_scores_the_distribution_that_is_sampled(params):
    words = (4, WORDS + 1, 5, EOS)
    tokens = jnp.tile(jnp.array(words), (3, 1, 1))
    scored = jax.jit(lambda params: score(MODEL, params, BATCH, tokens, tokens > 0))(params)
    expected = [language(params, SOURCES[0])(words[:time])[word] for time, word in enumerate(words)]
    np.testing.assert_allclose(scored.log_probs[0, 0], np.log(expected), atol=1e-4)
    shares = np.asarray(scored.extras["copied"])[0, 0]
    assert (0 < shares[0] < 1, shares[1], shares[3]) == (True, pytest.approx(1), 0)


def test_members_start_apart_and_draw_their_own_noise():
    assert len(np.unique(jax.jit(MODEL.init)(0)["embedding"][:, 0, 0])) == 3

    noise = Noise(jnp.arange(2, dtype=jnp.uint32), 0.5)
    kept = np.asarray(
        MODEL.map_members(lambda _, ones, noise: noise.dropout(ones, "test"), jnp.ones((3, 2, 2000)), noise)
    ).reshape(3, -1)
    np.testing.assert_allclose(np.corrcoef(kept), np.eye(3), atol=0.06)


def test_each_member_learns_and_is_clipped_as_it_would_be_alone():
    settings = {"batch_size": 2, "ml": {"optimizer": "muon", "clip_norm": 0.5, "learning_rate": 0.01}}
    settings |= {"model": {"decoder_size": 16, "embedding_size": 16, "keywords": True, "trail": True}}
    pairs = ["a b oslo", "c"], ["oslo a", "b"], Vocabulary.from_words("abc")
    alone, together = (phase_of("ml", *pairs, settings | {"model.members": count}) for count in (1, 2))
    start = random_weights(together)["generator"]
    trained, metrics, _ = run_steps(together, together.initial_state({"generator": start}), [1, 2])
    losses = []
    for number in 0, 1:
        state = alone.initial_state({"generator": member(start, number)})
        for step in 1, 2:
            state, logged = take_step(alone, state, step)
        losses.append(logged["loss"])
        for ours, expected in zip(*map(jax.tree.leaves, (member(trained.weights, number), state.weights)), strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-3)
        moments = (
            member(trained.moments["generator"].mu, number)["embedding"],
            state.moments["generator"].mu["embedding"],
        )
        np.testing.assert_allclose(*moments, atol=1e-4)  # Unlike Adam's step, they show the scale of the gradient.
    assert metrics["loss"][-1] == pytest.approx(np.mean(losses), rel=1e-4)
