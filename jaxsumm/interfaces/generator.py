"""A model of headlines."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from jaxtyping import Bool, Float, Int

from jaxsumm.interfaces.tokenizer import Batch, SpecialIds

if TYPE_CHECKING:  # Preparing and scoring use this module too, and never wait for JAX.
    from jaxtyping import Array, ArrayLike

    from jaxsumm.randomness import Noise

# A tree of arrays, in nested dictionaries.
Params = dict[str, Any]
# Searches go through a distribution block by block; a width in whole blocks spares them a copy.
BLOCK = 128


class Scored(NamedTuple):
    """What a generator makes of given tokens. Values outside the mask are finite, and mean nothing."""

    log_probs: Float[Array, "batch hyp time"]
    mean_log_probs: Float[Array, "batch hyp time"]  # Over the vocabulary, for label smoothing.
    features: Float[Array, "batch hyp time features"]  # What a learned baseline reads.
    losses: dict[str, Float[Array, "batch hyp time"]]  # The generator's own, named as in `loss_weights`.
    extras: dict[str, Float[Array, "batch hyp time ..."]]  # To show: `attention`, and `copied` if it can copy.


@runtime_checkable
class Generator(Protocol):
    """A model of headlines, as pure functions of its weights. It is hashable, so it can be a static argument.

    A memory is any tree of arrays. A state is a tree whose arrays all start with the axes "batch hyp"; beam search
    gathers each of them at every step, so what all hypotheses of an example share belongs in the memory.
    """

    @property
    def special(self) -> SpecialIds: ...

    @property
    def feature_size(self) -> int: ...

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """How much each of its own losses counts beside the likelihood."""
        return {}

    @property
    def members(self) -> int:
        """Above 1, every weight has the members as its first axis."""
        return 1

    @property
    def frozen(self) -> tuple[str, ...]:
        """The top-level weights that training leaves as they are."""
        return ()

    def init(self, seed: ArrayLike) -> Params:
        """Random weights."""

    def encode(self, params: Params, batch: Batch, noise: Noise | None = None) -> Any:
        """The memory of a batch's sources. `noise` brings dropout, and is given only in likelihood training."""

    def start(self, params: Params, memory: Any, hypotheses: int, length: int) -> Any:
        """The state of empty hypotheses that may take up to `length` steps."""

    def step(
        self, params: Params, memory: Any, state: Any, previous: Int[Array, "batch hyp"]
    ) -> tuple[Any, Float[Array, "batch hyp ids"]]:
        """The next state, and the probability of every next token.

        Searches give the end token as `previous` for a hypothesis of no more use. Any finite values do there.
        """

    def score(
        self,
        params: Params,
        memory: Any,
        tokens: Int[Array, "batch hyp time"],
        mask: Bool[Array, "batch hyp time"],
        noise: Noise | None = None,
        capacity: int | None = None,
    ) -> Scored:
        """Teacher forcing. If `mask` has at most `capacity` positions, only that many need the softmax."""

    def map_members(self, function: Callable[..., Any], params: Any, noise: Noise | None) -> Any:
        """`function(member, its weights, its noise)` for each member, with the results stacked as the weights are."""
        return function(self, params, noise)
