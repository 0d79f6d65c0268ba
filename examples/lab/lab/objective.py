from dataclasses import dataclass

import jax.numpy as jnp

from jaxsumm import Needs, ObjectiveBatch, Term


@dataclass
class Ranking:
    """Of two samples, the one with the higher reward should be likelier by a margin."""

    margin: float = 0.01
    needs = Needs(samples=4)

    def __call__(self, batch: ObjectiveBatch) -> dict[str, Term]:
        samples = batch.samples
        scores = samples.log_probs.sum(-1) / jnp.maximum(samples.mask.sum(-1), 1)
        lead = scores[:, :, None] - scores[:, None, :]
        pairs = (batch.rewards[:, :, None] > batch.rewards[:, None, :]) & batch.real[:, None, None]
        return {
            "ranking_loss": Term(jnp.maximum(self.margin - lead, 0), pairs),
            "ranked_right": Term(lead > 0, pairs, scale=0),
        }
