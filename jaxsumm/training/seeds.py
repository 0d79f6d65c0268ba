"""Seeds side by side: one program trains several runs that differ in nothing but the seed.

The loop sees one phase and one run. The phase maps each step over the seeds with `vmap`: their weights lie along a new
first axis, and their shards along the axis after the devices. Nothing is summed along it, so each seed has its own
batches, draws, loss and clipping. A seed that is not training is masked, so that nothing is compiled again. The frozen
base under any adapters has no such axis: all the seeds read one copy.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxsumm.config import PHASES, Config
from jaxsumm.data.bucketing import FILLER
from jaxsumm.data.store import Store
from jaxsumm.run.checkpoints import NotFinite
from jaxsumm.run.folder import Location
from jaxsumm.terminal import say
from jaxsumm.training import cluster, devices, memory
from jaxsumm.training.devices import Metrics
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.loop import train_phase
from jaxsumm.training.phases import DiscriminatorPhase, LikelihoodPhase, Phase, PolicyPhase, StepBatch, load_batch
from jaxsumm.training.run_state import MetricsReader, RunState
from jaxsumm.training.run_writer import RunWriter
from jaxsumm.training.steps import StepScalars
from jaxsumm.training.train import checked_phases, open_run


@memory.advice(memory.FOR_TRAINING)
def train_side_by_side(commands: Sequence[tuple[Config, Location]], store: Store) -> list[bool]:
    """Train or resume the run of each seed, and say of each whether it is finished.

    One whose loss is not finite is left unfinished, and the others go on. Any other error stops them all.
    """
    with cluster.membership(), StopRequest() as stop, ExitStack() as writers:
        runs = [open_run(config, store, out, writers.enter_context(RunWriter()), stop) for config, out in commands]
        seeds = [run.config.seed for run in runs]
        for phase, held_out in checked_phases(runs[0], {name for run in runs for name in run.remaining}, stop):
            members = {
                index: run.enter(with_seed(phase, seed), held_out, label=f"seed {seed}: ")
                for index, (run, seed) in enumerate(zip(runs, seeds, strict=True))
                if run.remaining[:1] == [phase.name]
            }
            _train_members(SideBySide.of(phase, seeds), members, stop)
    return [not run.remaining for run in runs]


def _train_members(phase: "SideBySide", members: dict[int, RunState], stop: StopRequest) -> None:
    """Seeds that resume from a later step join the others when those have caught up."""
    by_step = defaultdict[int, dict[int, RunState]](dict)
    for index, member in members.items():
        by_step[member.step][index] = member
    group, first_steps = RunGroup(phase), sorted(by_step)
    for first, last in zip(first_steps, [*first_steps[1:], phase.total_steps], strict=False):
        group.join(by_step[first])
        train_phase(phase, cast(RunState, group), stop, last)


def with_seed(phase: Phase, seed: int) -> Phase:
    """The same phase for another seed. The two share their compiled programs."""
    other = copy(phase)
    other.config = replace(phase.config, seed=seed)
    other.batches = phase.batches.with_seed((seed, PHASES.index(phase.name)))
    return other


class SideBySide(Phase):
    """A phase whose steps train all of `seeds`. Those whose indices are `masked` get no examples."""

    seeds: list[Phase]
    masked: set[int]

    @staticmethod
    def of(phase: Phase, seeds: Sequence[int]) -> "SideBySide":
        together = _SIDE_BY_SIDE[phase.name](phase.config, phase.examples, phase.generator)
        together.base = phase.base
        together.seeds, together.masked = [with_seed(phase, seed) for seed in seeds], set()
        return together

    def load(self, step: int) -> StepBatch:
        """Each seed's own batch, in the widest of their shapes."""
        indices, shapes = zip(*(seed.batches.batch(step) for seed in self.seeds), strict=True)
        rows = np.stack(indices)
        rows[list(self.masked)] = FILLER
        each = [load_batch(self.config, self.examples, own, max(shapes)) for own in rows]
        by_device = np.stack([batch.indices.reshape(jax.local_device_count(), -1) for batch in each], axis=1)
        shards = jax.tree.map(lambda *arrays: np.stack(arrays, axis=1), *(batch.shards for batch in each))
        return StepBatch(by_device.ravel(), max(shapes), shards)

    def scalars(self, step: int) -> StepScalars:
        return super().scalars(step)._replace(seed=np.array([seed.config.seed for seed in self.seeds], np.uint32))

    def compile_update(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return super().compile_update(over_seeds(function))

    def compile_forward(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return super().compile_forward(over_seeds(function))


class _Likelihood(SideBySide, LikelihoodPhase): ...


class _Discriminator(SideBySide, DiscriminatorPhase): ...


class _Policy(SideBySide, PolicyPhase): ...


_SIDE_BY_SIDE: dict[str, type[SideBySide]] = {phase.name: phase for phase in (_Likelihood, _Discriminator, _Policy)}


def over_seeds(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function(weights, scalars, shards, *static)` of each seed."""

    def side_by_side(weights: Any, scalars: StepScalars | None, shards: Any, *static: Any) -> Any:
        axes = 0, scalars and StepScalars(*[None] * len(scalars))._replace(seed=0), 0  # type: ignore[arg-type]
        return jax.vmap(lambda *own: function(*own, *static), axes)(weights, scalars, shards)

    return side_by_side


class RunGroup:
    """Stands in for a `RunState` in the loop, and passes each call on to the seeds that are training."""

    def __init__(self, phase: SideBySide) -> None:
        self.phase, self.step, self.saved_step = phase, 0, 0
        self.state: Any = None
        self._joined: list[RunState] = []
        self._training: dict[int, RunState] = {}
        self._reader = MetricsReader(self._log_step)

    def join(self, members: dict[int, RunState]) -> None:
        """They are all at one step, which any that are training have reached."""
        self._reader.flush()
        for index, member in members.items():
            member.begin()
            if self.state is None:
                self.state = devices.replicate(repeated(member.state, len(self.phase.seeds)))
                self.saved_step = member.step
            self.state, member.state = devices.replicate(_put(self.state, member.state, index)), None
            self.step = member.step
        self._joined += members.values()
        self._training |= members
        self._mask_the_others()

    @property
    def is_finished(self) -> bool:
        return not self._training

    @property
    def awaits_validation(self) -> bool:
        return any(member.awaits_validation for member in self._training.values())

    @property
    def save_failed(self) -> bool:
        return any(member.save_failed for member in self._joined)

    @property
    def status(self) -> str:
        return next(iter(self._training.values())).status

    def begin(self) -> None:
        self._reader.restart_clock()

    def record_step(self, metrics: Metrics) -> None:
        self.step += 1
        self._reader.add(self.step, metrics)
        for member in self._training.values():
            member.count_step()

    def validate(self) -> bool:
        must_save = [member.validate() for member in self._members_with_state() if member.awaits_validation]
        return any(must_save)

    def save(self) -> None:
        for member in self._members_with_state():
            member.save()
        self.saved_step = self.step
        self._training = {index: member for index, member in self._training.items() if not member.is_finished}
        self._mask_the_others()

    def wait_for_save(self) -> None:
        for member in self._joined:
            member.wait_for_save()

    def finish(self) -> None:
        self.state = None
        for member in self._joined:
            if member.is_finished:
                member.finish()
        self._joined.clear()

    def _members_with_state(self) -> Iterator[RunState]:
        self._reader.flush()
        for index, member in self._training.items():
            member.state = _take(self.state, index)
            yield member
            member.state = None
        self._reader.restart_clock()

    def _log_step(self, step: int, metrics: dict[str, Any], seconds: float) -> None:
        for index, member in list(self._training.items()):
            try:
                member.log_step(step, {name: values[index] for name, values in metrics.items()}, seconds)
            except NotFinite as error:
                del self._training[index]
                if not self._training:
                    raise
                self._mask_the_others()
                say(f"{member.label}{error.fault}; the others go on")

    def _mask_the_others(self) -> None:
        self.phase.masked = set(range(len(self.phase.seeds))) - self._training.keys()


@partial(jax.jit, static_argnums=1)
def repeated(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda array: jnp.broadcast_to(array, (count, *array.shape)), tree)


@jax.jit
def _take(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda array: array[index], tree)


@partial(jax.jit, donate_argnums=0)
def _put(tree: Any, own: Any, index: int) -> Any:
    return jax.tree.map(lambda array, part: array.at[index].set(part), tree, own)
