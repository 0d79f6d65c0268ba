"""Draw a sample, and write a sheet for each rater that does not give the systems away."""

import codecs
import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxsumm.data.formats.sheets import write_rows
from jaxsumm.errors import UserError
from jaxsumm.experiments.json_files import write_json
from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.output_folder import local_folder
from jaxsumm.experiments.ratings import CRITERIA, KEY, SHEETS
from jaxsumm.experiments.study import SPLIT_NAMES, Study, System
from jaxsumm.run.folder import Location
from jaxsumm.storage.publish import has_content, publish
from jaxsumm.storage.writing import write_whole
from jaxsumm.terminal import say

MAX_RATERS = 100
_LONGEST_CELL = 30_000  # Excel holds 32,767 characters.
_CONSONANTS = "bcdfghjkmnpqrtvwxz"
_GUIDE = """Rate every headline twice, from 0 (bad) to 5 (excellent).

relevance       Does it say what matters most in the source, and nothing that the source does not say?
grammaticality  Is it well formed, as a headline? Leave aside whether it is true.

The headlines for one source stand together, in a random order. Work alone, and leave the item column as it is.
If you sort the sheet, sort all of its columns together.
Save the sheet as CSV in UTF-8.
"""


def export_ratings(
    location: Location,
    out: Location,
    raters: int = 3,
    samples: int = 50,
    systems: Sequence[str] = (),
    seed: int = 0,
    encoder: str | None = None,
) -> Path:
    """Write `sheets/`, to hand out, and `key.json`, to keep, into `out`. Returns the folder of sheets."""
    check_counts(raters, samples)
    folder = new_folder(out)
    study = load_study(location, encoder)
    if study.obstacle:
        raise UserError(f"there are no headlines to rate: {study.obstacle}")
    rated, random = _rated_systems(study, systems), np.random.default_rng(seed)
    if samples > len(study.texts):
        limit = f"{len(study.texts):,}, the size of the {SPLIT_NAMES[study.split]} set"
        raise UserError(f"--samples must be from 2 to {limit}, not {samples:,}")
    for warning in study.warnings:  # Raters' time is dear, and a missing run cannot be added later.
        say(warning)
    examples = random.choice(len(study.texts), samples, replace=False).tolist()
    writers = [_writers(rated, example, turn) for turn, example in enumerate(examples)]
    # Items carry a code of this export, so that another's sheets are never read against this key.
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
                for headline in (headlines[place] for place in random.permutation(len(headlines))):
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


def _writers(systems: list[System], example: int, turn: int) -> dict[str, list[str]]:
    """Each distinct headline for an example, and the systems that wrote it. A variant's seeds take turns."""
    writers: dict[str, list[str]] = {}
    for system in systems:
        trials = list(system.trials.values())
        writers.setdefault(trials[turn % len(trials)].headlines[example], []).append(system.name)
    return writers


def _one_cell(text: str) -> str:
    return " ".join(text.split())[:_LONGEST_CELL] or "(empty)"
