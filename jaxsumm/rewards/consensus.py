"""Minimum Bayes risk decoding's measure of how typical each candidate is."""

import numpy as np
from jaxtyping import Float, Int

from jaxsumm.rewards.rouge import repetition_rate, rouge_l


def consensus_scores(samples: Int[np.ndarray, "batch samples width"]) -> Float[np.ndarray, "batch samples"]:
    """Each sample's mean ROUGE-RP against the other samples of its row. A lone sample has 0."""
    batch, count, width = samples.shape
    # ROUGE-L F1 is symmetric, so each pair is scored once.
    first, second = np.triu_indices(count, k=1)
    pairs = (batch * len(first), width)
    scores = rouge_l(samples[:, first].reshape(pairs), samples[:, second].reshape(pairs))
    agreement = np.zeros((batch, count, count))
    agreement[:, first, second] = agreement[:, second, first] = scores.reshape(batch, len(first))
    repetition = repetition_rate(samples.reshape(batch * count, width)).reshape(batch, count)
    return (1 - repetition) * agreement.sum(axis=2) / max(count - 1, 1)
