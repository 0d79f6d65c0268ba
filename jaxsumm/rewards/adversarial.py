"""Xu's harmonic mean of ROUGE-RP and the discriminator's probability."""

import numpy as np
from jaxtyping import Float


def probability(logits: Float[np.ndarray, " pairs"]) -> Float[np.ndarray, " pairs"]:
    """The sigmoid. It stays precise for a tiny D, which is where D affects the reward if beta is large."""
    exponential = np.exp(-np.abs(logits, dtype=np.float64))
    return np.where(logits >= 0, 1, exponential) / (1 + exponential)


def rouge_rp_adv(
    rouge_rp: Float[np.ndarray, " pairs"], logits: Float[np.ndarray, " pairs"], beta: float
) -> Float[np.ndarray, " pairs"]:
    """Xu's eq. 13: (1 + beta²) ROUGE-RP D / (ROUGE-RP + beta² D), with D = sigmoid(logits) and 0/0 = 0."""
    discriminator = probability(logits)
    denominator = rouge_rp + beta**2 * discriminator
    return (1 + beta**2) * rouge_rp * discriminator / np.where(denominator == 0, 1, denominator)
