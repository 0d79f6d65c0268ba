"""One layer of T5 (Raffel et al. 2020), and its relative positions. Only the dense matmuls leave float32."""

import math
from dataclasses import replace
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from jaxsumm.model.cpu_kernels import LiveRows, matmul, on_rows
from jaxsumm.pretrained.adapters import ADAPTERS, adapter_outputs
from jaxsumm.pretrained.architecture import Architecture
from jaxsumm.randomness import NO_NOISE, Noise, uniform

# Added to the score of what may not be attended to. It is finite, so a row of nothing but padding stays finite.
HIDDEN = -1e9
DENSE_OUTPUT = "dense output"


class KeysAndValues(NamedTuple):
    keys: Float[Array, "*rows heads keys head"]
    values: Float[Array, "*rows heads keys head"]


class Dense(nn.Module):
    features: int
    dtype: str

    @nn.compact
    def __call__(self, inputs: Float[Array, "*rows inputs"], live: LiveRows | None) -> Float[Array, "*rows features"]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (inputs.shape[-1], self.features))
        rows = inputs.reshape(-1, len(kernel))
        outputs = matmul(rows, kernel, self.dtype, live=live)
        if adapter := self.variables.get(ADAPTERS):
            outputs += adapter_outputs(adapter, rows, self.dtype)
        return checkpoint_name(outputs, DENSE_OUTPUT).reshape(*inputs.shape[:-1], -1)


class Layer(nn.Module):
    """Self-attention; attention to the source, in the decoder; and a feed-forward network.

    The encoder has one hypothesis. Positions come first, so that padding changes no draw of dropout.
    """

    architecture: Architecture
    dtype: str

    def setup(self) -> None:
        sizes = self.architecture
        attended = sizes.heads * sizes.head_width
        self.self_norm, self.source_norm, self.inner_norm = (nn.RMSNorm(sizes.epsilon) for _ in range(3))
        # Matrices that read the same input stand side by side, and make one matmul.
        self.self_qkv = Dense(3 * attended, self.dtype)
        self.source_q = Dense(attended, self.dtype)
        self.source_kv = Dense(2 * attended, self.dtype)
        self.inner = Dense((1 + sizes.gated) * sizes.inner_width, self.dtype)
        self.self_out, self.source_out, self.inner_out = (Dense(sizes.width, self.dtype) for _ in range(3))

    def __call__(
        self,
        hidden: Float[Array, "batch time hyp width"],
        bias: Float[Array, "#batch 1 heads time keys"],
        source: KeysAndValues | None = None,
        source_bias: Float[Array, "batch 1 1 source"] | None = None,
        cache: KeysAndValues | None = None,
        position: Int[Array, ""] | None = None,
        noise: Noise = NO_NOISE,
        live: LiveRows | None = None,
    ) -> tuple[Float[Array, "batch time hyp width"], KeysAndValues, Float[Array, "batch heads queries source"] | None]:
        """The next hidden vectors; the layer's own keys and values, in `cache` at `position`; and where it looked."""
        queries, *new = self._heads(self.self_qkv(on_rows(self.self_norm, hidden), live), (0, 2, 3, 1, 4))
        if cache is not None and position is not None:
            new = [jax.lax.dynamic_update_slice_in_dim(*pair, position, 3) for pair in zip(cache, new, strict=True)]
        own = KeysAndValues(*new)
        attended, _ = _attend(queries, own, bias, noise, "self")
        attended = attended.transpose(0, 3, 1, 2, 4).reshape(*hidden.shape[:-1], -1)
        hidden += noise.dropout(self.self_out(attended, live), "self")

        looked = None
        if source is not None and source_bias is not None:
            # An example's hypotheses are so many more queries of the same keys.
            asking = self.source_q(on_rows(self.source_norm, hidden), live)
            asking = asking.reshape(len(hidden), math.prod(hidden.shape[1:3]), -1)
            attended, looked = _attend(self._heads(asking, (0, 2, 1, 3))[0], source, source_bias, noise, "source")
            attended = attended.swapaxes(1, 2).reshape(*hidden.shape[:-1], -1)
            hidden += noise.dropout(self.source_out(attended, live), "source")

        inner = self.inner(on_rows(self.inner_norm, hidden), live)
        if self.architecture.gated:
            gate, inner = jnp.split(inner, 2, axis=-1)
            inner *= nn.gelu(gate, approximate=True)
        else:
            inner = nn.relu(inner)
        return hidden + noise.dropout(self.inner_out(noise.dropout(inner, "inner"), live), "outer"), own, looked

    def read(self, encoded: Float[Array, "batch source width"], live: LiveRows | None = None) -> KeysAndValues:
        return KeysAndValues(*self._heads(self.source_kv(encoded, live), (0, 2, 1, 3)))

    def _heads(self, projected: Float[Array, "*rows parts"], order: tuple[int, ...]) -> list[Array]:
        """Each of the parts that stand side by side, split into heads, with its axes in `order`."""
        heads, width = self.architecture.heads, self.architecture.head_width
        parts = jnp.split(projected, projected.shape[-1] // (heads * width), axis=-1)
        return [part.reshape(*part.shape[:-1], heads, width).transpose(order) for part in parts]


def _attend(
    queries: Float[Array, "*rows heads queries head"], to: KeysAndValues, bias: Array, noise: Noise, purpose: str
) -> tuple[Float[Array, "*rows heads queries head"], Float[Array, "*rows heads queries keys"]]:
    """T5 does not scale its scores."""
    weights = kept = jax.nn.softmax(jnp.einsum("...qd,...kd->...qk", queries, to.keys) + bias)
    if noise.seeds is not None and noise.dropout_rate:
        # A seed for each query, since padding lengthens both the queries and the keys.
        seeds = jnp.moveaxis(
            uniform(noise.seeds, f"{purpose} queries", (weights.shape[-2], *weights.shape[1:-2])), 1, -1
        )
        by_query = replace(noise, seeds=(seeds * 2**24).astype(jnp.uint32).ravel())
        kept = by_query.dropout(weights.reshape(-1, weights.shape[-1]), purpose).reshape(weights.shape)
    return kept @ to.values, weights


def position_bias(
    table: Float[Array, "buckets heads"], length: int, max_distance: int, causal: bool
) -> Float[Array, "heads length length"]:
    """What each query adds to its score of each key. Near distances have a bucket each, and far ones share."""
    ahead = np.arange(length)[None] - np.arange(length)[:, None]
    one_way = len(table) if causal else len(table) // 2
    exact, distance = one_way // 2, np.abs(ahead)
    # In float32, as in the original, which decides the distances that fall on a bucket's edge.
    far = np.log(np.maximum(distance, 1).astype(np.float32) / exact) / math.log(max_distance / exact)
    buckets = np.where(
        distance < exact, distance, np.minimum(exact + (far * (one_way - exact)).astype(int), one_way - 1)
    )
    if causal:
        return jnp.where(ahead[None] > 0, HIDDEN, table.T[:, buckets])
    return table.T[:, buckets + one_way * (ahead > 0)]
