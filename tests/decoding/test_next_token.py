import jax
import numpy as np
import pytest

from jaxsumm.decoding.next_token import draw, most_likely, top_k


def distributions(words, rows=50):
    return np.random.default_rng(words).dirichlet(np.full(words, 0.3), rows).astype(np.float32)


@pytest.mark.parametrize(("words", "k"), [(7, 7), (128, 3), (1000, 5), (300, 40)])
def test_searching_block_by_block_finds_what_sorting_does(words, k):
    probs = distributions(words)
    best, (top_probs, top_words) = jax.jit(lambda probs: (most_likely(probs), top_k(probs, k)))(probs)
    np.testing.assert_array_equal(best, probs.argmax(1))
    np.testing.assert_array_equal(top_words, np.argsort(-probs)[:, :k])
    np.testing.assert_array_equal(top_probs, -np.sort(-probs)[:, :k])


def test_draws_follow_the_weights_across_blocks_and_never_take_a_banned_word():
    weights = np.zeros(400, np.float32)
    words, shares = [1, 127, 256, 300, 399], np.array([0.1, 0.3, 0.05, 0.15, 0.4])
    weights[words], weights[[0, 2, 200, 398]] = 7 * shares, -1
    grid = (np.arange(100) + 0.5) / 100
    extremes = [[first, second] for first in (0, 1 - 2**-24) for second in (0, 1 - 2**-24)]
    uniforms = np.float32([*np.dstack(np.meshgrid(grid, grid)).reshape(-1, 2), *extremes])
    drawn = np.asarray(jax.jit(draw)(np.tile(weights, (len(uniforms), 1)), uniforms))
    assert set(drawn.tolist()) == set(words)
    np.testing.assert_allclose(np.bincount(drawn)[words] / len(drawn), shares, atol=0.003)
