"""Gather a study's tables, figures and examples, and write them out."""

import base64
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import jinja2
import yaml
from etils import epath
from markupsafe import Markup

from jaxsumm.config import DataConfig, to_dict
from jaxsumm.errors import UserError
from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.output_folder import renew_files
from jaxsumm.experiments.power import require_difference
from jaxsumm.experiments.report import curves, figures, planning, score_tables
from jaxsumm.experiments.report.columns import column_groups
from jaxsumm.experiments.report.drawing import Drawing
from jaxsumm.experiments.report.examples import browsed_examples, outputs_over_time, side_by_side
from jaxsumm.experiments.report.heat_map import heat_map
from jaxsumm.experiments.report.paper import paper
from jaxsumm.experiments.report.parts_of_speech import parts_of_speech
from jaxsumm.experiments.study import SPLIT_NAMES, Study, System
from jaxsumm.experiments.tables import Table
from jaxsumm.run.folder import Location
from jaxsumm.storage.paths import in_bucket, listing, locate
from jaxsumm.text.tags import Tagger
from jaxsumm.version import __version__

_HERE = Path(__file__).parent
_PAGE = "report.html"
_NO_TAGGER = (
    "The table of parts of speech needs a spaCy model. Install one with “python -m spacy download en_core_web_sm” "
    "and run “jaxsumm report” again, or name another with “--spacy-model”."
)

Part = Table | Drawing | str  # A string is a remark.


def report(
    location: Location, spacy_model: str | None = None, encoder: str | None = None, differences: Sequence[float] = ()
) -> Path | epath.Path:
    """Write `report.html`, `report.tex`, `tables/` and `figures/` into a run or an ablation. Gives the page's path.

    For each of `differences`, the report says how many seeds would detect it.
    """
    for difference in differences:
        require_difference(difference)
    study, folder = load_study(location, encoder), locate(location) if in_bucket(location) else Path(location)
    if study.obstacle and any(path.name.startswith("scores.") for path in listing(folder / "tables")):
        raise UserError(f"the earlier report is kept as it is, since the run cannot be scored now: {study.obstacle}")
    tagger = Tagger(spacy_model, ["pos"]) if spacy_model else _usual_tagger(study, Path(location))
    sections = {title: list(filter(None, parts)) for title, parts in _sections(study, tagger, differences).items()}
    parts = [*(part for section in sections.values() for part in section), study.scored and side_by_side(study)]
    files = {_PAGE: _render(study, sections).encode(errors="replace")}
    drawn = [part for part in sections["Training"] if isinstance(part, Drawing)]
    in_paper = [f"{', '.join(_facts(study))}.", *study.warnings, *sections.get("Results", []), *drawn]
    files["report.tex"] = paper(study.title, in_paper).encode()
    for part in parts:
        if isinstance(part, Table):
            files |= part.as_files()
        elif isinstance(part, Drawing):
            files |= {f"figures/{part.name}.{suffix}": content for suffix, content in part.files.items()}
    renew_files(folder, files)  # No table of another split or suite may stay among the new ones.
    return folder / _PAGE


def _sections(study: Study, tagger: Tagger | None, differences: Sequence[float]) -> dict[str, list[Part | None]]:
    training: list[Part | None] = [
        curves.learning_curves(study) or "No training step has been logged yet.",
        curves.policy_gradient(study),
        curves.rl_reward(study),
        curves.rl_policy(study),
        curves.reward_parts(study),
    ]
    variants: list[Part | None] = [score_tables.settings(study)] if len(study.variants) > 1 else []
    if not study.scored:
        return {"Training": training, "Settings": variants}
    references = System.from_headlines("references", [each[0] for each in study.texts.references], study.texts)
    return {
        "Results": [
            planning.best_run(study),
            planning.detectable(study),
            score_tables.scores(study),
            heat_map(study),
            score_tables.differences(study),
            figures.differences(study),
            planning.validation(study),
            planning.power(study, differences),
            score_tables.published(study),
            score_tables.claims(study),
        ],
        "Examples": [],
        "Training": [*training, score_tables.training(study), score_tables.discriminator(study)],
        "Analyses": [
            score_tables.symptoms(study, references),
            score_tables.differences(study, score_tables.SYMPTOMS, "headline-differences"),
            figures.against_length(study, "rouge2", "Le's Figure 5"),
            figures.against_length(study, "repetition_ratio", "Le's Figure 4"),
            parts_of_speech(study, references, tagger) if tagger else _NO_TAGGER,
        ],
        "Settings": variants,
    }


def _usual_tagger(study: Study, folder: Path) -> Tagger | None:
    """A pipeline can run code, so a folder may name one only by a plain absolute path outside itself."""
    named = [Path(system.config.data.spacy_model) for system in study.systems if system.config]
    trusted = [path for path in named if path == path.resolve() and not path.is_relative_to(folder.resolve())]
    for name in [*map(str, trusted[:1]), DataConfig.spacy_model] if study.scored else []:
        with suppress(UserError):
            return Tagger(name, ["pos"])
    return None


def _render(study: Study, sections: dict[str, list[Part]]) -> str:
    templates = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["base64"] = _base64
    templates.tests |= {"table": lambda part: isinstance(part, Table)}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page, style, script = ((_HERE / f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js"))
    return templates.from_string(page).render(
        study=study,
        facts=_facts(study),
        sections=sections,
        column_groups=column_groups,
        configs={
            each.name: yaml.safe_dump(to_dict(each.config), sort_keys=False) for each in study.systems if each.config
        },
        colours=figures.colours(study),
        examples=browsed_examples(study),
        histories=outputs_over_time(study),
        style=Markup(style),
        script=Markup(script),
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        version=__version__,
    )


def _facts(study: Study) -> list[str]:
    examples = [f"{len(study.texts):,} {SPLIT_NAMES[study.split]} examples"] if study.scored else []
    variants = [f"{len(study.variants)} variants"] if len(study.variants) > 1 else []
    seeds = ("seeds " if len(study.seeds) > 1 else "seed ") + ", ".join(map(str, study.seeds))
    return [study.corpus, *examples, *variants, seeds]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
