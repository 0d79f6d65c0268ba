"""What the log shows of RL even if the objective does not compute it: KL, the greedy reward and the reward's spread.

They are measured on logged steps only, by programs of their own, so the update is the same with or without them.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from jaxsumm import losses
from jaxsumm.config.schema import LogConfig
from jaxsumm.interfaces import Needs, Params, Term
from jaxsumm.objectives.terms import TermSums
from jaxsumm.training import devices
from jaxsumm.training.devices import Metrics
from jaxsumm.training.optimizers import START_WEIGHTS, TrainState, Weights
from jaxsumm.training.outputs import Outputs
from jaxsumm.training.phases import Phase, PolicyPhase, StepBatch
from jaxsumm.training.steps import Shard, StepScalars, mean_rewards, sampled_positions

_FAR_AWAY = 2**30  # A step this far off keys draws that training does not use.


class Diagnostics:
    def __init__(self, phase: Phase) -> None:
        self._phase = phase
        self._mean_rewards = phase.compile_forward(_mean_rewards)
        self._mean_nll: Callable[[int], Any] = cache(lambda size: phase.compile_forward(partial(self._nll, size)))

    def __call__(self, state: TrainState, step: int, batch: StepBatch) -> Metrics:
        """Those that are due at this step, before its update. Other phases have none."""
        phase, metrics = self._phase, Metrics()
        if not isinstance(phase, PolicyPhase):
            return metrics
        needs = phase.objective.needs
        # A user's reward may keep state, so `log.every` must not decide how often it is called.
        every = LogConfig.every if phase.reward.has_outside_code else None
        if (not needs.greedy or needs.samples == 1) and phase.is_logged(step, every):
            metrics |= self._more_rewards(phase, state.weights, step, batch)
        # A phase that 0.1.0 began has not kept its first weights.
        if START_WEIGHTS in state.weights and not phase.config.rl.kl_weight and phase.is_logged(step):
            nll, scalars = self._mean_nll(batch.shape.tokens), phase.scalars(step)
            at_start = nll(state.weights[START_WEIGHTS], scalars, batch.shards)[1]
            metrics["kl"] = at_start - nll(state.weights["generator"], scalars, batch.shards)[1]
        return metrics

    def _more_rewards(self, phase: PolicyPhase, weights: Weights, step: int, batch: StepBatch) -> Metrics:
        """From one more sample and the greedy output."""
        indices, _, shards = phase.load(step)
        tokens, _ = phase.sample(weights, step ^ _FAR_AWAY, shards, phase.name, 1, True)
        more = phase.rewards(weights, Outputs(phase.examples, indices, shards.batch, tokens))["reward"]
        assert batch.shards.rewards
        rewards = np.concatenate([batch.shards.rewards["reward"][..., :1], more], axis=-1)
        means = self._mean_rewards(None, None, (rewards, shards.batch.real))[1]
        return {name: means[name] for name in ("greedy_reward", "reward_spread")}

    def _nll(self, capacity: int, params: Params, scalars: StepScalars, shards: Shard) -> tuple[None, Any]:
        """The mean of -log P over the step's sampled tokens, weighted as in the loss."""
        generator, params = self._phase.generator, scalars.base | params

        def sums(shard: Shard) -> TermSums:
            assert shard.samples is not None
            mask = sampled_positions(shard.samples, shard.batch.real, generator.special.end)
            scored = generator.score(params, generator.encode(params, shard.batch), shard.samples, mask, None, capacity)
            return TermSums.of(Term(-scored.log_probs, losses.token_weights(mask, self._phase.config.loss.average)))

        total = devices.total(devices.for_each_shard(sums, shards))
        return None, total.numerator / total.denominator


def _mean_rewards(_: None, __: None, shards: tuple[Any, Any]) -> tuple[None, Metrics]:
    rewards, real = shards
    return None, mean_rewards({"reward": rewards}, real, Needs(samples=2, greedy=True))
