"""Learning from the references."""

from dataclasses import dataclass

from jaxsumm import losses
from jaxsumm.interfaces import Needs, ObjectiveBatch, Term, Terms


@dataclass(frozen=True)
class Likelihood:
    """Le's XENT, with the generator's own losses: with coverage, that is Xu eq. 9."""

    smoothing: float = 0.0
    needs = Needs(samples=0, reference=True)

    def __call__(self, batch: ObjectiveBatch) -> Terms:
        reference = batch.reference
        surprise = losses.likelihood(reference.log_probs, reference.mean_log_probs, self.smoothing)
        own = {name: Term(each, reference.weights, batch.loss_weights[name]) for name, each in reference.losses.items()}
        return {"ml_loss": Term(surprise, reference.weights), **own}
