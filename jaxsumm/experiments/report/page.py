"""Gather a study's tables, figures and examples, and write them out."""

import base64
import hashlib
from pathlib import Path

import jinja2
import yaml
from markupsafe import Markup

from jaxsumm.config import to_dict
from jaxsumm.data.tags import Tagger
from jaxsumm.errors import UserError
from jaxsumm.experiments.files import write_file
from jaxsumm.experiments.loading import load_study
from jaxsumm.experiments.report import figures, score_tables
from jaxsumm.experiments.report.examples import browsed_examples, side_by_side
from jaxsumm.experiments.report.figures import Drawing
from jaxsumm.experiments.report.parts_of_speech import parts_of_speech
from jaxsumm.experiments.study import SPLIT_NAMES, Study, System
from jaxsumm.experiments.tables import Table
from jaxsumm.run.folder import Location
from jaxsumm.version import __version__

_HERE = Path(__file__).parent

Part = Table | Drawing | str  # A string is a remark.


def report(location: Location, spacy_model: str | None = None) -> Path:
    """Write `report.html`, `tables/` and `figures/` into a run or an ablation, and return the page's path."""
    study, folder = load_study(location), Path(location)
    sections = {title: list(filter(None, parts)) for title, parts in _sections(study, spacy_model).items()}
    parts = [part for section in sections.values() for part in section]
    for part in [*parts, *([side_by_side(study)] if study.scored else [])]:
        if isinstance(part, Table):
            part.write(folder / "tables")
        elif isinstance(part, Drawing):
            for suffix, content in part.files.items():
                write_file(folder / "figures" / f"{part.name}.{suffix}", content)
    write_file(folder / "report.html", _render(study, {title: parts for title, parts in sections.items() if parts}))
    return folder / "report.html"


def _sections(study: Study, spacy_model: str | None) -> dict[str, list[Part | None]]:
    curves: list[Part | None] = [figures.learning_curves(study), figures.policy_gradient(study)]
    if not study.scored:
        return {"Training": curves}
    references = System.from_headlines("references", [each[0] for each in study.texts.references], study.texts)
    return {
        "Results": [
            score_tables.scores(study),
            score_tables.differences(study),
            figures.differences(study),
            score_tables.published(study),
        ],
        "Training": [*curves, score_tables.training(study), score_tables.discriminator(study)],
        "Analyses": [
            score_tables.symptoms(study, references),
            score_tables.differences(study, score_tables.SYMPTOMS, "headline-differences"),
            figures.against_length(study, "rouge2", "Le's Figure 5"),
            figures.against_length(study, "repetition_ratio", "Le's Figure 4"),
            _parts_of_speech(study, references, spacy_model),
        ],
        "Settings": [score_tables.settings(study) if len(study.variants) > 1 else None],
    }


def _parts_of_speech(study: Study, references: System, spacy_model: str | None) -> Part:
    named = next(system.config.data.spacy_model for system in study.systems if system.config)
    try:
        tagger = Tagger(spacy_model or named)
    except UserError:
        if spacy_model:
            raise
        return (
            "The table of parts of speech needs a spaCy model. Install one with "
            "“python -m spacy download en_core_web_sm”, then run “jaxsumm report” again with "
            "“--spacy-model en_core_web_sm”."
        )
    return parts_of_speech(study, references, tagger)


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
        split=SPLIT_NAMES[study.split],
        settings=sections.pop("Settings", []),
        sections=sections,
        configs={
            each.name: yaml.safe_dump(to_dict(each.config), sort_keys=False) for each in study.systems if each.config
        },
        colours=figures.colours(study),
        examples=browsed_examples(study),
        style=Markup(style),
        script=Markup(script),
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        version=__version__,
    )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
