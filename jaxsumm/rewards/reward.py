"""The weighted sum of rewards that `rl.reward` names, with the parts that went into it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from jaxsumm import interfaces, plugins
from jaxsumm.config.schema import DEFAULT_JUDGE, RLConfig
from jaxsumm.errors import UserError
from jaxsumm.interfaces import RewardBatch
from jaxsumm.rewards import built_in
from jaxsumm.rewards.built_in import Parts, stemmed
from jaxsumm.rewards.rouge import lengths, repetition_rate

_KEY = "rl.reward"


class Reward:
    """Gives "reward", "length", "repetition" and the parts, each with a float32 for each output.

    A built-in reward's parts keep their names, such as "rouge_l". All others start with "reward/", which no other key
    of the log does: "reward/NAME" for each term of a sum, and "reward/NAME/PART" for a user's named parts, or
    "reward/PART" when that function is the whole reward.
    """

    def __init__(self, config: RLConfig, judge: str = DEFAULT_JUDGE) -> None:
        self._weights, self._counts_words = config.reward_weights, config.hold_length
        known = built_in.by_name(config.beta, judge)
        self._terms = {
            name: known.get(name) or _UserReward(name, config.reward_args_of(name)) for name in self._weights
        }
        self._labels = {config.reward: "reward"} if isinstance(config.reward, str) else _labels(self._weights)
        self.has_outside_code = not self._terms.keys() <= known.keys()

    def __call__(self, batch: RewardBatch) -> Parts:
        logged: Parts = {"length": lengths(batch.output_ids)}
        total = np.zeros(len(batch.output_ids))
        as_stems = cache(partial(stemmed, batch))
        for name, term in self._terms.items():
            parts = term(as_stems() if name in built_in.ON_STEMS else batch)
            label = self._labels[name]
            logged[label] = parts.pop("reward")
            total += self._weights[name] * logged[label]
            prefix = f"{label}/" if isinstance(term, _UserReward) else ""
            logged |= {prefix + part: values for part, values in parts.items()}
        if self._counts_words:
            logged |= built_in.word_counts(as_stems())
        if "repetition" not in logged:
            logged["repetition"] = repetition_rate(batch.output_ids)
        if np.abs(total).max(initial=0) > np.finfo(np.float32).max:
            raise UserError(f"{_KEY}: the weighted sum is too large for a float32; lower the weights")
        return {name: values.astype(np.float32) for name, values in (logged | {"reward": total}).items()}


class _UserReward:
    """A user's reward, with all that it returns checked."""

    def __init__(self, name: str, args: Mapping[str, Any]) -> None:
        self._name = name
        self._function: interfaces.Reward = plugins.load(name, _KEY, args)
        self._part_names: list[str] = []

    def __call__(self, batch: RewardBatch) -> Parts:
        if not len(batch.output_ids):
            return {part: np.zeros(0) for part in ("reward", *self._part_names)}
        with plugins.blamed(self._name, _KEY):
            result = self._function(batch.copy())
        given = result if isinstance(result, Mapping) else {"reward": result}
        self._check_names(list(given))
        parts = {part: plugins.numbers(values, _Outputs(batch), self._name, _KEY) for part, values in given.items()}
        return {"reward": np.sum(list(parts.values()), axis=0)} | parts

    def _check_names(self, names: Sequence[Any]) -> None:
        """The compiled update and the log's columns are made for the first call's parts."""
        if not (names and all(isinstance(name, str) and name and name.isprintable() for name in names)):
            raise UserError(f"{_KEY}={self._name}: a dict must have parts with names, but its keys are {names!r}")
        self._part_names = self._part_names or sorted(names)
        if sorted(names) != self._part_names:
            raise UserError(
                f"{_KEY}={self._name}: the function must return the same parts at every step, "
                f"but returned {self._part_names} and then {sorted(names)}"
            )


@dataclass(frozen=True)
class _Outputs(Sequence[str]):
    """A batch's outputs, which are detokenized only if an error message quotes one."""

    batch: RewardBatch

    def __len__(self) -> int:
        return len(self.batch.output_ids)

    def __getitem__(self, index: Any) -> Any:
        return self.batch.outputs[index]


def _labels(names: Iterable[str]) -> dict[str, str]:
    """Each reward's name in the log. Functions that share a name are numbered."""
    labels, uses = {}, Counter[str]()
    for name in names:
        short = plugins.short_name(name)
        uses[short] += 1
        labels[name] = f"reward/{short}" + (f"-{uses[short]}" if uses[short] > 1 else "")
    return labels
