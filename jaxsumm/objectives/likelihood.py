"""The supervised objectives: the generator's likelihood of the references, and the discriminator's cross-entropy."""

from dataclasses import dataclass

from jaxtyping import Array, Bool, Float

from jaxsumm import losses
from jaxsumm.interfaces import Needs, ObjectiveBatch, Term, Terms


@dataclass(frozen=True)
class Likelihood:
    """Le's XENT, plus the generator's auxiliary losses. With coverage, that is Xu eq. 9."""

    smoothing: float = 0.0
    needs = Needs(samples=0, reference=True)

    def __call__(self, batch: ObjectiveBatch) -> Terms:
        reference = batch.reference
        nll = losses.likelihood(reference.log_probs, reference.mean_log_probs, self.smoothing)
        terms = {"ml_loss": Term(nll, reference.weights)}
        for name, values in reference.losses.items():
            terms[name] = Term(values, reference.weights, scale=batch.loss_weights[name])
        return terms


def discriminator_objective(logits: Float[Array, "batch 2"], real: Bool[Array, " batch"]) -> Terms:
    """Xu eq. 10, from the logits of each example's reference and of one sample."""
    reference_logits, sample_logits = logits.T
    return {
        "loss": Term(losses.discriminator(reference_logits, sample_logits), real),
        "real_accuracy": Term(reference_logits > 0, real, scale=0),
        "sample_accuracy": Term(sample_logits <= 0, real, scale=0),
    }
