"""Blind human rating, as in Le's Table 4: export a sheet for each rater, then import the filled sheets as a table."""

import codecs
import hashlib
import io
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsumm.data.formats.files import plain_name
from jaxsumm.data.formats.layout import listing
from jaxsumm.data.formats.sheets import WORKBOOK_SUFFIXES, read_rows, write_rows
from jaxsumm.errors import UserError
from jaxsumm.experiments.files import local_folder, reading_json, renew_files, write_json
from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.statistics import t_interval
from jaxsumm.experiments.study import SPLIT_NAMES, Study, System
from jaxsumm.experiments.tables import Cell, Table, number
from jaxsumm.run.folder import Location
from jaxsumm.storage.filesystem import write_whole
from jaxsumm.storage.lock import has_content, publish
from jaxsumm.terminal import say

CRITERIA = ("relevance", "grammaticality")
KEY, SHEETS = "key.json", "sheets"
MAX_RATERS = 100
_MAX_CELL_LENGTH = 30_000  # Excel holds 32,767 characters.
_CONSONANTS = "bcdfghjkmnpqrtvwxz"
_GUIDE = """Rate every headline twice, from 0 (bad) to 5 (excellent).

relevance       Does it say what matters most in the source, and nothing that the source does not say?
grammaticality  Is it well formed, as a headline? Leave aside whether it is true.

The headlines for one source stand together, in a random order. Work alone, and leave the item column as it is.
If you sort the sheet, sort all of its columns together.
Save the sheet as CSV in UTF-8.
"""
_MAX_RATING = 5
_UNREADABLE = (".xls", ".ods", ".numbers")
_MAX_PROBLEMS = 20
_ASCII_WORD = re.compile("[a-z0-9]+")

Items = dict[str, dict[str, Any]]
Rows = list[tuple[int, dict[str, str]]]


def export_ratings(
    location: Location,
    out: Location,
    raters: int = 3,
    samples: int = 50,
    systems: Sequence[str] = (),
    seed: int = 0,
    encoder: str | None = None,
    judge: str | None = None,
) -> Path:
    """Write `sheets/`, to hand out, and `key.json`, to keep, into `out`. Returns the folder of sheets."""
    check_counts(raters, samples)
    folder = new_folder(out)
    study = load_study(location, encoder, judge)
    if study.obstacle:
        raise UserError(f"there are no headlines to rate: {study.obstacle}")
    rated, random = _rated_systems(study, systems), np.random.default_rng(seed)
    if samples > len(study.texts):
        limit = f"{len(study.texts):,}, the size of the {SPLIT_NAMES[study.split]} set"
        raise UserError(f"--samples must be from 2 to {limit}, not {samples:,}")
    for warning in study.warnings:  # A missing run cannot be added once the sheets are rated.
        say(warning)
    examples = random.choice(len(study.texts), samples, replace=False).tolist()
    writers = [_systems_by_headline(rated, example, sample) for sample, example in enumerate(examples)]
    # Each item starts with a code for this export, so the sheets of another export are refused.
    digest = hashlib.sha256(json.dumps([seed, examples, writers]).encode()).digest()
    code = "".join(_CONSONANTS[byte % len(_CONSONANTS)] for byte in digest[:4])

    with publish(folder) as draft:
        if draft is None:
            raise UserError(f"{folder} is not empty, and may hold ratings; choose a new folder for --out")
        items = {}
        for rater in range(1, raters + 1):
            rows = [["item", "source", "headline", *CRITERIA]]
            for sample in random.permutation(samples).tolist():
                source, headlines = study.texts.sources[examples[sample]], list(writers[sample])
                for headline in (headlines[index] for index in random.permutation(len(headlines))):
                    item = f"{code}-{rater}-{len(rows):04d}"
                    about = {"rater": rater, "sample": sample, "systems": writers[sample][headline]}
                    items[item] = about | {"headline": _one_cell(headline)}
                    rows.append([item, _one_cell(source), _one_cell(headline), "", ""])
            sheet = io.BytesIO()
            write_rows(rows, sheet)
            write_whole(draft / SHEETS / f"rater-{rater}.csv", codecs.BOM_UTF8 + sheet.getvalue())
        write_whole(draft / SHEETS / "guide.md", _GUIDE)
        names = [system.name for system in rated]
        reference = study.reference if study.reference in names else names[0]
        key = {"systems": names, "reference": reference, "split": study.split, "examples": examples, "items": items}
        sources = [_one_cell(study.texts.sources[example]) for example in examples]
        write_json(draft / KEY, key | {"sources": sources}, indent=1)
    return folder / SHEETS


def check_counts(raters: int, samples: int) -> None:
    if not 1 <= raters <= MAX_RATERS:
        raise UserError(f"--raters must be from 1 to {MAX_RATERS}, not {raters}")
    if samples < 2:
        raise UserError(f"--samples must be from 2 to the number of scored examples, not {samples:,}")


def new_folder(out: Location) -> Path:
    if has_content(folder := local_folder(out)):
        raise UserError(f"{folder} is not empty, and may hold ratings; choose a new folder for --out")
    return folder


def _rated_systems(study: Study, names: Sequence[str]) -> list[System]:
    known = [system.name for system in study.scored]
    for name in names:
        if name not in known:
            raise UserError(f"--system: there are no headlines of {name}, only of: {', '.join(known)}")
    rated = [study[name] for name in dict.fromkeys(names)] or [each for each in study.variants if each.trials]
    if not rated:
        raise UserError("there are no headlines to rate yet")
    return rated


def _systems_by_headline(systems: list[System], example: int, sample: int) -> dict[str, list[str]]:
    """Each distinct headline for an example, and the systems that wrote it. Samples cycle through a variant's seeds."""
    writers: dict[str, list[str]] = {}
    for system in systems:
        trials = list(system.trials.values())
        writers.setdefault(trials[sample % len(trials)].headlines[example], []).append(system.name)
    return writers


def _one_cell(text: str) -> str:
    return " ".join(text.split())[:_MAX_CELL_LENGTH] or "(empty)"


def import_ratings(location: Location, sheets: Sequence[Location] = (), encoding: str = "utf-8") -> Table:
    """Read `sheets`, or else those in the export's own folder, and write `tables/ratings.*` there."""
    folder = exported_folder(location)
    with reading_json(folder / KEY) as key:
        items: Items = {
            item: {"rater": int(about["rater"]), "sample": int(about["sample"]), "systems": list(about["systems"])}
            for item, about in key["items"].items()
        }
        shown = {
            item: {"source": str(key["sources"][about["sample"]]), "headline": str(about["headline"])}
            for item, about in key["items"].items()
            if "sources" in key  # A key of version 0.1 has no texts.
        }
        systems, reference, samples = list(key["systems"]), key["systems"].index(key["reference"]), len(key["examples"])
    rated = _read_sheets(
        [Path(sheet) for sheet in sheets] or _sheets_in(folder / SHEETS, encoding), items, shown, encoding
    )
    raters = sorted({items[item]["rater"] for item in rated})
    if absent := {about["rater"] for about in items.values()} - set(raters):
        say(f"There is no sheet of rater {', '.join(map(str, sorted(absent)))}; continuing with the others")

    ratings = np.zeros((len(CRITERIA), len(raters), len(systems), samples))
    distinct = np.zeros((len(systems), samples), bool)  # A headline that several systems wrote was rated once.
    for item, values in rated.items():
        about = items[item]
        writers = [systems.index(name) for name in about["systems"]]
        ratings[:, raters.index(about["rater"]), writers, about["sample"]] = np.array(values)[:, None]
        distinct[writers[0], about["sample"]] = True
    table = _table(ratings.mean(1), systems, reference, len(raters), [agreement(each[:, distinct]) for each in ratings])
    renew_files(folder, table.as_files())
    return table


def agreement(ratings: Float[np.ndarray, "raters items"]) -> float | None:
    """Krippendorff's alpha on an interval scale: 1 is full agreement, 0 chance. None for one rater or one value."""
    if len(ratings) < 2 or not np.ptp(ratings):
        return None
    return float(1 - ratings.var(0, ddof=1).mean() / ratings.var(ddof=1))


def _sheets_in(folder: Path, encoding: str) -> list[Path]:
    files = {Path(file): plain_name(file) for file in listing(str(folder))[0]}
    sheets = [path for path, name in files.items() if name.suffix in (".csv", ".tsv", ".txt")]
    saved = {files[path].stem for path in sheets if not _is_unrated(_rows(path, encoding))}
    workbooks = (*WORKBOOK_SUFFIXES, *_UNREADABLE)
    sheets += [path for path, name in files.items() if name.suffix in workbooks and name.stem not in saved]
    if not sheets:
        raise UserError(f"{folder} has no CSV or TSV sheets")
    return sheets


def _read_sheets(paths: list[Path], items: Items, shown: Items, encoding: str) -> dict[str, list[float]]:
    """Each item's ratings. All problems are reported at once, since fixing them means asking the raters."""
    rated: dict[str, list[float]] = {}
    first_seen: dict[str, str] = {}
    sheet_of: dict[int, Path] = {}
    problems = []
    sheets = {path: _rows(path, encoding) for path in paths}
    exported = {text for texts in shown.values() for text in texts.values()}
    for path, rows in sorted(sheets.items(), key=lambda sheet: _is_unrated(sheet[1])):
        if _is_unrated(rows):
            # "Save as" leaves the blank sheet beside the filled one.
            if not rows or any(cells["item"].lower() not in rated for _, cells in rows):
                problems.append(f"{path} has no ratings: save the filled sheet over it as CSV, or take it out")
            continue
        for row, cells in rows:
            where, item = f"{path}, row {row}", cells["item"].lower()
            if item not in items:
                problems.append(f"{where}: {cells['item'][:40]!r} is not an item of this export")
            elif item in first_seen:
                problems.append(f"{where}: item {item} was already in {first_seen[item]}")
            else:
                first_seen[item], sheet_of[items[item]["rater"]] = where, path
                problems += [
                    f"{where}: the {name} is not that of item {item}. Were the other columns sorted without `item`?"
                    for name, text in shown.get(item, {}).items()
                    if name in cells and _is_another_text(cells[name], text, exported)
                ][:1]
                rated[item] = [_rating(cells[criterion]) for criterion in CRITERIA]
                problems += [
                    f"{where}: {name} is {repr(cells[name][:40]) if cells[name] else 'blank'}, "
                    f"not from 0 to {_MAX_RATING}"
                    for name, rating in zip(CRITERIA, rated[item], strict=True)
                    if not 0 <= rating <= _MAX_RATING
                ]
    problems += [
        f"{sheet_of[about['rater']]}: the row of item {item} is missing"
        for item, about in items.items()
        if about["rater"] in sheet_of and item not in rated
    ]
    if problems:
        more = [f"and {len(problems) - _MAX_PROBLEMS:,} more"] if len(problems) > _MAX_PROBLEMS else []
        raise UserError("\n".join([*problems[:_MAX_PROBLEMS], *more]))
    return rated


def _rows(path: Path, encoding: str) -> Rows:
    if path.suffix.lower() in _UNREADABLE:
        raise UserError(f"{path} is a workbook that cannot be read; save it as CSV or .xlsx under the same name")
    try:
        rows = list(read_rows(str(path), ("item", *CRITERIA), encoding))
    except UserError as error:
        if isinstance(error.__context__, UnicodeError):
            raise UserError(f"{error} If the sheets' encodings differ, save them all as CSV in UTF-8.") from None
        raise
    for name in "source", "headline":
        with suppress(UserError):  # A rater may have deleted the column.
            texts = dict(read_rows(str(path), ("item", name), encoding))
            rows = [(row, texts.get(row, {}) | cells) for row, cells in rows]
    return rows


def _is_another_text(cell: str, own: str, exported: set[str]) -> bool:
    """Saving a sheet may drop the quote that escapes a formula, and may garble non-ASCII characters."""
    versions = {cell, cell.removeprefix("'")}
    if own in versions:
        return False
    return bool(versions & exported) or _ASCII_WORD.findall(cell.lower()) != _ASCII_WORD.findall(own.lower())


def _is_unrated(rows: Rows) -> bool:
    return not any(cells[criterion] for _, cells in rows for criterion in CRITERIA)


def _rating(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _table(
    means: Float[np.ndarray, "criteria systems samples"],
    systems: list[str],
    reference: int,
    raters: int,
    alphas: list[float | None],
) -> Table:
    def cell(values: Float[np.ndarray, " samples"], is_difference: bool) -> Cell:
        interval = t_interval(values)
        text, numbers = number(interval.mean, signed=is_difference), {"": interval.mean, "margin": interval.margin}
        return Cell(text, f"± {number(interval.margin)}", is_difference and interval.excludes_zero, numbers)

    header = ["System", *map(str.capitalize, CRITERIA)]
    rows = [[Cell(name), *(cell(each[index], False) for each in means)] for index, name in enumerate(systems)]
    note = (
        f"Mean ratings from 0 to {_MAX_RATING}, with 95% t intervals over samples. "
        f"Raters: {raters}. Samples: {means.shape[-1]}."
    )
    if len(systems) > 1:
        header += [f"{name.capitalize()} difference" for name in CRITERIA]
        for index, row in enumerate(rows):
            row += [Cell("–") if index == reference else cell(each[index] - each[reference], True) for each in means]
        note += f" Differences are from {systems[reference]}, and are marked if their interval excludes 0."
    agreed = [Cell("–") if alpha is None else Cell(number(alpha), numbers={"": alpha}) for alpha in alphas]
    rows.append([Cell("Agreement (Krippendorff's alpha)"), *agreed, *[Cell()] * (len(header) - 1 - len(agreed))])
    return Table("ratings", "Human ratings", note, header, rows)


def exported_folder(location: Location) -> Path:
    folder = local_folder(location)
    if not (folder / KEY).is_file():
        raise UserError(f"{folder} has no {KEY}; name the folder that `ratings export --out` wrote")
    return folder
