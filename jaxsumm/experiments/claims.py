"""What the papers claim, as differences between their rows, and whether a study bears each one out."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxsumm.config import load_config
from jaxsumm.experiments.intervals import t_interval
from jaxsumm.experiments.published import Published, published_for
from jaxsumm.experiments.study import Difference, Study, System

EARLY_ROUGE_2 = "early_rouge2"
_LOWER_IS_BETTER = ("repetition_rate",)


class Claim(NamedTuple):
    text: str
    preset: str
    against: str
    measure: str = "rougeL"
    least_gain: float = 0.0


class Finding(NamedTuple):
    claim: Claim
    system: str
    against: str
    published: float | None
    ours: Difference

    @property
    def verdict(self) -> str:
        """It held if the whole interval agrees, and failed if the interval rules out even the published difference."""
        sign = -1 if self.claim.measure in _LOWER_IS_BETTER else 1
        gain, margin = sign * self.ours.interval.mean, self.ours.interval.margin
        if self.ours.seeds > 1 and gain - margin > self.claim.least_gain:
            return "held"
        if self.ours.seeds > 1 and gain + margin < (sign * self.published if self.published else self.claim.least_gain):
            return "failed"
        return "cannot be told"


CLAIMS = (
    Claim("Part-of-speech tags help", "le2020/pos", "le2020/baseline"),
    Claim("Dependency labels help", "le2020/dep", "le2020/baseline"),
    Claim("Both kinds of tag help", "le2020/pos-dep", "le2020/baseline"),
    Claim("RL helps", "le2020/rl", "le2020/baseline"),
    Claim("RL comes within a point of both tags", "le2020/rl", "le2020/pos-dep", least_gain=-1),
    Claim("RL learns in fewer steps", "le2020/rl", "le2020/baseline", EARLY_ROUGE_2),
    Claim("Tags and RL together help", "le2020/rl-pos-dep", "le2020/baseline"),
    Claim("A ROUGE reward helps", "xu2019/rouge", "xu2019/coverage"),
    Claim("The penalty cuts repeats", "xu2019/rouge-rp", "xu2019/rouge", "repetition_rate"),
    Claim("The discriminator adds to the penalty", "xu2019/rouge-rp-adv", "xu2019/rouge-rp"),
    Claim("The whole method helps", "xu2019/rouge-rp-adv", "xu2019/coverage"),
    Claim("The whole method cuts repeats", "xu2019/rouge-rp-adv", "xu2019/coverage", "repetition_rate"),
)


def findings(study: Study) -> list[Finding]:
    """A claim is judged if the study has exactly one variant with the method of each of its two rows."""
    found = []
    for claim in CLAIMS:
        rows = [published_for(load_config(preset)) for preset in (claim.preset, claim.against)]
        systems = [system for row in rows if (system := _only_one_like(row, study))]
        if len(systems) == 2 and (ours := _difference(study, systems[0], systems[1], claim.measure)):
            scores = [row.scores[claim.measure] for row in rows if row and claim.measure in row.scores]
            published = scores[0] - scores[1] if scores else None
            found.append(Finding(claim, systems[0].name, systems[1].name, published, ours))
    return found


def _only_one_like(row: Published | None, study: Study) -> System | None:
    systems = [system for system in study.scored if system.config and published_for(system.config) == row]
    return systems[0] if len(systems) == 1 else None


def _difference(study: Study, system: System, against: System, measure: str) -> Difference | None:
    if measure != EARLY_ROUGE_2:
        return replace(study, reference=against.name).difference(system.name, measure)
    leads = []
    for seed in sorted(system.logs.keys() & against.logs.keys()):
        ours, theirs = _validations(system.logs[seed]), _validations(against.logs[seed])
        steps = sorted(ours.keys() & theirs.keys())
        if seed in system.trials and seed in against.trials and (early := steps[: len(steps) // 3]):
            leads.append(np.mean([ours[step] - theirs[step] for step in early]))
    return Difference(t_interval(np.array(leads)), len(leads)) if leads else None


def _validations(log: list[dict[str, Any]]) -> dict[int, float]:
    return {row["step"]: row["valid_rouge2"] for row in log if "valid_rouge2" in row}
