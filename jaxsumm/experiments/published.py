"""The scores that the papers print, and which of their models a run's settings amount to."""

from functools import cache
from typing import NamedTuple

from jaxsumm.config import Config, load_config


class Published(NamedTuple):
    paper: str
    corpus: str
    model: str
    scores: dict[str, float]


LE, XU = "Le et al. 2020", "Xu and Fung 2019"
_CORPORA = {LE: "Gigaword sentences", XU: "New York Times articles"}
_MEASURES = ("rouge1", "rouge2", "rougeL", "repetition_rate")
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
    return _by_method().get(_method(config))


def published_row(preset: str) -> Published:
    paper, model, scores = _ROWS[preset]
    return Published(paper, _CORPORA[paper], model, dict(zip(_MEASURES, scores, strict=False)))


@cache
def _by_method() -> dict[tuple[object, ...], Published]:
    return {_method(load_config(preset)): published_row(preset) for preset in _ROWS}


def _method(config: Config) -> tuple[object, ...]:
    model, ml, rl = config.model, config.ml, config.rl
    return (
        (model.encoder, model.attention, model.coverage, model.input_feeding, model.output, frozenset(model.tags)),
        (
            model.word_counts,
            model.word_shortcut,
            model.keywords,
            model.trail,
            model.denoising,
            model.members,
            config.data.word_vectors,
        ),
        tuple((phase, config.phase(phase).optimizer) for phase in config.phases),
        config.runs("ml") and (ml.dropout, ml.word_dropout, ml.label_smoothing),
        config.runs("rl") and (rl.reward, rl.baseline, rl.alpha),
        config.adversarial and rl.beta,
        (config.decode.samples, config.decode.block_ngrams),
    )
