"""The scores that the papers print, and which of their models a run's settings amount to."""

from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

from jaxsumm.config import Config, load_config
from jaxsumm.experiments.effective_settings import effective_settings


class Published(NamedTuple):
    paper: str
    corpus: str
    model: str
    scores: dict[str, float]


LE, XU = "Le et al. 2020", "Xu and Fung 2019"
_CORPORA = {LE: "Gigaword sentences", XU: "New York Times articles"}
_MEASURES = ("rouge1", "rouge2", "rougeL", "repetition_rate")
# Every other setting is part of the method, so one that is added later is too.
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
    # Of these, two spellings or two sizes are one method.
    method |= {
        "data.word_vectors": bool(config.data.word_vectors),
        "model.tags": set(config.model.tags),
        "decode.beam_size": config.decode.beam_size or 1,
        "decode.mbr_over_beam": config.decode.mbr_over_beam,
        "decode.min_length": max(config.decode.min_length, 1),
        "validation.start_is_candidate": config.validation.start_is_candidate and {"ml", "rl"} <= set(config.phases),
    }
    if config.runs("rl"):
        method |= {"rl.samples": config.rl.sample_count, "rl.alpha_ramp_examples": config.rl.alpha_ramp_examples > 0}
    return method
