"""Random draws keyed by seed, phase, step, global row and purpose, so that devices and padding never change them."""

import math
import zlib
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, UInt32


def key_for(seed: ArrayLike, purpose: str) -> Array:
    return jax.random.fold_in(jax.random.key(seed), zlib.crc32(purpose.encode()))


def row_seeds(seed: ArrayLike, phase: str, step: ArrayLike, rows: Int[Array, " batch"]) -> UInt32[Array, " batch"]:
    key = jax.random.fold_in(key_for(seed, phase), step)
    return jax.vmap(lambda row: jax.random.bits(jax.random.fold_in(key, row)))(rows)


def uniform(seeds: UInt32[Array, " batch"], purpose: str, shape: tuple[int, ...]) -> Float[Array, "batch ..."]:
    """Numbers in [0, 1) for each row. Lengthening the first axis of `shape` leaves the earlier ones as they were.

    Each is a hash of its index. XLA fuses that into the operation that uses it, so it costs a fraction of Threefry.
    """
    streams = _scramble(seeds ^ jnp.uint32(zlib.crc32(purpose.encode())))
    indices = _scramble(jnp.arange(math.prod(shape), dtype=jnp.uint32))
    bits = _scramble(streams[:, None] + indices[None, :])
    return ((bits >> 8).astype(jnp.float32) / 2**24).reshape(-1, *shape)


def _scramble(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finaliser: each input bit flips each output bit half of the time."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Noise:
    """Dropout and word dropout for one batch. The default changes nothing."""

    seeds: UInt32[Array, " batch"] | None = None
    dropout_rate: float = field(default=0.0, metadata={"static": True})
    word_dropout_rate: float = field(default=0.0, metadata={"static": True})

    def stream(self, number: UInt32[Array, ""]) -> "Noise":
        """Noise with the same rates, and independent draws for each number. Stream 0 is this noise itself."""
        return self if self.seeds is None else replace(self, seeds=self.seeds ^ _scramble(number))

    def dropout(self, values: Float[Array, "batch *rest"], purpose: str) -> Float[Array, "batch *rest"]:
        if self.seeds is None or not self.dropout_rate:
            return values
        dropped = uniform(self.seeds, purpose, values.shape[1:]) < self.dropout_rate
        return jnp.where(dropped, 0, values / (1 - self.dropout_rate))

    def drop_words(self, ids: Int[Array, "batch *rest"], unknown: int, purpose: str) -> Int[Array, "batch *rest"]:
        if self.seeds is None or not self.word_dropout_rate:
            return ids
        return jnp.where(uniform(self.seeds, purpose, ids.shape[1:]) < self.word_dropout_rate, unknown, ids)


NO_NOISE = Noise()
