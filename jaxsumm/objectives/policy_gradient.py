"""REINFORCE with each of three baselines, and two regularisers that are estimated from the same samples."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsumm import losses
from jaxsumm.interfaces import Needs, ObjectiveBatch, Params, Term, Terms

_ROUNDING = 1e-5  # An advantage under this fraction of its reward is logged as zero.


@dataclass(frozen=True)
class SCST:
    """Le eq. 3 and 4, self-critical sequence training: the baseline is the reward of the greedy output."""

    needs = Needs(greedy=True)

    def __call__(self, batch: ObjectiveBatch) -> Terms:
        return reinforce(batch, batch.greedy_rewards[:, None, None])


@dataclass(frozen=True)
class RLOO:
    """REINFORCE leave-one-out: the baseline is the mean reward of the example's other samples."""

    needs = Needs(samples=2)  # At least. `rl.samples` is 4 by default.

    def __call__(self, batch: ObjectiveBatch) -> Terms:
        return reinforce(batch, losses.leave_one_out(batch.rewards)[..., None])


@dataclass(frozen=True)
class LearnedBaseline:
    """Xu eq. 14 to 16: a linear layer predicts the reward at each token."""

    needs = Needs()

    def init(self, feature_size: int) -> Params:
        return {"kernel": jnp.zeros(feature_size), "bias": jnp.zeros(())}

    def __call__(self, batch: ObjectiveBatch) -> Terms:
        baseline = losses.learned_baseline(batch.params, batch.samples.features)
        error = Term(losses.baseline_error(baseline, batch.rewards), batch.samples.weights, auxiliary=True)
        return {**reinforce(batch, baseline), "baseline_loss": error}


def reinforce(batch: ObjectiveBatch, baseline: Float[Array, "batch #samples #time"]) -> Terms:
    """The policy-gradient loss for a given baseline. The other two terms are only logged."""
    samples = batch.samples
    advantages = batch.rewards[..., None] - baseline
    is_zero = jnp.abs(advantages) <= _ROUNDING * jnp.abs(batch.rewards[..., None])
    return {
        "rl_loss": Term(losses.policy_gradient(samples.log_probs, advantages), samples.weights),
        "advantage": Term(advantages, samples.weights, scale=0),
        "zero_advantages": Term(is_zero, losses.token_weights(samples.mask, "headline"), scale=0),
    }


@dataclass(frozen=True)
class EntropyBonus:
    """Keeps the samples varied. With a weight of 0 it only logs the entropy."""

    weight: float
    needs = Needs()

    def __call__(self, batch: ObjectiveBatch) -> Terms:
        samples = batch.samples
        entropy = losses.score_function_surrogate(samples.log_probs, -samples.log_probs, samples.mask)
        return {"entropy": Term(entropy, samples.weights, -self.weight)}


@dataclass(frozen=True)
class KLPenalty:
    """KL(policy ‖ the policy at the start of the phase), estimated from the samples. It is a term, not a reward."""

    weight: float
    needs = Needs(start_policy=True)

    def __call__(self, batch: ObjectiveBatch) -> Terms:
        samples = batch.samples
        kl = losses.score_function_surrogate(samples.log_probs, samples.log_probs - batch.start_log_probs, samples.mask)
        return {"kl": Term(kl, samples.weights, self.weight)}
