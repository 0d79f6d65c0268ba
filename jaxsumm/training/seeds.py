"""Seeds side by side: one program steps several runs that differ in nothing but the seed.

Their weights lie along a new first axis, and their shards along the axis after the devices. Nothing is ever summed
along it, so each has its own batches, draws, loss and clipping. One seed alone has no such axis.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxsumm.data.batch_schedule import FILLER
from jaxsumm.training.updates import StepScalars


class Seeds:
    """A seed is known by its place. One that is `resting` keeps that place, so that nothing is compiled again."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self.numbers, self.are_several = tuple(numbers), len(numbers) > 1
        self.resting: set[int] = set()

    @property
    def scalar(self) -> Any:
        """For `StepScalars.seed`."""
        return np.array(self.numbers, np.uint32) if self.are_several else np.uint32(self.numbers[0])

    def label(self, place: int) -> str:
        """What starts a message about one of them."""
        return f"seed {self.numbers[place]}: " if self.are_several else ""

    def mapped(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """`step(weights, scalars, shards, *static)` of each seed."""

        def side_by_side(weights: Any, scalars: StepScalars | None, shards: Any, *static: Any) -> Any:
            axes = 0, scalars and StepScalars(seed=0, step=None, learning_rate=None, alpha=None), 0  # type: ignore[arg-type]
            return jax.vmap(lambda *own: step(*own, *static), axes)(weights, scalars, shards)

        return side_by_side if self.are_several else step

    def batch(self, each: Sequence[Int[np.ndarray, " rows"]]) -> Int[np.ndarray, "*seeds rows"]:
        """A resting seed gets no examples: it is not rewarded, and has no say in shapes or in when a rollout ends."""
        if not self.are_several:
            return each[0]
        stacked = np.stack(each)
        stacked[list(self.resting)] = FILLER
        return stacked

    def own(self, tree: Any, place: int) -> Any:
        """One seed's part of a tree on the devices."""
        return _take(tree, place) if self.are_several else tree

    def with_own(self, tree: Any | None, own: Any, place: int) -> Any:
        """`tree` with `own` in its place. The first to come fills every place."""
        if not self.are_several:
            return own
        return _repeat(own, len(self.numbers)) if tree is None else _put(tree, own, place)


@jax.jit
def _take(tree: Any, place: int) -> Any:
    return jax.tree.map(lambda array: array[place], tree)


@partial(jax.jit, donate_argnums=0)
def _put(tree: Any, own: Any, place: int) -> Any:
    return jax.tree.map(lambda array, part: array.at[place].set(part), tree, own)


@partial(jax.jit, static_argnums=1)
def _repeat(own: Any, count: int) -> Any:
    return jax.tree.map(lambda part: jnp.broadcast_to(part, (count, *part.shape)), own)
