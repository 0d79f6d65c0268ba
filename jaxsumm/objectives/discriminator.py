"""What the discriminator learns from."""

from jaxtyping import Array, Bool, Float

from jaxsumm import losses
from jaxsumm.interfaces import Term, Terms


def discriminator_objective(logits: Float[Array, "batch 2"], real: Bool[Array, " batch"]) -> Terms:
    """Xu eq. 10, from the logits of each example's reference and of one sample."""
    of_reference, of_sample = logits.T
    return {
        "loss": Term(losses.discriminator(of_reference, of_sample), real),
        "real_accuracy": Term(of_reference > 0, real, scale=0),
        "sample_accuracy": Term(of_sample <= 0, real, scale=0),
    }
