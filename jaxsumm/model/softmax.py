"""The softmax over the vocabulary (Xu eq. 6), which is half of a training step's arithmetic."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsumm.model.cpu_kernels import times_table


class OutputLayer(NamedTuple):
    table: Float[Array, "vocabulary output"]
    bias: Float[Array, " vocabulary"] | None


def vocabulary_logits(layer: OutputLayer, outputs: Float[Array, "tokens output"]) -> Float[Array, "tokens vocabulary"]:
    logits = times_table(outputs, layer.table)
    return logits if layer.bias is None else logits + layer.bias[None]


def word_log_probs(
    layer: OutputLayer,
    outputs: Float[Array, "tokens output"],
    words: Int[Array, " tokens"],
    project: Callable[..., Array] = vocabulary_logits,
) -> Float[Array, " tokens"]:
    """log P_vocab of one word for each output vector."""
    logits = project(layer, outputs)
    return jnp.take_along_axis(logits, words[:, None], axis=1)[:, 0] - jax.nn.logsumexp(logits, axis=1)


@jax.named_scope("vocabulary softmax")
def packed_log_probs(
    layer: OutputLayer,
    outputs: Float[Array, "batch hyp time output"],
    words: Int[Array, "batch hyp time"],
    mask: Bool[Array, "batch hyp time"],
    capacity: int | None = None,
    project: Callable[..., Array] = vocabulary_logits,
) -> Float[Array, "batch hyp time"]:
    """`word_log_probs`, with padding left out of the projection. `mask` has at most `capacity` positions."""
    real_first = jnp.argsort(~mask.ravel(), stable=True)[:capacity]
    packed = word_log_probs(layer, outputs.reshape(mask.size, -1)[real_first], words.ravel()[real_first], project)
    return jnp.zeros(mask.size).at[real_first].set(packed, unique_indices=True).reshape(mask.shape)


def mean_logit_gap(
    layer: OutputLayer, outputs: Float[Array, "*positions output"], words: Int[Array, " *positions"]
) -> Float[Array, " *positions"]:
    """The mean of log P_vocab over the vocabulary, minus that of `words`. Logits are linear: no softmax is needed."""
    gap = outputs @ layer.table.mean(0, dtype=jnp.float32) - (outputs * layer.table[words]).sum(-1)
    return gap if layer.bias is None else gap + layer.bias.mean() - layer.bias[words]
