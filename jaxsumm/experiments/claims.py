"""What the papers claim, as differences between their rows, and whether a study bears each one out."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxsumm.experiments.intervals import t_interval
from jaxsumm.experiments.published import Published, published_for, published_row
from jaxsumm.experiments.study import Difference, Study, System

EARLY_ROUGE_2 = "early_rouge2"
LOWER_IS_BETTER = ("repetition_rate",)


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
        """Whether the claim's direction holds; and, if the interval rules out the published size, that too."""
        if self.ours.seeds < 2:
            return "inconclusive"
        sign = -1 if self.claim.measure in LOWER_IS_BETTER else 1
        least, most = sorted((sign * self.ours.interval.low, sign * self.ours.interval.high))
        if most < self.claim.least_gain:
            return "failed"
        is_smaller = self.published is not None and most < sign * self.published
        return ("held" if least > self.claim.least_gain else "inconclusive") + ", below the paper's" * is_smaller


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
        rows = published_row(claim.preset), published_row(claim.against)
        system = _only_one_like(rows[0], study)
        against = _continued(rows[1], study) or _only_one_like(rows[1], study)
        if system and against and (ours := _difference(study, system, against, claim.measure)):
            scores = [row.scores[claim.measure] for row in rows if claim.measure in row.scores]
            published = scores[0] - scores[1] if scores else None
            found.append(Finding(claim, system.name, against.name, published, ours))
    return found


def _only_one_like(row: Published, study: Study) -> System | None:
    systems = [system for system in study.scored if system.config and published_for(system.config) == row]
    return systems[0] if len(systems) == 1 else None


def _continued(row: Published, study: Study) -> System | None:
    """The row, gone on with likelihood while the others had RL. It is the fairer thing to compare them with."""
    for system in study.scored:
        config = system.config
        goes_on = config and config.runs("rl") and config.rl.alpha == 0
        if config and goes_on and published_for(replace(config, rl=replace(config.rl, steps=0))) == row:
            return system
    return None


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
