"""Read the raters' sheets against the key, and sum them up."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsumm.data.formats.folders import listing
from jaxsumm.data.formats.opening import plain_name
from jaxsumm.data.formats.sheets import WORKBOOK_SUFFIXES, read_rows
from jaxsumm.errors import UserError
from jaxsumm.experiments.intervals import t_interval
from jaxsumm.experiments.json_files import reading_json
from jaxsumm.experiments.output_folder import local_folder, renew_files
from jaxsumm.experiments.ratings import CRITERIA, KEY, SHEETS
from jaxsumm.experiments.tables import Cell, Table, number
from jaxsumm.run.folder import Location
from jaxsumm.terminal import say

_BEST = 5
_UNREADABLE = (".xls", ".ods", ".numbers")
_MOST_PROBLEMS = 20
_ASCII_WORD = re.compile("[a-z0-9]+")

Items = dict[str, dict[str, Any]]
Rows = list[tuple[int, dict[str, str]]]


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
        say(f"There is no sheet of rater {', '.join(map(str, sorted(absent)))}; going on with the others")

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
    """Each item's ratings. All that is wrong is named at once, since mending it means asking the raters."""
    rated: dict[str, list[float]] = {}
    places: dict[str, str] = {}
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
            place, item = f"{path}, row {row}", cells["item"].lower()
            if item not in items:
                problems.append(f"{place}: {cells['item'][:40]!r} is not an item of this export")
            elif item in places:
                problems.append(f"{place}: item {item} was already in {places[item]}")
            else:
                places[item], sheet_of[items[item]["rater"]] = place, path
                problems += [
                    f"{place}: the {name} is not that of item {item}. Were the other columns sorted without `item`?"
                    for name, text in shown.get(item, {}).items()
                    if name in cells and _is_another_text(cells[name], text, exported)
                ][:1]
                rated[item] = [_rating(cells[criterion]) for criterion in CRITERIA]
                problems += [
                    f"{place}: {name} is {repr(cells[name][:40]) if cells[name] else 'blank'}, not from 0 to {_BEST}"
                    for name, rating in zip(CRITERIA, rated[item], strict=True)
                    if not 0 <= rating <= _BEST
                ]
    problems += [
        f"{sheet_of[about['rater']]}: the row of item {item} is missing"
        for item, about in items.items()
        if about["rater"] in sheet_of and item not in rated
    ]
    if problems:
        more = [f"and {len(problems) - _MOST_PROBLEMS:,} more"] if len(problems) > _MOST_PROBLEMS else []
        raise UserError("\n".join([*problems[:_MOST_PROBLEMS], *more]))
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
    """Saving may drop our guard against formulas, and garble what is not ASCII."""
    spellings = {cell, cell.removeprefix("'")}
    if own in spellings:
        return False
    return bool(spellings & exported) or _ASCII_WORD.findall(cell.lower()) != _ASCII_WORD.findall(own.lower())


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
    rows = [[Cell(name), *(cell(each[place], False) for each in means)] for place, name in enumerate(systems)]
    note = f"From 0 to {_BEST}. Raters: {raters}. Samples: {means.shape[-1]}. With 95% t intervals over samples."
    if len(systems) > 1:
        header += [f"{name.capitalize()} difference" for name in CRITERIA]
        for place, row in enumerate(rows):
            row += [Cell("–") if place == reference else cell(each[place] - each[reference], True) for each in means]
        note += f" Differences are from {systems[reference]}, and marked where the interval leaves out 0."
    agreed = [Cell("–") if alpha is None else Cell(number(alpha), numbers={"": alpha}) for alpha in alphas]
    rows.append([Cell("Agreement (Krippendorff's alpha)"), *agreed, *[Cell()] * (len(header) - 1 - len(agreed))])
    return Table("ratings", "Human ratings", note, header, rows)


def exported_folder(location: Location) -> Path:
    folder = local_folder(location)
    if not (folder / KEY).is_file():
        raise UserError(f"{folder} has no {KEY}; name the folder that `ratings export --out` wrote")
    return folder
