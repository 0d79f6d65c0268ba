"""The losses, token by token. `token_weights` turns any of them into the mean that a paper takes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsumm.interfaces import PAD


def token_weights(mask: Bool[Array, "*rows time"], average: str) -> Float[Array, "*rows time"]:
    """A loss is Σ weight × token loss / Σ weight.

    The average "token" weighs all tokens alike (Le). "headline" weighs all headlines alike (Xu eq. 9, 15 and 16).
    """
    weights = mask.astype(jnp.float32)
    return weights if average == "token" else weights / jnp.maximum(weights.sum(-1, keepdims=True), 1)


def likelihood(
    log_probs: Float[Array, "*tokens"], mean_vocabulary_log_probs: Float[Array, "*tokens"], smoothing: float = 0.0
) -> Float[Array, "*tokens"]:
    """-log P(w_t): Le's XENT and the first term of Xu eq. 9.

    Smoothing moves a share of the target onto the vocabulary's softmax alone, so it does not push the copy gate.
    """
    if not smoothing:
        return -log_probs
    return -(1 - smoothing) * log_probs - smoothing * mean_vocabulary_log_probs


def coverage(attention: Float[Array, "*rows time source"]) -> Float[Array, "*rows time"]:
    """Σ_i min(a_i, c_i), the second term of Xu eq. 9. The coverage c sums the steps before this one (eq. 4)."""
    total = jnp.cumsum(attention, axis=-2)
    before = jnp.concatenate([jnp.zeros_like(total[..., :1, :]), total[..., :-1, :]], axis=-2)
    return jnp.minimum(attention, before).sum(-1)


def keywords(
    logits: Float[Array, "batch source"], source: Int[Array, "batch source"], target: Int[Array, "batch time"]
) -> Float[Array, " batch"]:
    """The cross-entropy of predicting, for each word of a source, whether its headline has that word."""
    in_headline = (source[:, :, None] == target[:, None]).any(-1)
    return -jnp.where(source != PAD, jax.nn.log_sigmoid(jnp.where(in_headline, logits, -logits)), 0).sum(-1)


def policy_gradient(
    log_probs: Float[Array, "*rows time"], advantages: Float[Array, "*rows #time"]
) -> Float[Array, "*rows time"]:
    """-(R - b) log P(w_t): Le eq. 3 and 4, Xu eq. 16. No gradient flows through the advantage."""
    return -jax.lax.stop_gradient(advantages) * log_probs


def score_function_surrogate(
    log_probs: Float[Array, "*rows time"], costs: Float[Array, "*rows time"], mask: Bool[Array, "*rows time"]
) -> Float[Array, "*rows time"]:
    """Its value is the cost c_t of each sampled token. Its gradient is (Σ_{u≥t} c_u) ∇ log P(w_t).

    Summed over the tokens, that estimates the gradient of the expected cost. The second term below is 0 in value.
    """
    costs = jax.lax.stop_gradient(jnp.where(mask, costs, 0))
    cost_to_go = jax.lax.cumsum(costs, costs.ndim - 1, reverse=True)
    return costs + cost_to_go * (log_probs - jax.lax.stop_gradient(log_probs))


def leave_one_out(rewards: Float[Array, "batch samples"]) -> Float[Array, "batch samples"]:
    """Each sample's baseline is the mean reward of the example's other samples.

    Summed as differences from the sample's own reward, so that equal rewards leave no rounding error to learn from.
    """
    differences = rewards[:, None, :] - rewards[:, :, None]
    return rewards + differences.sum(-1) / (rewards.shape[-1] - 1)


def learned_baseline(weights: dict[str, Array], outputs: Float[Array, "*tokens output"]) -> Float[Array, " *tokens"]:
    """Xu eq. 14: W_r o_t + b_r. It reads the generator's output vector, and does not train it."""
    return jax.lax.stop_gradient(outputs) @ weights["kernel"] + weights["bias"]


def baseline_error(
    predicted: Float[Array, "*rows time"], rewards: Float[Array, " *rows"]
) -> Float[Array, "*rows time"]:
    """Xu eq. 15: (R - R̂_t)²."""
    return (rewards[..., None] - predicted) ** 2


def mixed(ml_loss: Float[ArrayLike, ""], rl_loss: Float[ArrayLike, ""], alpha: Float[Array, ""]) -> Float[Array, ""]:
    """Le eq. 7: (1 - α) XENT + α RL."""
    return (1 - alpha) * ml_loss + alpha * rl_loss


def discriminator(real_logits: Float[Array, " batch"], sample_logits: Float[Array, " batch"]) -> Float[Array, " batch"]:
    """Xu eq. 10: -log D(A, reference) - log(1 - D(A, sample))."""
    return -jax.nn.log_sigmoid(real_logits) - jax.nn.log_sigmoid(-sample_logits)
