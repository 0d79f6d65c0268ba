"""Several generators as one: each learns alone, and the next word's distribution is the mean of theirs.

With `model.members` above 1, every weight has the members as its first axis. A scan visits them, to compile once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsumm.interfaces import Batch
from jaxsumm.model.attention import Memory
from jaxsumm.model.decoder import DecoderState
from jaxsumm.model.generator import Generator, Params
from jaxsumm.model.passes import Encoded, Scored, encode
from jaxsumm.randomness import NO_NOISE, Noise

_MEMBER_AXIS = 2  # In a decoder's state. Searching needs "batch hyp" first.


@dataclass(frozen=True)
class EncodedByAll:
    """Decodes and scores as an `Encoded` does."""

    model: Generator
    source: Int[Array, "batch source"]
    members: tuple[Params, Memory, DecoderState]

    def start(self, hypotheses: int) -> Any:
        return jax.tree.map(lambda part: jnp.moveaxis(part, 0, _MEMBER_AXIS).repeat(hypotheses, 1), self.members[2])

    def step(self, state: Any, previous: Int[Array, "batch hyp"]) -> tuple[Any, Float[Array, "batch hyp extended"]]:
        def add_member(total: Array | float, member_and_state: Any) -> tuple[Array, DecoderState]:
            member, state = member_and_state
            state, probs = self._as_encoded(member).step(state, previous)
            return total + probs / self.model.config.members, state

        inputs = self.members, jax.tree.map(lambda part: jnp.moveaxis(part, _MEMBER_AXIS, 0), state)
        shape = jax.eval_shape(lambda: add_member(0.0, jax.tree.map(lambda part: part[0], inputs))[0]).shape
        probs, state = jax.lax.scan(add_member, jnp.zeros(shape), inputs)
        return jax.tree.map(lambda part: jnp.moveaxis(part, 0, _MEMBER_AXIS), state), probs

    def score(
        self, tokens: Int[Array, "batch hyp time"], mask: Bool[Array, "batch hyp time"], capacity: int | None = None
    ) -> Scored:
        each = jax.lax.map(lambda member: self._as_encoded(member).score(tokens, mask, capacity), self.members)
        return jax.tree.map(lambda part: part.mean(0), each)._replace(
            log_probs=_log_of_mean(each.log_probs), log_copied=_log_of_mean(each.log_copied)
        )

    def _as_encoded(self, member: tuple[Params, Memory, DecoderState]) -> Encoded:
        params, memory, first_state = member
        return Encoded(self.model, params, self.source, memory, first_state, None, NO_NOISE)


def encode_by_all(model: Generator, params: Params, batch: Batch) -> Encoded | EncodedByAll:
    if model.config.members == 1:
        return encode(model, params, batch)

    def by_one(params: Params) -> tuple[Memory, DecoderState]:
        encoded = encode(model, params, batch)
        return encoded.memory, encoded.first_state

    memories, first_states = jax.lax.map(by_one, params)
    return EncodedByAll(model, jnp.asarray(batch.source), (params, memories, first_states))


def member_gradients(
    loss: Callable[[Params, Noise], tuple[Array, Any]], model: Generator, params: Params, noise: Noise
) -> tuple[Params, Any]:
    """The gradient of each member's own loss, under noise of its own; and the mean of their metrics."""
    gradient = jax.grad(loss, has_aux=True)
    if model.config.members == 1:
        return gradient(params, noise)
    numbers = jnp.arange(model.config.members, dtype=jnp.uint32)
    gradients, metrics = jax.lax.map(lambda member: gradient(member[0], noise.stream(member[1])), (params, numbers))
    return gradients, jax.tree.map(jnp.mean, metrics)


def _log_of_mean(log_probs: Float[Array, "members *tokens"]) -> Float[Array, "*tokens"]:
    return jax.nn.logsumexp(log_probs, axis=0) - jnp.log(len(log_probs))
