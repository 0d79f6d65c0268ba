"""What training minimises."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from jaxtyping import Bool, Float, Int

from jaxsumm.interfaces.generator import Params

if TYPE_CHECKING:  # Preparing and scoring use this module too, and never wait for JAX.
    from jaxtyping import Array


class Needs(NamedTuple):
    """What an objective must find in its batch. The rest is None there, and is not computed."""

    samples: int = 1  # For each example, at least. `rl.samples` can ask for more.
    greedy: bool = False
    reference: bool = False
    start_policy: bool = False


class Headlines(NamedTuple):
    """Samples or references, as the generator scored them: `Scored`, with the tokens and where they are."""

    tokens: Int[Array, "batch hyp time"]
    mask: Bool[Array, "batch hyp time"]  # Up to and including the end token. False in rows that fill the batch up.
    weights: Float[Array, "batch hyp time"]  # The mask, as `loss.average` weighs it.
    log_probs: Float[Array, "batch hyp time"]  # 0 outside the mask.
    mean_log_probs: Float[Array, "batch hyp time"]
    features: Float[Array, "batch hyp time features"]
    losses: dict[str, Float[Array, "batch hyp time"]]
    extras: dict[str, Float[Array, "batch hyp time ..."]]


class ObjectiveBatch(NamedTuple):
    """One shard of a step's examples."""

    real: Bool[Array, " batch"]  # False in rows that fill the batch up.
    samples: Headlines
    rewards: Float[Array, "batch samples"]
    greedy_rewards: Float[Array, " batch"]
    reference: Headlines  # One hypothesis for each example.
    start_log_probs: Float[Array, "batch samples time"]  # Of the samples, under the phase's first weights.
    params: Params  # The objective's own, if it has an `init`.
    alpha: Float[Array, ""]
    loss_weights: Mapping[str, float]  # The generator's.


class Term(NamedTuple):
    """Σ weights × values / Σ weights, over the batches of all devices. It is logged, and `scale` times it is minimised.

    The two arrays have the same axes, of which some may have size 1. No gradient flows through the weights.
    """

    values: Float[Array, "..."]
    weights: Float[Array, "..."] | Bool[Array, "..."]
    scale: float | Float[Array, ""] = 1.0
    auxiliary: bool = False  # It trains only the objective's own weights, and stays out of the logged `loss`.

    @property
    def is_only_logged(self) -> bool:
        return isinstance(self.scale, int | float) and not self.scale


Terms = dict[str, Term]


class Objective(Protocol):
    """A pure function on the device. One with weights of its own also has `init(feature_size)`, which makes them."""

    @property
    def needs(self) -> Needs: ...

    def __call__(self, batch: ObjectiveBatch) -> Terms: ...
