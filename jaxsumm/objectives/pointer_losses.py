"""The pointer-generator's own losses. Each term of the encoder's weighs as much as one token of the headline."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsumm import losses
from jaxsumm.config import Config
from jaxsumm.model.pointer_generator import Encoded, OwnLoss

Tokens = Int[Array, "batch hyp time"]
Attention = Float[Array, "batch hyp time source"]
Values = Float[Array, "batch hyp time"]


def pointer_losses(config: Config) -> tuple[OwnLoss, ...]:
    model, weights = config.model, config.loss
    wanted = {
        OwnLoss("coverage_loss", weights.coverage_weight, _coverage): model.coverage,
        OwnLoss("keyword_loss", weights.keyword_weight, _keywords): model.keywords,
        OwnLoss("denoising_loss", weights.denoising_weight, _denoising): model.denoising,
    }
    return tuple(loss for loss, is_wanted in wanted.items() if is_wanted)


def _coverage(encoded: Encoded, tokens: Tokens, attention: Attention) -> Values:
    return losses.coverage(attention)


def _keywords(encoded: Encoded, tokens: Tokens, attention: Attention) -> Values | None:
    if encoded.keyword_logits is None:
        return None
    each = jax.vmap(losses.keywords, (None, None, 1), 1)(encoded.keyword_logits, encoded.memory.words, tokens)
    return _at_the_first_token(each, tokens)


def _denoising(encoded: Encoded, tokens: Tokens, attention: Attention) -> Values | None:
    if encoded.guess_log_probs is None:
        return None
    return _at_the_first_token(-encoded.guess_log_probs.sum(1, keepdims=True), tokens)


def _at_the_first_token(values: Float[Array, "batch #hyp"], tokens: Tokens) -> Values:
    return jnp.zeros(tokens.shape).at[..., 0].set(values)
