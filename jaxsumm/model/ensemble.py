"""Several generators as one: the next token's distribution is the mean of theirs.

Every weight has the members as its first axis. One member is compiled. A CPU loops over the members, and an accelerator
runs them as one batch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsumm.interfaces import Batch, Generator, Params, Scored, SpecialIds
from jaxsumm.platforms import map_over, tuning
from jaxsumm.randomness import Noise, key_for

_MEMBER_AXIS = 2  # The members' axis in a decoding state, whose first two axes must be "batch hyp".


@dataclass(frozen=True)
class Ensemble(Generator):
    member: Generator
    size: int

    @property
    def members(self) -> int:
        return self.size

    @property
    def special(self) -> SpecialIds:
        return self.member.special

    @property
    def feature_size(self) -> int:
        return self.member.feature_size

    @property
    def loss_weights(self) -> Mapping[str, float]:
        return self.member.loss_weights

    def init(self, seed: ArrayLike) -> Params:
        return jax.lax.map(self.member.init, jax.random.bits(key_for(seed, "members"), (self.size,)))

    def encode(self, params: Params, batch: Batch, noise: Noise | None = None) -> Any:
        return self.map_members(lambda member, params, noise: member.encode(params, batch, noise), params, noise)

    def start(self, params: Params, memory: Any, hypotheses: int, length: int) -> Any:
        def start_one(params: Params, memory: Any) -> Any:
            return self.member.start(params, memory, hypotheses, length)

        return jax.vmap(start_one, out_axes=_MEMBER_AXIS)(params, memory)

    def step(
        self, params: Params, memory: Any, state: Any, previous: Int[Array, "batch hyp"]
    ) -> tuple[Any, Float[Array, "batch hyp ids"]]:
        if tuning().batches:
            step = jax.vmap(self.member.step, (0, 0, _MEMBER_AXIS, None), (_MEMBER_AXIS, 0))
            state, each = step(params, memory, state, previous)
            return state, each.mean(0)

        def add_member(total: Array | float, own: tuple[Params, Any, Any]) -> tuple[Array, Any]:
            state, probs = self.member.step(*own, previous)
            return total + probs / self.size, state

        inputs = params, memory, jax.tree.map(lambda part: jnp.moveaxis(part, _MEMBER_AXIS, 0), state)
        shape = jax.eval_shape(lambda: add_member(0.0, jax.tree.map(lambda part: part[0], inputs))[0]).shape
        probs, state = jax.lax.scan(add_member, jnp.zeros(shape), inputs)
        return jax.tree.map(lambda part: jnp.moveaxis(part, 0, _MEMBER_AXIS), state), probs

    def score(
        self,
        params: Params,
        memory: Any,
        tokens: Int[ArrayLike, "batch hyp time"],
        mask: Bool[ArrayLike, "batch hyp time"],
        noise: Noise | None = None,
        capacity: int | None = None,
    ) -> Scored:
        def score_one(member: Generator, own: Any, noise: Noise | None) -> Scored:
            return member.score(own[0], own[1], tokens, mask, noise, capacity)  # type: ignore[arg-type]

        each = self.map_members(score_one, (params, memory), noise)
        shares = jax.nn.softmax(each.log_probs, axis=0)  # Each member's share of the token's probability.
        return jax.tree.map(lambda part: part.mean(0), each)._replace(
            log_probs=jax.nn.logsumexp(each.log_probs, axis=0) - jnp.log(self.size),
            extras={name: jnp.einsum("mbht,mbht...->bht...", shares, extra) for name, extra in each.extras.items()},
        )

    def map_members(self, function: Callable[..., Any], params: Any, noise: Noise | None) -> Any:
        numbers = jnp.arange(self.size, dtype=jnp.uint32)
        return map_over(lambda own: function(self.member, own[0], noise and noise.stream(own[1])), (params, numbers))
