"""The scores and claims that the papers publish, and how a study's variants compare with them."""

from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jaxsumm.config import Config, load_config
from jaxsumm.config.comparing import effective_settings
from jaxsumm.experiments.statistics import t_interval
from jaxsumm.experiments.study import Difference, Study, System

EARLY_ROUGE_2 = "early_rouge2"
LOWER_IS_BETTER = ("repetition_rate",)


class Published(NamedTuple):
    paper: str
    corpus: str
    model: str
    scores: dict[str, float]


LE, XU = "Le et al. 2020", "Xu and Fung 2019"
_CORPORA = {LE: "Gigaword sentences", XU: "New York Times articles"}
_MEASURES = ("rouge1", "rouge2", "rougeL", "repetition_rate")
# These settings may differ from a paper's. Every other one, including any added later, is part of its method.
_SIZE_AND_SCHEDULE = """seed length_buckets precision data.* batch_size model.*_size discriminator.embedding_size
    discriminator.filters *.steps *.epochs *.epochs_for_pairs *learning_rate *.warmup *.decay *.patience
    *.validate_every_examples decode.*max_length validation.examples validation.greedy""".split()  # noqa: SIM905
# Le's Table 1 and Xu's Table 2.
_ROWS = {
    "le2020/baseline": (LE, "Baseline s2s", (27.57, 10.29, 26.02)),
    "le2020/pos": (LE, "Postag s2s", (30.52, 12.13, 28.8)),
    "le2020/dep": (LE, "Deptag s2s", (30.25, 12.15, 28.73)),
    "le2020/pos-dep": (LE, "Pos+Deptag s2s", (30.8, 12.3, 29.22)),
    "le2020/rl": (LE, "RL s2s", (29.94, 11.64, 28.54)),
    "le2020/rl-pos": (LE, "RL postag s2s", (30.82, 12.19, 29.12)),
    "le2020/rl-dep": (LE, "RL deptag s2s", (30.58, 12.08, 29.01)),
    "le2020/rl-pos-dep": (LE, "RL pos+deptag s2s", (30.76, 12.31, 29.11)),
    "xu2019/coverage": (XU, "Pointer-Gen-Coverage", (24.68, 10.92, 21.78, 9.54)),
    "xu2019/rouge": (XU, "+ ROUGE", (28.65, 9.70, 23.89, 13.42)),
    "xu2019/rouge-mle": (XU, "+ ROUGE + MLE", (26.64, 11.87, 23.54, 10.28)),
    "xu2019/rouge-rp": (XU, "+ ROUGE-RP", (27.51, 9.39, 23.54, 4.23)),
    "xu2019/rouge-rp-adv": (XU, "+ ROUGE-RP-ADV", (27.92, 10.27, 24.03, 4.56)),
}


def published_for(config: Config) -> Published | None:
    """The paper's row with the same method as `config`, whatever its size and schedule."""
    method = _method(config)
    return next((published_row(preset) for preset in _ROWS if _method_of_preset(preset) == method), None)


def published_row(preset: str) -> Published:
    paper, model, scores = _ROWS[preset]
    return Published(paper, _CORPORA[paper], model, dict(zip(_MEASURES, scores, strict=False)))


@cache
def _method_of_preset(preset: str) -> dict[str, Any]:
    return _method(load_config(preset))


def _method(config: Config) -> dict[str, Any]:
    settings = effective_settings(config)
    method = {key: settings[key] for key in settings if not any(fnmatchcase(key, each) for each in _SIZE_AND_SCHEDULE)}
    # Normalise the settings that have several equivalent values.
    method |= {
        "data.word_vectors": bool(config.data.word_vectors),
        "model.tags": set(config.model.tags),
        "decode.beam_size": config.decode.beam_size or 1,
        "decode.mbr_over_beam": config.decode.mbr_over_beam,
        "decode.judge_weight": settings.get("decode.judge_weight", 0),
        "decode.min_length": max(config.decode.min_length, 1),
        "validation.start_is_candidate": config.validation.start_is_candidate and {"ml", "rl"} <= set(config.phases),
    }
    if config.runs("rl"):
        method |= {"rl.samples": config.rl.sample_count, "rl.alpha_ramp_examples": config.rl.alpha_ramp_examples > 0}
    return method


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
        """Whether our interval confirms the claim's direction, and whether it rules out the published gain."""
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
    """The claims that can be tested: those for whose two rows the study has exactly one variant each."""
    found = []
    for claim in CLAIMS:
        rows = published_row(claim.preset), published_row(claim.against)
        system = _only_variant_like(rows[0], study)
        against = _likelihood_control(rows[1], study) or _only_variant_like(rows[1], study)
        if system and against and (ours := _difference(study, system, against, claim.measure)):
            scores = [row.scores[claim.measure] for row in rows if claim.measure in row.scores]
            published = scores[0] - scores[1] if scores else None
            found.append(Finding(claim, system.name, against.name, published, ours))
    return found


def _only_variant_like(row: Published, study: Study) -> System | None:
    systems = [system for system in study.scored if system.config and published_for(system.config) == row]
    return systems[0] if len(systems) == 1 else None


def _likelihood_control(row: Published, study: Study) -> System | None:
    """The row's model with more likelihood training in place of RL, which is the fairer control for RL."""
    for system in study.scored:
        config = system.config
        continues = config and config.runs("rl") and config.rl.alpha == 0
        if config and continues and published_for(replace(config, rl=replace(config.rl, steps=0))) == row:
            return system
    return None


def _difference(study: Study, system: System, against: System, measure: str) -> Difference | None:
    if measure != EARLY_ROUGE_2:
        return replace(study, reference=against.name).difference(system.name, measure)
    gains = []
    for seed in sorted(system.logs.keys() & against.logs.keys()):
        ours, theirs = _validations(system.logs[seed]), _validations(against.logs[seed])
        steps = sorted(ours.keys() & theirs.keys())
        if seed in system.trials and seed in against.trials and (early := steps[: len(steps) // 3]):
            gains.append(np.mean([ours[step] - theirs[step] for step in early]))
    return Difference(t_interval(np.array(gains)), len(gains)) if gains else None


def _validations(log: list[dict[str, Any]]) -> dict[int, float]:
    return {row["step"]: row["valid_rouge2"] for row in log if "valid_rouge2" in row}
