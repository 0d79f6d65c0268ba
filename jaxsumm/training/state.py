"""Weights with their optimisers' states, as steps and checkpoints hold them."""

from typing import NamedTuple

import jax
import optax

from jaxsumm.interfaces import Params
from jaxsumm.run.checkpoints import Parts
from jaxsumm.training.optimizers import MOMENTS

# By name: "generator", "discriminator", OBJECTIVE_WEIGHTS and START_WEIGHTS.
Weights = dict[str, Params]
OBJECTIVE_WEIGHTS = "baseline"  # The learned baseline's, or those of a user's objective.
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

    def to_parts(self) -> Parts:
        return {**self.weights, "optimizers": {name: state._asdict() for name, state in self.moments.items()}}

    @jax.named_scope("optimizer")
    def updated(self, name: str, gradients: Params, optimizer: optax.GradientTransformation) -> "TrainState":
        old, gradients = ({key: tree[key] for key in self.moments[name].mu} for tree in (self.weights[name], gradients))
        updates, state = optimizer.update(gradients, optimizer.init(old) | {MOMENTS: self.moments[name]}, old)
        weights = self.weights[name] | optax.apply_updates(old, updates)
        return TrainState(self.weights | {name: weights}, self.moments | {name: state[MOMENTS]})
