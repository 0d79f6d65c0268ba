from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from jaxsumm import losses
from jaxsumm.config import load_config
from jaxsumm.data.batches import Examples
from jaxsumm.decoding.search import begin
from jaxsumm.generators import build_generator, count_parameters, param_shapes
from jaxsumm.interfaces import PAD
from jaxsumm.model.word_counts import count_classes
from jaxsumm.randomness import Noise
from jaxsumm.text.vocabulary import BOS, EOS, UNK, Vocabulary
from tests.support.models import LE, RECIPE, XU, batch_of, generator, random_like, score

WORDS = 12
SOURCES = [[5, WORDS + 1, 7, 5, 9], [6], [], [WORDS, 8, 4]]
TARGETS = [[WORDS + 1, 5, 11, EOS], [UNK, EOS], [], [8, WORDS, EOS]]
SEEDS = np.array([11, 22, 33, 44], np.uint32)


@pytest.fixture(scope="module", params=[replace(LE, tags=("pos",)), XU, RECIPE], ids=["le", "xu", "recipe"])
def model(request):
    return generator(request.param, WORDS)


@pytest.fixture
def params(model):
    return random_like(param_shapes(model))


@pytest.fixture
def batch(model):
    return batch_of(SOURCES, 5, model.network.config.tags, TARGETS, 4)


def example_losses(model, params, batch, seeds):
    """With dropout, word dropout, label smoothing and coverage."""
    target = batch.target[:, None]
    scored = score(model, params, batch, target, target != PAD, Noise(seeds, 0.2, 0.1))
    terms = losses.likelihood(scored.log_probs, scored.mean_log_probs, 0.1)
    return ((terms + losses.coverage(scored.extras["attention"])) * (target != PAD)).sum((1, 2))


@partial(jax.jit, static_argnums=0)
def losses_and_gradient(model, params, batch, seeds):
    each, backward = jax.vjp(lambda params: example_losses(model, params, batch, seeds), params)
    return each, ravel_pytree(backward(jnp.ones_like(each))[0])[0]


@pytest.mark.parametrize("gate_logit", [-100, 100])
def test_loss_and_gradients_are_finite_with_a_saturated_gate(model, params, batch, gate_logit):
    """The batch has a one-word source, an empty one, and a target word that is neither known nor in the source."""
    params["decoder"]["gate"]["bias"][:] = gate_logit
    each, gradient = map(np.asarray, losses_and_gradient(model, params, batch, SEEDS))
    assert np.isfinite(each).all()
    assert np.isfinite(gradient).all()
    assert 80 < each[0] < 300  # One of its words needs the side that the gate has shut.


def test_loss_and_gradients_are_finite_with_saturated_attention_and_logits(model, params, batch):
    params = jax.tree.map(lambda weight: 30 * weight, params)
    assert all(np.isfinite(part).all() for part in losses_and_gradient(model, params, batch, SEEDS))


def test_an_example_has_one_loss_whatever_its_row_its_neighbours_and_its_padding(model, params, batch):
    others = batch_of(
        [SOURCES[3], [4] * 9, SOURCES[0]], 9, model.network.config.tags, [TARGETS[3], [4] * 7, TARGETS[0]], 7
    )
    moved = np.asarray(jax.jit(partial(example_losses, model))(params, others, SEEDS[[3, 1, 0]]))
    each = np.asarray(losses_and_gradient(model, params, batch, SEEDS)[0])
    np.testing.assert_allclose(moved[[2, 0]], each[[0, 3]], rtol=1e-5)


def test_dropout_follows_the_seed_of_each_row(model, params, batch):
    first, second = (
        np.asarray(losses_and_gradient(model, params, batch, seeds)[0])
        for seeds in (SEEDS, SEEDS + np.uint32([1, 0, 0, 0]))
    )
    assert first[0] != second[0]
    assert first[1:].tolist() == second[1:].tolist()


def test_the_gradient_under_dropout_is_the_slope_of_the_loss(model, params, batch):
    gradient, direction = np.asarray(losses_and_gradient(model, params, batch, SEEDS)[1]), random_like(params, seed=1)

    def loss_at(distance):
        moved = jax.tree.map(lambda weight, change: weight + distance * change, params, direction)
        return np.asarray(losses_and_gradient(model, moved, batch, SEEDS)[0], np.float64).sum()

    expected = gradient @ np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(direction)])
    assert (loss_at(1e-3) - loss_at(-1e-3)) / 2e-3 == pytest.approx(float(expected), rel=5e-3, abs=0.02)


def test_bfloat16_stays_near_float32_and_gives_float32_gradients(model, params, batch):
    exact, exact_gradient = map(np.asarray, losses_and_gradient(model, params, batch, SEEDS))
    rounded, gradient = map(
        np.asarray, losses_and_gradient(generator(model.network.config, WORDS, "bfloat16"), params, batch, SEEDS)
    )
    assert rounded.dtype == gradient.dtype == np.float32
    np.testing.assert_allclose(rounded, exact, rtol=0.02)
    assert 0 < np.linalg.norm(gradient - exact_gradient) < 0.05 * np.linalg.norm(exact_gradient)


def test_each_example_copies_its_own_words_and_adds_up_those_that_repeat():
    vocabulary = Vocabulary.from_words(["a", "b"])
    batch = Examples.from_texts(["a oslo b oslo a", "lima b"], ["a", "b"], vocabulary).batch(np.arange(2), 5, 2)
    size, model = len(vocabulary), generator(LE, len(vocabulary))
    params = random_like(param_shapes(model))
    params["decoder"]["attention"]["query"]["kernel"][:] = 0  # Attention is even.
    params["decoder"]["gate"]["kernel"][:] = params["decoder"]["gate"]["bias"][:] = 0  # Half is copied.
    params["decoder"]["to_embedding"]["kernel"][:] = 0  # The vocabulary's half is spread evenly.

    @jax.jit
    def first_distribution(params):
        step, state = begin(model, params, batch, 1, 1)
        return step(state, jnp.full((2, 1), BOS))[1][:, 0]

    probs = np.asarray(first_distribution(params))
    expected = np.zeros_like(probs)
    expected[:, :size] = 0.5 / size
    expected[0, [4, 5, size + 1]] += 0.2, 0.1, 0.2
    expected[1, [size, 5]] += 0.25, 0.25
    np.testing.assert_allclose(probs, expected, rtol=1e-5)
    np.testing.assert_allclose(probs.sum(1), 1, rtol=1e-5)


def test_words_are_classed_by_their_count_and_by_whether_they_came_before():
    source = jnp.array([[7, 9, 7, 4, 7, 9, 0, 0], [5, 5, 5, 5, 5, 5, 5, 6]])
    assert count_classes(source).tolist() == [[4, 2, 5, 0, 5, 3, 2, 3], [10, 11, 11, 11, 11, 11, 11, 0]]


def parameters(preset, words):
    model = build_generator(load_config(preset, {"data.vocab_size": words}))
    return param_shapes(model)


def test_le_has_the_parameters_of_its_abstractor():
    shapes = parameters("le2020/baseline", 30_000)
    assert count_parameters(shapes) == 5_778_945
    assert count_parameters(shapes["encoder"]) == 789_504
    assert count_parameters(shapes["decoder"]["lstm"]) == 525_312
    assert count_parameters(shapes["decoder"]["gate"]) == 769


@pytest.mark.parametrize(("preset", "added"), [("pos", 311_984), ("dep", 318_104), ("pos-dep", 630_088)])
def test_tag_streams_add_what_le_prints(preset, added):
    assert count_parameters(parameters(f"le2020/{preset}", 30_000)) == 5_778_945 + added


def test_xu_has_the_parameters_of_its_equations():
    words, embedding, size = 50_004, 100, 512
    lstm = (embedding + size + 1) * 4 * size
    parts = {
        "embedding": words * embedding,
        "encoder, with its learned start": 2 * (lstm + 2 * size),
        "bridge": 2 * (2 * size * size),
        "decoder": lstm,
        "eq. 1": 2 * size * size + size * size + 3 * size,
        "eq. 5": (3 * size + 1) * size,
        "eq. 6": (size + 1) * words,
        "eq. 7": 3 * size + embedding + 1,
    }
    assert count_parameters(parameters("xu2019/coverage", 50_000)) == sum(parts.values())
