"""The weights with their optimiser state, and the optax chain that a phase's settings stand for."""

from typing import NamedTuple

import jax
import optax
from jaxtyping import ArrayLike

from jaxsumm.config import PhaseConfig
from jaxsumm.interfaces import Params
from jaxsumm.run.checkpoints import Parts
from jaxsumm.training.muon import MOMENTUM, scale_by_muon

# The one link of the chain that has a state, which checkpoints store.
MOMENTS = "moments"
# By name: "generator", "discriminator", OBJECTIVE_PARAMS and START_WEIGHTS.
Weights = dict[str, Params]
OBJECTIVE_PARAMS = "baseline"  # Only a learned baseline, or a user's objective, has parameters of its own.
START_WEIGHTS = "start"  # The generator's, as the phase began.

_zero_moments = jax.jit(optax.scale_by_adam().init)


class TrainState(NamedTuple):
    """Only weights that have moments are trained: a phase only reads the rest."""

    weights: Weights
    moments: dict[str, optax.ScaleByAdamState]

    @classmethod
    def fresh(cls, weights: Weights, trained: Weights) -> "TrainState":
        return cls(weights, {name: _zero_moments(params) for name, params in trained.items()})

    @classmethod
    def from_parts(cls, parts: Parts) -> "TrainState":
        moments = {name: optax.ScaleByAdamState(**state) for name, state in parts["optimizers"].items()}
        return cls({name: part for name, part in parts.items() if name != "optimizers"}, moments)

    def trains(self, name: str) -> bool:
        return name in self.moments

    def to_parts(self) -> Parts:
        return {**self.weights, "optimizers": {name: state._asdict() for name, state in self.moments.items()}}

    @jax.named_scope("optimizer")
    def apply_gradients(self, name: str, gradients: Params, optimizer: optax.GradientTransformation) -> "TrainState":
        """Update `weights[name]`, except for its frozen parts, which have no moments."""
        trainable = {key: self.weights[name][key] for key in self.moments[name].mu}
        gradients = {key: gradients[key] for key in trainable}
        optimizer_state = optimizer.init(trainable) | {MOMENTS: self.moments[name]}  # Only the moments have a state.
        updates, state = optimizer.update(gradients, optimizer_state, trainable)
        weights = self.weights[name] | optax.apply_updates(trainable, updates)
        return TrainState(self.weights | {name: weights}, self.moments | {name: state[MOMENTS]})


def build_optimizer(
    config: PhaseConfig, learning_rate: ArrayLike, clip_each_member: bool = False
) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(config.clip_norm)
    return optax.named_chain(
        ("clip", _per_member(clip) if clip_each_member else clip),
        (MOMENTS, scale_by_muon() if config.optimizer == "muon" else optax.scale_by_adam(b1=MOMENTUM)),
        ("decay", optax.add_decayed_weights(config.weight_decay) if config.weight_decay else optax.identity()),
        ("rate", optax.scale_by_learning_rate(learning_rate)),
    )


def _per_member(stateless: optax.GradientTransformation) -> optax.GradientTransformation:
    return optax.stateless(
        lambda updates, _: jax.vmap(lambda own: stateless.update(own, optax.EmptyState())[0])(updates)
    )
