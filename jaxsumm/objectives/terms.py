"""From named terms to one loss.

A term is a weighted mean over the global batch. Each shard sums its own rows, and divides by the global denominator.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsumm.interfaces import Term

Scalar = Float[Array, ""]


class TermSums(NamedTuple):
    """A term, summed over one shard's rows."""

    numerator: Scalar  # The weighted sum of the values.
    denominator: Scalar  # The sum of the weights.
    scale: Scalar
    logged_scale: Scalar  # The term's scale in the logged `loss`, which leaves auxiliary terms out.

    @classmethod
    def of(cls, term: Term) -> "TermSums":
        values, weights = (array.astype(jnp.float32) for array in jnp.broadcast_arrays(term.values, term.weights))
        weights = jax.lax.stop_gradient(weights)
        total = jnp.where(weights != 0, weights * values, 0).sum()
        if term.is_only_logged:  # Then it costs no backward pass.
            total = jax.lax.stop_gradient(total)
        scale = jnp.asarray(term.scale, jnp.float32)
        return cls(total, weights.sum(), scale, scale * (not term.auxiliary))


def share_of_loss(sums: dict[str, TermSums], denominators: dict[str, Scalar]) -> tuple[Scalar, dict[str, Scalar]]:
    """One shard's share of the loss, and of each logged mean. Summed over shards, they give the global values."""
    means = {name: sums[name].numerator / jnp.where(total == 0, 1, total) for name, total in denominators.items()}
    loss = jnp.asarray(sum(sums[name].scale * mean for name, mean in means.items()))
    logged_loss = jnp.asarray(sum(sums[name].logged_scale * mean for name, mean in means.items()))
    return loss, means | {"loss": logged_loss}
