"""The copy mixture, Xu eq. 8: P(w) = p_gen P_vocab(w) + (1 - p_gen) Σ_{i: w_i = w} a_i.

Ids are extended for each example: a source word outside the vocabulary is `vocabulary size + its first position`.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsumm.interfaces import BLOCK
from jaxsumm.model.cpu_kernels import live_rows, on_live_rows
from jaxsumm.model.decoder import Prediction
from jaxsumm.model.softmax import OutputLayer, vocabulary_logits

_MIN_ATTENTION = 1e-30
_IMPOSSIBLE = -1e30


@jax.named_scope("copy mixture")
def token_log_probs(
    prediction: Prediction,
    generated: Float[Array, "batch hyp time"],
    copied: Float[Array, "batch hyp time"],
    tokens: Int[Array, "batch hyp time"],
    vocabulary_size: int,
) -> Float[Array, "batch hyp time"]:
    """log P of the given tokens, from their log P_vocab and `log_copied`. It is finite for any value of the gate."""
    generated = jax.nn.log_sigmoid(prediction.generate_logit) + generated
    return jnp.logaddexp(jnp.where(tokens < vocabulary_size, generated, _IMPOSSIBLE), copied)


@jax.named_scope("copy mixture")
def log_copied(
    prediction: Prediction, tokens: Int[Array, "batch hyp time"], source: Int[Array, "batch source"]
) -> Float[Array, "batch hyp time"]:
    """The log of the second term: the probability of getting each token by copying it from the source."""
    matches = tokens[..., None] == source[:, None, None]
    attended = jnp.maximum(jnp.where(matches, prediction.attention, 0).sum(-1), _MIN_ATTENTION)
    return jnp.where(matches.any(-1), jax.nn.log_sigmoid(-prediction.generate_logit) + jnp.log(attended), _IMPOSSIBLE)


@jax.named_scope("copy mixture")
def extended_distribution(
    prediction: Prediction, layer: OutputLayer, source: Int[Array, "batch source"], live: Bool[Array, "batch hyp"]
) -> Float[Array, "batch hyp extended"]:
    """P of every word of the vocabulary and of the example's own source. Only the `live` rows are meaningful."""
    batch, hypotheses, source_width = prediction.attention.shape
    generate_logit = prediction.generate_logit.reshape(-1, 1)
    extension = source_width + -(len(layer.table) + source_width) % BLOCK

    def generate(outputs: Array, generate_logit: Array) -> Array:
        logits = jnp.pad(vocabulary_logits(layer, outputs), ((0, 0), (0, extension)), constant_values=_IMPOSSIBLE)
        weights = jnp.exp(logits - logits.max(-1, keepdims=True))
        return weights * (jax.nn.sigmoid(generate_logit) / weights.sum(-1, keepdims=True))

    generated = on_live_rows(
        generate, live_rows(live), prediction.output.reshape(batch * hypotheses, -1), generate_logit
    )
    copied = jax.nn.sigmoid(-generate_logit) * prediction.attention.reshape(-1, source_width)
    rows = jnp.arange(batch * hypotheses)[:, None]
    return generated.at[rows, jnp.repeat(source, hypotheses, axis=0)].add(copied).reshape(batch, hypotheses, -1)
