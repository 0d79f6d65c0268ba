"""The optax chain that a phase's settings stand for."""

import jax
import optax
from jaxtyping import ArrayLike

from jaxsumm.config import PhaseConfig
from jaxsumm.training.muon import MOMENTUM, scale_by_muon

# The one link of the chain that has a state, which checkpoints store.
MOMENTS = "moments"


def build_optimizer(
    config: PhaseConfig, learning_rate: ArrayLike, clip_each_member: bool = False
) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(config.clip_norm)
    return optax.named_chain(
        ("clip", _for_each_member(clip) if clip_each_member else clip),
        (MOMENTS, scale_by_muon() if config.optimizer == "muon" else optax.scale_by_adam(b1=MOMENTUM)),
        ("decay", optax.add_decayed_weights(config.weight_decay) if config.weight_decay else optax.identity()),
        ("rate", optax.scale_by_learning_rate(learning_rate)),
    )


def _for_each_member(stateless: optax.GradientTransformation) -> optax.GradientTransformation:
    return optax.stateless(
        lambda updates, _: jax.vmap(lambda own: stateless.update(own, optax.EmptyState())[0])(updates)
    )
