"""Each value here was worked out on paper."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import TypeCheckError

from jaxsumm import losses

pytestmark = pytest.mark.usefixtures("checked_shapes")


def array(values):
    return jnp.asarray(np.asarray(values, np.float32))


def test_coverage_costs_nothing_at_first_and_then_the_overlap_with_earlier_steps():
    attention = array([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8], [0.2, 0.6, 0.2]])
    # The third step meets the coverage (0.8, 0.3, 0.9).
    assert losses.coverage(attention).tolist() == pytest.approx([0, 0.1 + 0.1 + 0.1, 0.2 + 0.3 + 0.2])


@pytest.mark.parametrize(("average", "expected"), [("token", 14 / 4), ("headline", (2 + 8) / 2)])
def test_le_averages_over_tokens_and_xu_within_each_headline_first(average, expected):
    terms = np.array([[1, 2, 3], [8, 99, 99], [99, 99, 99]])
    weights = np.asarray(losses.token_weights(jnp.asarray(terms < 99), average))
    assert (weights * terms).sum() / weights.sum() == pytest.approx(expected)


def test_label_smoothing_moves_a_share_onto_the_vocabulary():
    assert losses.likelihood(array([-2]), array([-10])).tolist() == [2]
    assert losses.likelihood(array([-2]), array([-10]), 0.1).tolist() == pytest.approx([2.8])


def test_the_keyword_loss_asks_of_each_real_source_word_whether_the_headline_has_it():
    logits = array([[math.log(3), math.log(3), 0, 50], [-200, 50, 50, 50]])
    source, target = jnp.array([[5, 6, 5, 0], [6, 0, 0, 0]]), jnp.array([[5, 3, 0], [6, 5, 3]])
    assert losses.keywords(logits, source, target).tolist() == pytest.approx([-math.log(0.75 * 0.25 * 0.5), 200])


def test_the_policy_gradient_favours_what_beat_the_baseline_and_leaves_the_advantage_alone():
    gradient = jax.jit(jax.grad(lambda *both: losses.policy_gradient(*both).sum(), argnums=(0, 1)))
    of_log_probs, of_advantages = gradient(array([[-1, -2], [-3, -4]]), array([[0.5], [-0.25]]))
    assert of_log_probs.tolist() == [[-0.5, -0.5], [0.25, 0.25]]
    assert of_advantages.tolist() == [[0], [0]]


def test_leave_one_out_averages_the_other_samples_of_the_same_example():
    assert losses.leave_one_out(array([[1, 2, 6], [0, 0, 4]])).tolist() == [[4, 3.5, 1.5], [2, 2, 0]]


def test_the_learned_baseline_regresses_on_the_reward_without_training_the_generator():
    def error(weights, outputs):
        return losses.baseline_error(losses.learned_baseline(weights, outputs), array([1])).sum()

    weights, outputs = {"kernel": array([1, -1]), "bias": array(0.5)}, array([[[2, 1], [0, 0.5]]])  # It says 1.5 and 0.
    value, (of_weights, of_outputs) = jax.jit(jax.value_and_grad(error, argnums=(0, 1)))(weights, outputs)
    assert value == 0.25 + 1
    assert (of_weights["kernel"].tolist(), of_weights["bias"]) == ([2, 0], -1)
    assert not np.any(of_outputs)


def test_alpha_weighs_the_policy_gradient():
    assert float(losses.mixed(array(4), array(-2), array(0.75))) == 1 - 1.5


def test_the_discriminators_loss_is_finite_even_when_it_is_sure_and_wrong():
    values = jax.jit(losses.discriminator)(array([0, math.log(3), -200]), array([0, -math.log(4), 200]))
    assert values.tolist() == pytest.approx([2 * math.log(2), -math.log(0.75 * 0.8), 400])


def test_shapes_in_signatures_are_checked_while_tests_run():
    pytest.importorskip("beartype")
    with pytest.raises(TypeCheckError):
        losses.discriminator(array([0, 0]), array([0]))
