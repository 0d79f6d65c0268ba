"""The tables of results: scores, differences, the papers' claims, the best run, and what a study can detect."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jaxsumm.experiments.published import EARLY_ROUGE_2, LOWER_IS_BETTER, XU, findings, published_for
from jaxsumm.experiments.statistics import MAX_SEEDS, Power
from jaxsumm.experiments.study import SPLIT_NAMES, VALIDATION_EXAMPLES, Difference, Study, System
from jaxsumm.experiments.tables import BEST_IN_BOLD, JUDGE_FOOTNOTE, JUDGE_MARK, Cell, Table, digits_for, number
from jaxsumm.scores import LENGTH_NAMES

_HEADINGS = {
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "rougeLsum": "ROUGE-Lsum",
    "chrf": "chrF",
    "entailment": "Entailment",
    "grounded": "Grounded %",
    "repetition_rate": "Repetition rate %",
    "repetition_ratio": "Repetition ratio",
    "rouge_rp": "ROUGE-RP",
    EARLY_ROUGE_2: "Early ROUGE-2",
    "length": "Length",
    "reference_length": "Reference length",
    "copied": "Copied %",
    "function_word_endings": "Function-word endings %",
}
_MAIN_MEASURES = ("rouge1", "rouge2", "rougeL", "repetition_rate")
_DIGITS = {"repetition_ratio": 3}
NO_VALUE = Cell("–")
_USUAL_DIFFERENCES = (50, 100, 200)  # In a score's last digit: half a point of ROUGE, one, and two.
_VALIDATED_BY = {
    "whole split": "On the whole validation split, as ablate --split valid scored it.",
    "sample": f"On up to {VALIDATION_EXAMPLES:,} validation examples, each run with its own decode.* settings.",
    "training": "As training measured it at each run's best checkpoint, by the validation.* settings.",
}


def heading(measure: str) -> str:
    return _HEADINGS.get(measure, measure)


def main_measures(study: Study) -> list[str]:
    return [*_MAIN_MEASURES, "length", *study.metrics]


def scores(study: Study) -> Table:
    reference_length = mean_and_deviation([study.texts.reference_length], 2)
    rows = [
        [
            Cell(each.name),
            _seeds(study, each),
            *(measure_cell(study, each, name) for name in (*_MAIN_MEASURES, "length")),
            reference_length,
            *(measure_cell(study, each, name) for name in study.metrics),
            _trained_on(each),
        ]
        for each in study.systems
    ]
    measures = [*_MAIN_MEASURES, *LENGTH_NAMES, *study.metrics]
    signs = {
        column: -1 if name in LOWER_IS_BETTER else 1
        for column, name in enumerate(measures, 2)
        if name not in LENGTH_NAMES  # Neither longer nor shorter is better.
    }
    # LaTeX omits “Seeds” if every run finished, and “Trained on” if nothing leaked.
    all_finished = all(len(each.trials) == len(study.seeds) and not each.failures for each in study.variants)
    is_unseen = all(each.trained_on == 0 for each in study.variants)
    seen = "“Trained on” counts the examples whose source the run saw in training."
    note = (
        f"ROUGE is F1 with stemming, on {len(study.texts):,} {SPLIT_NAMES[study.split]} examples. "
        f"The repetition rate is the share of repeated words. "
        f"Length is in words, and the references have {reference_length.text}. "
        f"{'No run was trained on the source of any example.' if is_unseen else seen}{BEST_IN_BOLD}"
        f"{spread_note(study)}{_identical_outputs_note(study)}{_judge_note(study, measures)}"
    )
    header = ["System", "Seeds", *map(heading, measures), "Trained on"]
    not_in_latex = [heading("reference_length")] + ["Seeds"] * all_finished + ["Trained on"] * is_unseen
    return Table("scores", "Scores", note, header, marked_best(rows, signs), not_in_latex)


def differences(study: Study, measures: Sequence[str] = (), name: str = "differences") -> Table | None:
    measures = measures or main_measures(study)
    others = [system.name for system in study.scored if system.name != study.reference]
    found = {other: [study.difference(other, measure) for measure in measures] for other in others}
    if not any(row[0] for row in found.values()):
        return None
    rows = [
        [Cell(other), *map(partial(_difference_cell, study, study[other]), measures, row)]
        for other, row in found.items()
    ]
    note = "Paired 95% intervals over examples and seeds. Bold or * means significant: the interval excludes 0."
    if any(row[0] and row[0].seeds == 1 for row in found.values()):
        note += " † With one seed, the interval omits the variation between runs, so it is never significant."
    note += _judge_note(study, measures)
    if study[str(study.reference)].uses_judge and any(map(study.is_judged, measures)):
        note += f" That applies to {study.reference}, and so to every difference from it."
    header = ["System", *map(heading, measures)]
    return Table(name, f"Difference from {study.reference}", note, header, rows)


def published(study: Study) -> Table | None:
    rows, papers = [], set()
    for system in study.scored:
        if row := system.config and published_for(system.config):
            cells = [Cell(system.name), Cell(row.model), Cell(row.corpus)]
            for name in _MAIN_MEASURES:
                ours, theirs = float(system.values(name).mean()), row.scores.get(name)
                if theirs is None:
                    cells.append(Cell(number(ours), numbers={"": ours}))
                else:
                    cells.append(Cell(number(ours), f"({number(theirs)})", numbers={"": ours, "published": theirs}))
            rows.append(cells)
            papers.add(row.paper)
    note = (
        f'Our scores are on "{study.corpus}". Those in brackets are from one seed, in {"; ".join(sorted(papers))}. '
        "On another corpus or at another size, compare the differences between rows and not the scores."
    )
    if XU in papers:
        note += " Xu and Fung's ROUGE-L weights precision and recall differently from our F1."
    header = ["System", "In the paper", "The paper's corpus", *(heading(name) for name in _MAIN_MEASURES)]
    return Table("published", "Our scores beside the published ones", note, header, rows) if rows else None


def claims(study: Study) -> Table | None:
    rows = [
        [
            Cell(each.claim.text),
            Cell(f"{each.system} − {each.against}"),
            Cell(heading(each.claim.measure)),
            Cell(number(each.published, signed=True), numbers={"": each.published}) if each.published else NO_VALUE,
            _difference(each.ours, digits_of(study, each.claim.measure)),
            Cell(each.verdict),
        ]
        for each in findings(study)
    ]
    note = (
        f'On "{study.corpus}", which may differ from the papers\' corpora and sizes. A claim held if the whole 95% '
        "interval agrees with it, and failed if none of it does. "
        "“Below the paper's” means that the interval rules out the published gain."
    )
    if any(row[2].text == heading(EARLY_ROUGE_2) for row in rows):
        note += " Early ROUGE-2 is the mean over the first third of the validations. Its interval is over seeds only."
    header = ["Claim", "Rows", "Measure", "Published", "Ours", "Verdict"]
    return Table("claims", "The papers' claims", note, header, rows) if rows else None


def mean_and_deviation(values: Sequence[float], digits: int) -> Cell:
    if not len(values):
        return NO_VALUE
    mean = float(np.mean(values))
    if len(values) == 1:
        return Cell(number(mean, digits), numbers={"": mean})
    deviation = float(np.std(values, ddof=1))
    return Cell(number(mean, digits), f"± {number(deviation, digits)}", numbers={"": mean, "sd": deviation})


def marked_best(rows: list[list[Cell]], signs: Mapping[int, int]) -> list[list[Cell]]:
    """Mark the highest cell of each column in `signs`, or the lowest if its sign is -1. Ties share the mark."""
    best = {}
    for column, sign in signs.items():
        cells = sorted((row[column] for row in rows if row[column].numbers), key=lambda cell: sign * cell.numbers[""])
        if cells and cells[0].text != cells[-1].text:
            best[column] = cells[-1].text
    return [[replace(cell, best=cell.text == best.get(column)) for column, cell in enumerate(row)] for row in rows]


def measure_cell(study: Study, system: System, name: str) -> Cell:
    cell = mean_and_deviation(system.means(name), digits_of(study, name))
    if study.is_judged(name) and cell.numbers:
        return _judged(cell, system.uses_judge, unscored=system.unscored(name))
    return cell


def _difference_cell(study: Study, system: System, name: str, difference: Difference | None) -> Cell:
    cell = _difference(difference, digits_of(study, name))
    if study.is_judged(name) and difference:
        return _judged(cell, system.uses_judge or study[str(study.reference)].uses_judge, unscored=difference.unscored)
    return cell


def _judged(cell: Cell, uses_judge: bool, **counts: int) -> Cell:
    """A figure from the judge, marked if the judge had a hand in the headlines that it scored."""
    mark, numbers = JUDGE_MARK * uses_judge, {**cell.numbers, **counts, "uses_judge": uses_judge}
    short_detail = cell.short_detail and cell.short_detail + mark
    return replace(cell, detail=cell.detail + mark, short_detail=short_detail, numbers=numbers)


def _judge_note(study: Study, measures: Sequence[str]) -> str:
    if not any(map(study.is_judged, measures)):
        return ""
    systems = [system for system in study.systems if system.has("entailment")]
    note = f" Entailment is the probability in percent, according to {study.judge}, that a source implies its headline."
    counts = {system.unscored("entailment") for system in systems}
    if any(counts):
        note += (
            f" It leaves out {'up to ' * (len(counts) > 1)}{max(counts):,} of the {len(study.texts):,} examples, "
            "which the judge cannot read whole."
        )
    return note + f" {JUDGE_FOOTNOTE}" * any(system.uses_judge for system in systems)


def flattered_note(study: Study, measures: Sequence[str]) -> str:
    """For a figure, which has no cells to mark."""
    names = ", ".join(system.name for system in study.scored if system.uses_judge)
    if names and any(map(study.is_judged, measures)):
        return f" The judge chose or trained the headlines of {names}, so entailment flatters them."
    return ""


def digits_of(study: Study, measure: str) -> int:
    if measure not in study.metrics:
        return _DIGITS.get(measure, 2)
    return digits_for(max((abs(mean) for system in study.scored for mean in system.means(measure)), default=0))


def _trained_on(system: System) -> Cell:
    if not (system.config and system.trials):
        return NO_VALUE
    count = system.trained_on
    return Cell("unknown") if count is None else Cell(f"{count:,}", numbers={"": count})


def _seeds(study: Study, system: System) -> Cell:
    if not system.config:
        return NO_VALUE
    done, failed = len(system.trials), len(system.failures)
    text = f"{done}" if done == len(study.seeds) else f"{done} of {len(study.seeds)}"
    return Cell(text + f", {failed} failed" * bool(failed), numbers={"": done, "failed": failed})


def _difference(difference: Difference | None, digits: int) -> Cell:
    if difference is None:
        return NO_VALUE
    interval = difference.interval
    text, numbers = number(interval.mean, digits, signed=True), {"": interval.mean}
    if math.isinf(interval.margin):
        return Cell(text, numbers=numbers)
    bounds = ", ".join(number(bound, digits, signed=True) for bound in (interval.low, interval.high))
    numbers |= {"low": interval.low, "high": interval.high, "seeds": difference.seeds, "holds": difference.holds}
    mark = "†" * (difference.seeds == 1)
    return Cell(text, f"[{bounds}]{mark}", difference.holds, numbers, f"± {number(interval.margin, digits)}{mark}")


def spread_note(study: Study) -> str:
    counts = {len(system.trials) for system in study.variants}
    seeds = f"{len(study.seeds)} seeds" if counts == {len(study.seeds)} else "seeds"
    return f" Mean ± standard deviation over {seeds}." * any(count > 1 for count in counts)


def _identical_outputs_note(study: Study) -> str:
    """Name variants with identical outputs, whose settings may never have taken effect, like a cap on alpha."""
    writers: dict[object, list[str]] = {}
    for system in study.variants:
        if system.trials:
            headlines = tuple((seed, *trial.headlines) for seed, trial in system.trials.items())
            writers.setdefault(headlines, []).append(system.name)
    return "".join(
        f" {' and '.join(names)} wrote the same headlines, so the settings that differ may have had no effect."
        for names in writers.values()
        if len(names) > 1
    )


def best_run(study: Study, within: str = "") -> str | None:
    """Name the best run on validation. `within` is the ablation's folder, which the run's path then starts with."""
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
        advice = "" if study.validated_by == "whole split" else "; ablate --split valid may break the tie"
        text += f" (it ties with {ties} more{advice})"
    return text


def validation(study: Study) -> Table | None:
    runs, measure = study.runs_by_validation, study.deciding_measure
    if len(runs) < 2:
        return None
    digits, rows = digits_of(study, measure), []
    for system in study.variants:
        if own := [run for run in runs if run.variant == system.name]:
            cells = [mean_and_deviation([run.score for run in some], digits) for some in (own, own[:1])]
            if study.is_judged(measure):
                cells = [_judged(cell, system.uses_judge) for cell in cells]
            rows.append([Cell(system.name), *cells, Cell(own[0].folder)])
    note = (
        f"{_VALIDATED_BY[str(study.validated_by)]} "
        "The best of many runs is partly luck: compare variants by their mean over seeds. The highest is in bold."
        f"{f' {JUDGE_FOOTNOTE}' * study.is_judged(measure)}"
    )
    header = ["System", heading(measure), "Best run", "Its folder"]
    rows = marked_best(rows, {1: 1, 2: 1})
    return Table("validation", f"{heading(measure)} on validation", note, header, rows, not_in_latex=["Its folder"])


def detectable(study: Study) -> str | None:
    """Say how small a difference the study as a whole can detect."""
    rows, measure = _powers(study), study.deciding_measure
    if not rows:
        has_one_seed = len(study.variants) > 1 and len(study.seeds) == 1
        return "With one seed, no difference is significant. Use three or more." if has_one_seed else None
    pooled, digits = Power.pooled(list(rows.values())), digits_of(study, measure)
    sizes = sorted(row.smallest_difference() for row in rows.values())
    by_row = f" By variant, that ranges from {number(sizes[0], digits)} to {number(sizes[-1], digits)}." * (
        len(rows) > 1
    )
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
            *(mean_and_deviation([each.smallest_difference(seeds)], digits) for seeds in (None, MAX_SEEDS)),
            *(_seed_count(each.seeds_needed(size)) for size in sizes),
        ]
        for name, each in [*pooled, *powers.items()]
    ]
    note = (
        f"The smallest true difference from {study.reference} in {heading(measure)} that a study like this one detects "
        "with 80% power, and the seeds that a given difference needs. Where no number of seeds is enough, only more "
        "examples help. The variance between seeds is estimated from few seeds, so these figures are rough."
    )
    header = ["System", "Smallest difference", f"With {MAX_SEEDS:,} seeds", *(f"Seeds for {size:g}" for size in sizes)]
    return Table("power", "What this study can detect", note, header, rows)


def _powers(study: Study) -> dict[str, Power]:
    found = {system.name: study.power(system.name, study.deciding_measure) for system in study.variants}
    return {name: each for name, each in found.items() if each}


def _seed_count(count: int | None) -> Cell:
    return Cell(f"{count:,}", numbers={"": count}) if count else Cell(f"over {MAX_SEEDS:,}", numbers={"": np.inf})
