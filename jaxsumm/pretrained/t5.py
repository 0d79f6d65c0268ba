"""T5 1.0 and 1.1 as a Generator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsumm.interfaces import PAD, Batch, Generator, Params, Scored, SpecialIds
from jaxsumm.model.cpu_kernels import LiveRows, layer_of, live_rows, matmul, on_live_rows, transposed
from jaxsumm.model.softmax import OutputLayer, mean_logit_gap, packed_log_probs
from jaxsumm.pretrained.adapters import ADAPTERS, new_adapters
from jaxsumm.pretrained.architecture import Architecture, in_precision
from jaxsumm.pretrained.layers import DENSE_OUTPUT, HIDDEN, KeysAndValues, Layer, position_bias
from jaxsumm.randomness import NO_NOISE, Noise, key_for

# A CPU repacks the right factor of every matmul, so with this few rows the word table should be the left one.
_FEW_ROWS = 64


class Memory(NamedTuple):
    encoded: Float[Array, "batch source width"]
    bias: Float[Array, "batch 1 1 source"]  # Hides the padding.
    live: LiveRows
    # The rest spares `step` what it would repeat at every position. Compiled with `score` alone, it costs nothing.
    sources: list[KeysAndValues]
    layers: list[Params]
    output_table: Float[Array, "vocabulary width"]


class State(NamedTuple):
    position: Int[Array, "batch hyp"]
    caches: list[KeysAndValues]


@dataclass(frozen=True)
class T5(Generator):
    """The weights of a side's layers are stacked, so that training compiles one layer and scans it."""

    architecture: Architecture
    special_ids: SpecialIds
    dtype: str = "float32"
    frozen_tables: bool = False
    lora_rank: int = 0  # Only `init` reads it. The rest apply any adapters that they find among the weights.

    @property
    def special(self) -> SpecialIds:
        return self.special_ids

    @property
    def feature_size(self) -> int:
        return self.architecture.width

    @property
    def frozen(self) -> tuple[str, ...]:
        return self._tables if self.frozen_tables else ()

    def init(self, seed: ArrayLike) -> Params:
        sizes = self.architecture
        hidden, bias = jnp.zeros((1, 1, 1, sizes.width)), jnp.zeros((1, 1, sizes.heads, 1, 1))

        def side(name: str, layers: int, run: Callable[[Layer], Any]) -> Params:
            keys = jax.random.split(key_for(seed, name), layers)
            return {
                "layers": jax.vmap(lambda key: self._layer.init(key, method=run)["params"])(keys),
                "positions": jax.random.normal(key_for(seed, f"{name} positions"), (sizes.buckets, sizes.heads)),
                "norm": {"scale": jnp.ones(sizes.width)},
            }

        shape = sizes.vocabulary_size, sizes.width
        params = {name: jax.random.normal(key_for(seed, name), shape) for name in self._tables} | {
            "encoder": side("encoder", sizes.encoder_layers, lambda layer: layer(hidden, bias)),
            "decoder": side(
                "decoder",
                sizes.decoder_layers,
                lambda layer: layer(hidden, bias, layer.read(hidden[0]), hidden[..., :1]),
            ),
        }
        if self.lora_rank:
            return in_precision(params, self.dtype) | new_adapters(sizes, params, self.lora_rank, seed)
        return params

    def encode(self, params: Params, batch: Batch, noise: Noise | None = None) -> Memory:
        source = jnp.asarray(batch.source)
        live, padding = live_rows(source != PAD), jnp.where(source == PAD, HIDDEN, 0.0)[:, None, None]
        bias = self._position_bias(params, "encoder", source.shape[1]) + padding[:, None]

        def run(layer: Layer, hidden: Array, noise: Noise) -> tuple[Array, None]:
            return layer(hidden, bias, noise=noise, live=live)[0], None

        encoded = self._side(params, "encoder", source[..., None], noise or NO_NOISE, run)[0][:, :, 0]
        layers = [self._decoder_layer(params, number) for number in range(self.architecture.decoder_layers)]
        sources: Any = [self._layer.apply(layer, encoded, live, method="read") for layer in layers]
        return Memory(encoded, padding, live, sources, layers, self._table(params, -1).astype(self.dtype))

    def start(self, params: Params, memory: Memory, hypotheses: int, length: int) -> State:
        sizes, rows = self.architecture, (len(memory.encoded), hypotheses)
        empty = jnp.zeros((*rows, sizes.heads, length, sizes.head_width))
        return State(jnp.zeros(rows, jnp.int32), [KeysAndValues(empty, empty)] * sizes.decoder_layers)

    def step(
        self, params: Params, memory: Memory, state: State, previous: Int[Array, "batch hyp"]
    ) -> tuple[State, Float[Array, "batch hyp ids"]]:
        position, length = state.position[0, 0], state.caches[0].keys.shape[-2]
        bias = jax.lax.dynamic_slice_in_dim(self._position_bias(params, "decoder", length), position, 1, axis=3)
        hidden, caches = self._embed(params, previous[:, None]), []
        live = live_rows(previous != self.special.end)
        for variables, source, cache in zip(memory.layers, memory.sources, state.caches, strict=True):
            stepped: Any = self._layer.apply(variables, hidden, bias, source, memory.bias, cache, position, live=live)
            hidden = stepped[0]
            caches.append(stepped[1])
        outputs = self._scaled(self._norm(params, "decoder", hidden[:, 0]))
        probs = on_live_rows(partial(self._distribution, memory.output_table), live, outputs.reshape(previous.size, -1))
        return State(state.position + 1, caches), probs.reshape(*previous.shape, -1)

    def score(
        self,
        params: Params,
        memory: Memory,
        tokens: Int[Array, "batch hyp time"],
        mask: Bool[Array, "batch hyp time"],
        noise: Noise | None = None,
        capacity: int | None = None,
    ) -> Scored:
        batch, hypotheses, length = tokens.shape
        previous = jnp.pad(tokens[..., :-1], ((0, 0), (0, 0), (1, 0)), constant_values=self.special.start)
        bias = self._position_bias(params, "decoder", length)
        # A position outside the mask still matters if a later one, which attends to it, is inside.
        live = live_rows(jax.lax.cumsum(mask.swapaxes(1, 2).astype(int), 1, reverse=True) > 0)

        def run(layer: Layer, hidden: Array, noise: Noise) -> tuple[Array, Array | None]:
            source = layer.read(memory.encoded, memory.live)
            hidden, _, looked = layer(hidden, bias, source, memory.bias, noise=noise, live=live)
            return hidden, looked

        features, looked = self._side(params, "decoder", previous.swapaxes(1, 2), noise or NO_NOISE, run)
        features = features.swapaxes(1, 2)
        attention = looked.mean((0, 2)).reshape(batch, length, hypotheses, -1).swapaxes(1, 2)
        outputs, layer = self._scaled(features), OutputLayer(self._table(params, -1), None)
        log_probs = packed_log_probs(layer, outputs, tokens, mask, capacity, self._logits)
        mean = log_probs + mean_logit_gap(layer, outputs, tokens)
        return Scored(log_probs, mean, features, {}, {"attention": attention})

    def _side(
        self, params: Params, side: str, ids: Int[Array, "batch time hyp"], noise: Noise, run: Callable[..., Any]
    ) -> tuple[Float[Array, "batch time hyp width"], Any]:
        """The encoder or the decoder, at all positions. `run` gives a layer's output, and something to stack."""

        # Only the dense layers' outputs are kept for the backward pass: the rest is cheaper to recompute than to store.
        @partial(jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names(DENSE_OUTPUT), prevent_cse=False)
        def through(hidden: Array, layer: tuple[Params, Array]) -> Any:
            variables, number = layer
            variables, stream = variables | layer_of(frozen, number), 2 * number + (side == "decoder")
            return self._layer.apply(variables, hidden, noise.stream(stream), method=run)

        layers = self._layers(params, side)
        kernels = layers["params"]["inner"]["kernel"]
        # Only frozen weights are held in bfloat16. They need no gradient, so each layer can index them.
        frozen = {"params": layers.pop("params")} if kernels.dtype == jnp.bfloat16 else {}
        embedded = noise.dropout(self._embed(params, ids), f"{side} input")
        with jax.named_scope(side):
            hidden, stacked = jax.lax.scan(through, embedded, (layers, jnp.arange(len(kernels), dtype=jnp.uint32)))
        return noise.dropout(self._norm(params, side, hidden), f"{side} output"), stacked

    @jax.named_scope("vocabulary softmax")
    def _distribution(self, table: Array, outputs: Float[Array, "rows width"]) -> Float[Array, "rows ids"]:
        if len(outputs) <= _FEW_ROWS and self.dtype == "float32":
            return jax.nn.softmax(matmul(table, transposed(outputs), self.dtype), axis=0).T
        return jax.nn.softmax(matmul(outputs, table, self.dtype, 1))

    def _logits(self, layer: OutputLayer, outputs: Float[Array, "rows width"]) -> Float[Array, "rows ids"]:
        return matmul(outputs, layer.table, self.dtype, 1)

    def _decoder_layer(self, params: Params, number: int) -> Params:
        def ready(stacked: Array) -> Array:
            return stacked[number].astype(self.dtype) if stacked.ndim > 2 else stacked[number]

        return jax.tree.map(ready, self._layers(params, "decoder"))

    def _layers(self, params: Params, side: str) -> Params:
        """The variables of a side's layers, stacked."""
        return {"params": params[side]["layers"], ADAPTERS: params.get(ADAPTERS, {}).get(side, {})}

    def _embed(self, params: Params, ids: Int[Array, " *positions"]) -> Float[Array, "*positions width"]:
        return self._table(params, 0)[ids].astype(jnp.float32)

    def _position_bias(self, params: Params, side: str, length: int) -> Float[Array, "1 1 heads length length"]:
        table = params[side]["positions"]
        return position_bias(table, length, self.architecture.max_distance, causal=side == "decoder")[None, None]

    def _norm(self, params: Params, side: str, hidden: Array) -> Any:
        return nn.RMSNorm(self.architecture.epsilon).apply({"params": params[side]["norm"]}, hidden)

    def _scaled(self, outputs: Array) -> Array:
        return outputs * self.architecture.width**-0.5 if self.architecture.scales_output else outputs

    def _table(self, params: Params, which: int) -> Float[Array, "vocabulary width"]:
        """The input's word table is the first, and the output's the last."""
        table = jnp.asarray(params[self._tables[which]])
        return jax.lax.stop_gradient(table) if self.frozen_tables else table

    @property
    def _tables(self) -> tuple[str, ...]:
        return ("word_table",) if self.architecture.tied else ("word_table", "output_table")

    @property
    def _layer(self) -> Layer:
        return Layer(self.architecture, self.dtype)
