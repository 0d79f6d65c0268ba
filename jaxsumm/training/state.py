"""Weights with their optimisers, and the update that every phase shares."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import serialization
from jaxtyping import Array, ArrayLike, Float

from jaxsumm.config import PhaseConfig
from jaxsumm.model.generator import Params
from jaxsumm.run.checkpoints import Parts
from jaxsumm.training.muon import MOMENTUM, muon_directions

WEIGHTS = ("generator", "discriminator", "baseline")
_ADAM = optax.scale_by_adam(b1=MOMENTUM)


class TrainState(NamedTuple):
    """Both are keyed by a name from WEIGHTS. Weights that a phase only reads have no optimiser."""

    weights: dict[str, Params]
    optimizers: dict[str, Any]

    @classmethod
    def fresh(cls, weights: dict[str, Params], trained: tuple[str, ...]) -> "TrainState":
        return cls(weights, {name: jax.jit(_ADAM.init)(weights[name]) for name in trained})

    @classmethod
    def from_parts(cls, parts: Parts) -> "TrainState":
        optimizers = {name: optax.ScaleByAdamState(**state) for name, state in parts["optimizers"].items()}
        return cls({name: parts[name] for name in WEIGHTS if name in parts}, optimizers)

    def to_parts(self) -> Parts:
        return {**self.weights, "optimizers": serialization.to_state_dict(self.optimizers)}

    def updated(
        self, name: str, gradients: Params, config: PhaseConfig, learning_rate: ArrayLike
    ) -> tuple["TrainState", Float[Array, ""]]:
        """One step, with clipping and decoupled weight decay. Also gives the gradient's norm before clipping."""
        norm = optax.tree.norm(gradients)
        clipped = optax.tree.scale(config.clip_norm / jnp.maximum(norm, config.clip_norm), gradients)
        direction, optimizer = _ADAM.update(clipped, self.optimizers[name])
        if config.optimizer == "muon":
            direction = muon_directions(direction, optimizer.mu, clipped)
        if config.weight_decay:
            direction = optax.tree.add_scale(direction, config.weight_decay, self.weights[name])
        weights = jax.tree.map(lambda weight, change: weight - learning_rate * change, self.weights[name], direction)
        return TrainState(self.weights | {name: weights}, self.optimizers | {name: optimizer}), norm
