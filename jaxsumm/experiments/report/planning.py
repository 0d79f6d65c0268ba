"""What to do after a study: which run to use, and how many seeds the next study needs."""

from collections.abc import Sequence

import numpy as np

from jaxsumm.experiments.power import MOST_SEEDS, Power
from jaxsumm.experiments.report.score_tables import digits_of, heading, marked_best, mean_and_deviation
from jaxsumm.experiments.study import VALIDATION_EXAMPLES, Study
from jaxsumm.experiments.tables import Cell, Table, number

_USUAL_DIFFERENCES = (50, 100, 200)  # In a score's last digit: half a point of ROUGE, one, and two.
_VALIDATED_BY = {
    "whole split": "On the whole validation split, as ablate --split valid scored it.",
    "sample": f"On up to {VALIDATION_EXAMPLES:,} validation examples, each run with its own decode.* settings.",
    "training": "As training measured it at each run's best checkpoint, by the validation.* settings.",
}


def best_run(study: Study, within: str = "") -> str | None:
    """A sentence or two. `within` is the ablation's folder, for a path that can be used as it stands."""
    runs = study.runs_by_validation
    if not study.validated_by and len(study.variants) > 1:
        return "These runs have no validation scores that can be compared. To rank them, run ablate with --split valid."
    if len(runs) < 2:
        return None
    best, measure = runs[0], study.deciding_measure
    folder = f"{within.rstrip('/')}/{best.folder}" if within else best.folder
    text = (
        f"The best run on validation is {best.variant}, seed {best.seed}, with {heading(measure)} "
        f"{number(best.score, digits_of(study, measure))}. Its folder is {folder}"
    )
    if ties := sum(run.score == best.score for run in runs[1:]):
        advice = "" if study.validated_by == "whole split" else "; ablate --split valid may tell them apart"
        text += f" (it ties with {ties} more{advice})"
    return text


def validation(study: Study) -> Table | None:
    runs, measure = study.runs_by_validation, study.deciding_measure
    if len(runs) < 2:
        return None
    digits, rows = digits_of(study, measure), []
    for system in study.variants:
        if own := [run for run in runs if run.variant == system.name]:
            mean, best = mean_and_deviation([run.score for run in own], digits), own[0]
            rows.append([Cell(system.name), mean, mean_and_deviation([best.score], digits), Cell(best.folder)])
    note = (
        f"{_VALIDATED_BY[str(study.validated_by)]} "
        "The best of many runs is partly luck: judge a variant by its mean over seeds. The highest is in bold."
    )
    header = ["System", heading(measure), "Best run", "Its folder"]
    rows = marked_best(rows, {1: 1, 2: 1})
    return Table("validation", f"{heading(measure)} on validation", note, header, rows, not_in_latex=["Its folder"])


def detectable(study: Study) -> str | None:
    """What the study as a whole can show, in a sentence."""
    rows, measure = _powers(study), study.deciding_measure
    if not rows:
        has_one_seed = len(study.variants) > 1 and len(study.seeds) == 1
        return "With one seed, no difference can be shown to hold. Use three or more." if has_one_seed else None
    pooled, digits = Power.pooled(list(rows.values())), digits_of(study, measure)
    sizes = sorted(row.smallest_difference() for row in rows.values())
    by_row = f" By row, that is from {number(sizes[0], digits)} to {number(sizes[-1], digits)}." * (len(rows) > 1)
    return (
        f"With {pooled.seeds} seeds and {pooled.examples:,} examples, this study can detect a difference of about "
        f"{number(pooled.smallest_difference(), digits)} in {heading(measure)}.{by_row}"
    )


def power(study: Study, differences: Sequence[float] = ()) -> Table | None:
    if not (powers := _powers(study)):
        return None
    measure = study.deciding_measure
    digits = digits_of(study, measure)
    sizes = sorted(set(map(abs, differences))) or [size / 10**digits for size in _USUAL_DIFFERENCES]
    pooled = [("All rows, pooled", Power.pooled(list(powers.values())))] if len(powers) > 1 else []
    rows = [
        [
            Cell(name),
            *(mean_and_deviation([each.smallest_difference(seeds)], digits) for seeds in (None, MOST_SEEDS)),
            *(_seeds(each.seeds_needed(size)) for size in sizes),
        ]
        for name, each in [*pooled, *powers.items()]
    ]
    note = (
        f"The smallest true difference from {study.reference} in {heading(measure)} that would hold in four of five "
        "studies like this one, and the seeds that a given difference needs. Where no number of seeds will do, "
        "only more examples help. The spread between seeds is itself estimated from few, so these are rough."
    )
    header = ["System", "Smallest difference", f"With {MOST_SEEDS:,} seeds", *(f"Seeds for {size:g}" for size in sizes)]
    return Table("power", "What this study can detect", note, header, rows)


def _powers(study: Study) -> dict[str, Power]:
    found = {system.name: study.power(system.name, study.deciding_measure) for system in study.variants}
    return {name: each for name, each in found.items() if each}


def _seeds(count: int | None) -> Cell:
    return Cell(f"{count:,}", numbers={"": count}) if count else Cell(f"over {MOST_SEEDS:,}", numbers={"": np.inf})
