"""`rl.hold_length`: a price for each word, which keeps the samples as long as the references on average.

Most rewards gain by a change of length: F1 by dropping uncertain words, a judge by saying less. A PI controller sets
the price. With the integral alone, the length would oscillate.
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsumm.interfaces import Params
from jaxsumm.training import devices

# The controller reads the excess length as a fraction of the references'. It gives the price of a headline of their
# length, in standard deviations of the reward, so the same gains suit any corpus and any scale of reward.
_PROPORTIONAL_GAIN = 10.0
_INTEGRAL_GAIN = 0.25  # For each step. The integral must move more slowly than the optimiser's momentum.
_LARGEST_INTEGRAL = 5.0  # The references' length may be out of reach.

Rewards = dict[str, Float[Array, "shards batch hyp"]]


def initial_controller() -> Params:
    return {"integral": jnp.zeros((), jnp.float32)}


def price_words(
    controller: Params, rewards: Rewards, real: Bool[ArrayLike, "shards batch"], samples: int
) -> tuple[Params, Float[Array, ""], Rewards]:
    """The next controller, the price of a word, and the rewards after paying for the words beyond the reference's."""

    def mean(values: Float[Array, "shards batch hyp"]) -> Float[Array, ""]:
        """Over the samples of the global batch."""
        return devices.total(jnp.where(real, values[..., :samples].mean(-1), 0)) / devices.total(real)

    reward, extra_words = rewards["reward"], rewards["words"] - rewards["reference_words"]
    reference_words = jnp.maximum(mean(rewards["reference_words"]), 1)
    excess = mean(extra_words) / reference_words
    integral = jnp.clip(controller["integral"] + _INTEGRAL_GAIN * excess, -_LARGEST_INTEGRAL, _LARGEST_INTEGRAL)
    deviation = jnp.sqrt(mean((reward - mean(reward)) ** 2))
    price = (_PROPORTIONAL_GAIN * excess + integral) * deviation / reference_words
    return {"integral": integral}, price, rewards | {"reward": reward - price * extra_words}
