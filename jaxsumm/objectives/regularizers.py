"""Keeping a policy varied, and near where it began. Both are estimated from its own samples."""

from dataclasses import dataclass

from jaxsumm import losses
from jaxsumm.interfaces import Needs, ObjectiveBatch, Term, Terms


@dataclass(frozen=True)
class EntropyBonus:
    """With a weight of 0 it only logs the entropy."""

    weight: float
    needs = Needs()

    def __call__(self, batch: ObjectiveBatch) -> Terms:
        samples = batch.samples
        entropy = losses.expectation(samples.log_probs, -samples.log_probs, samples.mask)
        return {"entropy": Term(entropy, samples.weights, -self.weight)}


@dataclass(frozen=True)
class KLPenalty:
    """KL(policy ‖ the weights that the phase started from)."""

    weight: float
    needs = Needs(start_policy=True)

    def __call__(self, batch: ObjectiveBatch) -> Terms:
        samples = batch.samples
        kl = losses.expectation(samples.log_probs, samples.log_probs - batch.start_log_probs, samples.mask)
        return {"kl": Term(kl, samples.weights, self.weight)}
