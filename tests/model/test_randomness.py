import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsumm import randomness
from jaxsumm.randomness import NO_NOISE, Noise
from jaxsumm.text.vocabulary import UNK

row_seeds = jax.jit(randomness.row_seeds, static_argnums=1)
ROWS = np.arange(256, dtype=np.int32)


def uniform(seeds, purpose="test", shape=(32, 8)):
    return np.asarray(jax.jit(randomness.uniform, static_argnums=(1, 2))(seeds, purpose, shape))


def is_even(cells, cell_count):
    """Whether chi-square lies within five standard deviations of its mean."""
    counts = np.bincount(cells.ravel(), minlength=cell_count)
    chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    return abs(chi_square - (cell_count - 1)) < 5 * np.sqrt(2 * (cell_count - 1))


def are_independent(first, second):
    return is_even((first * 16).astype(int) * 16 + (second * 16).astype(int), 256)


@pytest.mark.parametrize("consecutive", [False, True], ids=["hashed seeds", "consecutive seeds"])
def test_draws_are_uniform_and_independent_of_their_neighbours(consecutive):
    numbers = uniform(ROWS.astype(np.uint32) if consecutive else row_seeds(0, "ml", 1, ROWS))
    assert 0 <= numbers.min() < numbers.max() < 1
    assert is_even((numbers * 256).astype(int), 256)
    assert is_even((numbers * 2**24).astype(int) % 256, 256)
    for axis in range(3):
        along = np.moveaxis(numbers, axis, 0)
        assert are_independent(along[::2], along[1::2])


def test_seed_phase_step_and_purpose_each_give_fresh_draws():
    seeds = row_seeds(0, "ml", 1, ROWS)
    others = [uniform(row_seeds(*key, ROWS)) for key in [(1, "ml", 1), (0, "rl", 1), (0, "ml", 2)]]
    assert all(are_independent(uniform(seeds), other) for other in [*others, uniform(seeds, "other")])


def test_a_row_has_the_same_draws_on_any_device_and_with_any_padding():
    everything = uniform(row_seeds(0, "ml", 1, ROWS))
    shard = uniform(row_seeds(0, "ml", 1, np.int32([200, 3])), shape=(5, 8))
    np.testing.assert_array_equal(shard, everything[[200, 3], :5])


def test_dropout_drops_at_its_rate_and_keeps_the_mean():
    @jax.jit
    def noisy(seeds):
        noise = Noise(seeds, dropout_rate=0.2, word_dropout_rate=0.1)
        return noise.dropout(jnp.ones((256, 100)), "values"), noise.drop_words(jnp.full((256, 100), 7), UNK, "words")

    values, words = map(np.asarray, noisy(row_seeds(0, "ml", 1, ROWS)))
    assert set(values.ravel().tolist()) == {0, 1.25}
    assert values.mean() == pytest.approx(1, abs=0.015)
    assert set(words.ravel().tolist()) == {7, UNK}
    assert (words == UNK).mean() == pytest.approx(0.1, abs=0.01)


def test_no_noise_changes_nothing():
    values, words = jnp.asarray(np.ones((2, 3), np.float32)), jnp.asarray(np.full((2, 3), 7))
    assert NO_NOISE.dropout(values, "values") is values
    assert NO_NOISE.drop_words(words, UNK, "words") is words
