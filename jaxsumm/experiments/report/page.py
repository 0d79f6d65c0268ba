"""Gather a study's tables, figures and examples, and write them as an HTML page and a LaTeX document."""

import base64
import hashlib
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import jinja2
import yaml
from etils import epath
from markupsafe import Markup

from jaxsumm.config import DataConfig, to_dict
from jaxsumm.errors import UserError
from jaxsumm.experiments.files import renew_files
from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.report import curves, diagnostics, figures, score_tables
from jaxsumm.experiments.report.examples import browsed_examples, outputs_over_time, side_by_side
from jaxsumm.experiments.report.figures import Drawing
from jaxsumm.experiments.statistics import require_difference
from jaxsumm.experiments.study import SPLIT_NAMES, Study, System
from jaxsumm.experiments.tables import Table, latex_prose
from jaxsumm.run.folder import Location
from jaxsumm.storage.filesystem import in_bucket, listing, locate
from jaxsumm.text.tags import Tagger
from jaxsumm.version import __version__

_HERE = Path(__file__).parent
_PAGE = "report.html"
_NO_TAGGER = (
    "The table of parts of speech needs a spaCy model. Install one with “python -m spacy download en_core_web_sm” "
    "and run “jaxsumm report” again, or name another with “--spacy-model”."
)

Part = Table | Drawing | str  # A string is a remark.
# Sizes on the page in pixels, for page.css in the widest of its fonts.
_PAGE_WIDTH, _NAME_WIDTH, _PADDING = 960, 180, 14
_BOLD, _SMALL, _HEADING = 15.4, 12, 14.5  # An em of each kind of text.
_LONGEST_WORD = 20  # A longer one is broken.
_MAX_COLUMNS, _MAX_ROWS = 6, 16  # A larger table spans both columns.
_MAX_INCHES = 4.5  # A wider figure spans both columns.
_LATEX_PREAMBLE = r"""% Compile it in this folder: pdflatex report.tex
\documentclass[twocolumn]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\renewcommand\topfraction{1}\renewcommand\dbltopfraction{1}\renewcommand\textfraction{0}
\setcounter{topnumber}{9}\setcounter{dbltopnumber}{9}\setcounter{totalnumber}{9}
\setlength\belowcaptionskip{4pt}\setlength\parindent{0pt}\setlength\parskip{6pt}
\makeatletter\@fptop=0pt \@dblfptop=0pt \@fpsep=20pt \@dblfpsep=20pt \makeatother
\setlength\columnsep{20pt}\sloppy\raggedbottom
\begin{document}
"""


def report(
    location: Location,
    spacy_model: str | None = None,
    encoder: str | None = None,
    differences: Sequence[float] = (),
    judge: str | None = None,
) -> Path | epath.Path:
    """Write `report.html`, `report.tex`, `tables/` and `figures/` into a run or an ablation. Return the page's path.

    For each of `differences`, the report says how many seeds would detect it.
    """
    for difference in differences:
        require_difference(difference)
    study, folder = load_study(location, encoder, judge), locate(location) if in_bucket(location) else Path(location)
    if study.obstacle and any(path.name.startswith("scores.") for path in listing(folder / "tables")):
        raise UserError(f"the earlier report is kept as it is, since the run cannot be scored now: {study.obstacle}")
    tagger = Tagger(spacy_model, ["pos"]) if spacy_model else _usual_tagger(study, Path(location))
    sections = {title: list(filter(None, parts)) for title, parts in _sections(study, tagger, differences).items()}
    parts = [*(part for section in sections.values() for part in section), study.scored and side_by_side(study)]
    files = {_PAGE: _render(study, sections).encode(errors="replace")}
    drawn = [part for part in sections["Training"] if isinstance(part, Drawing)]
    in_paper = [f"{', '.join(_subtitle_parts(study))}.", *study.warnings, *sections.get("Results", []), *drawn]
    files["report.tex"] = _latex_document(study.title, in_paper).encode()
    for part in parts:
        if isinstance(part, Table):
            files |= part.as_files()
        elif isinstance(part, Drawing):
            files |= {f"figures/{part.name}.{suffix}": content for suffix, content in part.files.items()}
    renew_files(folder, files)  # This also removes the tables of an earlier split or suite.
    return folder / _PAGE


def _sections(study: Study, tagger: Tagger | None, differences: Sequence[float]) -> dict[str, list[Part | None]]:
    training: list[Part | None] = [
        curves.learning_curves(study) or "No training step has been logged yet.",
        curves.policy_gradient(study),
        curves.rl_reward(study),
        curves.rl_policy(study),
        curves.reward_parts(study),
    ]
    variants: list[Part | None] = [diagnostics.settings(study)] if len(study.variants) > 1 else []
    if not study.scored:
        return {"Training": training, "Settings": variants}
    references = System.from_headlines("references", [each[0] for each in study.texts.references], study.texts)
    measures = references.trials[None].measures
    measures["length"] = measures["reference_length"]  # That of all the references, as in the table of scores.
    return {
        "Results": [
            score_tables.best_run(study),
            score_tables.detectable(study),
            score_tables.scores(study),
            figures.heat_map(study),
            score_tables.differences(study),
            figures.differences(study),
            score_tables.validation(study),
            score_tables.power(study, differences),
            score_tables.published(study),
            score_tables.claims(study),
        ],
        "Examples": [],
        "Training": [*training, diagnostics.training(study), diagnostics.discriminator(study)],
        "Analyses": [
            diagnostics.headline_statistics(study, references),
            score_tables.differences(study, diagnostics.HEADLINE_MEASURES, "headline-differences"),
            figures.against_length(study, "rouge2", "Le's Figure 5"),
            figures.against_length(study, "repetition_ratio", "Le's Figure 4"),
            diagnostics.parts_of_speech(study, references, tagger) if tagger else _NO_TAGGER,
        ],
        "Settings": variants,
    }


def _usual_tagger(study: Study, folder: Path) -> Tagger | None:
    """A spaCy pipeline can run code, so the study's own is used only if it is an absolute path outside `folder`."""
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
        facts=_subtitle_parts(study),
        sections=sections,
        column_groups=_column_groups,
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


def _subtitle_parts(study: Study) -> list[str]:
    examples = [f"{len(study.texts):,} {SPLIT_NAMES[study.split]} examples"] if study.scored else []
    variants = [f"{len(study.variants)} variants"] if len(study.variants) > 1 else []
    seeds = ("seeds " if len(study.seeds) > 1 else "seed ") + ", ".join(map(str, study.seeds))
    return [study.corpus, *examples, *variants, seeds]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _column_groups(table: Table) -> list[dict[int, int]]:
    """Split a table that is too wide for a laptop. Each group maps its columns to their minimum widths."""
    widths = {column: _min_width(table, column) for column in range(1, len(table.header))}
    columns = list(widths)
    for size in sorted({math.ceil(len(columns) / count) for count in range(1, len(columns) + 1)}, reverse=True):
        groups = [columns[start : start + size] for start in range(0, len(columns), size)]
        if all(sum(map(widths.__getitem__, group)) <= _PAGE_WIDTH - _NAME_WIDTH for group in groups):
            break
    return [{column: widths[column] for column in group} for group in groups]


def _min_width(table: Table, column: int) -> int:
    """Numbers never wrap, but text does."""
    cells = [row[column] for row in table.rows]
    is_numeric = any(cell.numbers for cell in cells)
    text = max(_ems(cell.text) if is_numeric else _longest_word(cell.text) for cell in cells)
    detail = max(_ems(f"  {cell.detail}") if cell.detail else 0 for cell in cells)
    return _PADDING + math.ceil(max(_BOLD * text + _SMALL * detail, _HEADING * _longest_word(table.header[column])))


def _longest_word(text: str) -> float:
    return max((_ems(word[:_LONGEST_WORD]) for word in text.split()), default=0)


def _ems(text: str) -> float:
    return sum(0.35 if each in " .,[]()" else 0.84 if each in "+−±" else 0.64 for each in text)


def _latex_document(title: str, parts: Iterable[Table | Drawing | str]) -> str:
    """Each table and figure is a float that can be copied into a paper as it stands."""
    in_order = sorted(parts, key=lambda part: not isinstance(part, str))  # The text comes before the floats.
    blocks = [rf"{{\Large\raggedright {latex_prose(title)}\par}}", *map(_latex_block, in_order)]
    return _LATEX_PREAMBLE + "\n\n".join(blocks) + "\n\\end{document}\n"


def _latex_block(part: Table | Drawing | str) -> str:
    if isinstance(part, str):
        return rf"{{\raggedright {latex_prose(part)}\par}}"
    caption = rf"\caption{{{latex_prose(f'{part.title}. {part.caption if isinstance(part, Table) else part.note}')}}}"
    if isinstance(part, Table):
        is_wide = len(part.header) - len(part.not_in_latex) > _MAX_COLUMNS or len(part.rows) > _MAX_ROWS
        kind, lines = "table", [caption, rf"\input{{tables/{part.name}.tex}}"]
    else:
        is_wide, size = part.inches > _MAX_INCHES, r"width=\linewidth,height=0.8\textheight,keepaspectratio"
        kind, lines = "figure", [rf"\includegraphics[{size}]{{figures/{part.name}.pdf}}", caption]
    kind, placement = (f"{kind}*", "tp") if is_wide else (kind, "htp")
    return "\n".join([rf"\begin{{{kind}}}[{placement}]", r"\centering", *lines, rf"\end{{{kind}}}"])
