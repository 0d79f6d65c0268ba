"""What the log shows of a policy, and its objective may not compute: KL, the greedy reward and the reward's spread.

They are read on a few steps alone, by programs of their own, so the update is the same whether or not they are read.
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
from jaxsumm.training.phases import Drawn, PolicyPhase
from jaxsumm.training.state import START_WEIGHTS, TrainState, Weights
from jaxsumm.training.updates import Shard, drawn_positions, mean_rewards

_FAR_AWAY = 2**30  # A step this far off keys draws that training does not use.


def is_logged(step: int, every: int, is_validated: bool) -> bool:
    return is_validated or step == 1 or step % every == 0


class Gauges:
    def __init__(self, phase: PolicyPhase) -> None:
        self._phase, needs = phase, phase.objective.needs
        self._lacks_rewards = not needs.greedy or needs.samples == 1
        # A user's reward may keep state, so `log.every` must not decide how often it is called.
        self._rewards_every = LogConfig.every if phase.reward.has_outside_code else phase.config.log.every
        self._mean_rewards = phase.parallel_read(_mean_rewards)
        self._surprise: Callable[[int], Any] = cache(lambda size: phase.parallel_read(partial(self._score, size)))

    def step(self, state: TrainState, step: int, is_validated: bool) -> tuple[TrainState, Metrics]:
        """The phase's own step, with the readings that are due added to its metrics."""
        config, readings = self._phase.config, {}

        def read(drawn: Drawn) -> None:
            if self._lacks_rewards and is_logged(step, self._rewards_every, is_validated):
                readings.update(self._more_rewards(state.weights, step, drawn))
            # A phase that 0.1.0 began has not kept its first weights.
            lacks_kl = START_WEIGHTS in state.weights and not config.rl.kl_weight
            if lacks_kl and is_logged(step, config.log.every, is_validated):
                readings["kl"] = self._surprise(drawn.capacity)(state.weights[START_WEIGHTS], None, drawn.rewarded)[1]

        updated, metrics = self._phase.step(state, step, read)
        if "kl" in readings:  # KL is cross-entropy less entropy, and the update has scored these samples already.
            readings["kl"] -= metrics["entropy"]
        return updated, readings | metrics

    def _more_rewards(self, weights: Weights, step: int, drawn: Drawn) -> Metrics:
        """From one more sample and the greedy output."""
        phase = self._phase
        tokens = phase.sample(weights, step ^ _FAR_AWAY, drawn.loaded, phase.name, 1, True)[0]
        more = phase.rewarded_rollout(weights, drawn.indices, drawn.loaded, tokens)[1]["reward"]
        assert drawn.rewarded.rewards
        rewards = np.concatenate([drawn.rewarded.rewards["reward"][..., :1], more], axis=-1)
        means = self._mean_rewards(None, None, (rewards, drawn.loaded.batch.real))[1]
        return {name: means[name] for name in ("greedy_reward", "reward_spread")}

    def _score(self, capacity: int, params: Params, _: None, shards: Shard) -> tuple[None, Any]:
        """The mean of -log P over the step's sampled tokens, weighted as its entropy is."""
        generator = self._phase.generator

        def sums(shard: Shard) -> TermSums:
            assert shard.samples is not None
            mask = drawn_positions(shard.samples, shard.batch.real, generator.special.end)
            scored = generator.score(params, generator.encode(params, shard.batch), shard.samples, mask, None, capacity)
            return TermSums.of(Term(-scored.log_probs, losses.token_weights(mask, self._phase.config.loss.average)))

        total = devices.total(devices.for_each_shard(sums, shards))
        return None, total.values / total.weights


def _mean_rewards(_: None, __: None, shards: tuple[Any, Any]) -> tuple[None, Metrics]:
    rewards, real = shards
    return None, mean_rewards({"reward": rewards}, real, Needs(samples=2, greedy=True))
