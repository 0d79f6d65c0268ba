"""The tables of scores, and of differences from the reference."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxsumm.config import flatten, to_dict
from jaxsumm.experiments.claims import EARLY_ROUGE_2, LOWER_IS_BETTER, findings
from jaxsumm.experiments.published import XU, published_for
from jaxsumm.experiments.study import SPLIT_NAMES, Difference, Study, System
from jaxsumm.experiments.tables import BEST_IN_BOLD, Cell, Table, digits_for, number

_HEADINGS = {
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "rougeLsum": "ROUGE-Lsum",
    "chrf": "chrF",
    "repetition_rate": "Repetition rate %",
    "repetition_ratio": "Repetition ratio",
    "rouge_rp": "ROUGE-RP",
    EARLY_ROUGE_2: "Early ROUGE-2",
    "length": "Length",
    "copied": "Copied %",
    "function_word_endings": "Function-word endings %",
}
MAIN = ("rouge1", "rouge2", "rougeL", "repetition_rate")
SYMPTOMS = ("length", "copied", "function_word_endings", "repetition_ratio", "rouge_rp")
_DIGITS = {"repetition_ratio": 3}
_NOTHING = Cell("–")


def heading(measure: str) -> str:
    return _HEADINGS.get(measure, measure)


def main_measures(study: Study) -> list[str]:
    return [*MAIN, *study.metrics]


def scores(study: Study) -> Table:
    measures = main_measures(study)
    rows = [
        [Cell(each.name), _seeds(study, each), *(_measured(study, each, name) for name in measures), _trained_on(each)]
        for each in study.systems
    ]
    signs = {column: -1 if name in LOWER_IS_BETTER else 1 for column, name in enumerate(measures, 2)}
    # A paper needs these two columns only where they have something to tell.
    is_whole = all(len(each.trials) == len(study.seeds) and not each.failures for each in study.variants)
    is_unseen = all(each.trained_on == 0 for each in study.variants)
    seen = "“Trained on” counts the examples whose source the run was trained on."
    note = (
        f"ROUGE is F1 with stemming, on {len(study.texts):,} {SPLIT_NAMES[study.split]} examples. "
        f"The repetition rate is the share of repeated words. "
        f"{'No run was trained on the source of any example.' if is_unseen else seen}{BEST_IN_BOLD}"
        f"{_spread_note(study)}{_twins_note(study)}"
    )
    header = ["System", "Seeds", *map(heading, measures), "Trained on"]
    spare = ["Seeds"] * is_whole + ["Trained on"] * is_unseen
    return Table("scores", "Scores", note, header, marked_best(rows, signs), spare)


def symptoms(study: Study, references: System) -> Table:
    rows = [
        [Cell(each.name), *(_measured(study, each, name) for name in SYMPTOMS)] for each in [*study.scored, references]
    ]
    rows[-1][-1] = _NOTHING  # A reference's ROUGE against itself says nothing.
    note = (
        "A gamed reward shows as a distance from the references. Length is in words, and a copied word is one that "
        'the source has. A function-word ending is one such as "of the". The repetition ratio is Le\'s (1 is as '
        f"repetitive as the references); ROUGE-RP is Xu's ROUGE-L with a penalty for repeats.{_spread_note(study)}"
    )
    return Table("headlines", "What the headlines are like", note, ["System", *map(heading, SYMPTOMS)], rows)


def differences(study: Study, measures: Sequence[str] = (), name: str = "differences") -> Table | None:
    measures = measures or main_measures(study)
    others = [system.name for system in study.scored if system.name != study.reference]
    found = {other: [study.difference(other, measure) for measure in measures] for other in others}
    if not any(row[0] for row in found.values()):
        return None
    digits = [digits_of(study, measure) for measure in measures]
    rows = [[Cell(other), *map(_difference, row, digits)] for other, row in found.items()]
    note = "Paired 95% intervals over examples and seeds. A marked difference holds: its interval leaves out 0."
    if any(row[0] and row[0].seeds == 1 for row in found.values()):
        note += " † One seed: the interval counts only the examples, not the luck of training, so it is never marked."
    header = ["System", *map(heading, measures)]
    return Table(name, f"Difference from {study.reference}", note, header, rows)


def published(study: Study) -> Table | None:
    rows, papers = [], set()
    for system in study.scored:
        if row := system.config and published_for(system.config):
            cells = [Cell(system.name), Cell(row.model), Cell(row.corpus)]
            for name in MAIN:
                ours, theirs = float(system.values(name).mean()), row.scores.get(name)
                if theirs is None:
                    cells.append(Cell(number(ours), numbers={"": ours}))
                else:
                    cells.append(Cell(number(ours), f"({number(theirs)})", numbers={"": ours, "published": theirs}))
            rows.append(cells)
            papers.add(row.paper)
    note = (
        f'Ours are on "{study.corpus}". In brackets, from one seed: {"; ".join(sorted(papers))}. '
        "On another corpus or at another size, compare the differences between rows and not the scores."
    )
    if XU in papers:
        note += " Xu and Fung's ROUGE-L weighs precision and recall otherwise than our F1."
    header = ["System", "In the paper", "The paper's corpus", *(heading(name) for name in MAIN)]
    return Table("published", "Ours beside the published scores", note, header, rows) if rows else None


def claims(study: Study) -> Table | None:
    rows = [
        [
            Cell(each.claim.text),
            Cell(f"{each.system} − {each.against}"),
            Cell(heading(each.claim.measure)),
            Cell(number(each.published, signed=True), numbers={"": each.published}) if each.published else _NOTHING,
            _difference(each.ours, digits_of(study, each.claim.measure)),
            Cell(each.verdict),
        ]
        for each in findings(study)
    ]
    note = (
        f'On "{study.corpus}", which may differ from the papers\' corpora and sizes. A claim held if the whole 95% '
        "interval agrees with it, and failed if none of it does. “Below the paper's” rules out the published gain."
    )
    if any(row[2].text == heading(EARLY_ROUGE_2) for row in rows):
        note += " Early ROUGE-2 is the mean of the first third of the validations; its interval counts seeds alone."
    header = ["Claim", "Rows", "Measure", "Published", "Ours", "Verdict"]
    return Table("claims", "The papers' claims", note, header, rows) if rows else None


def training(study: Study) -> Table | None:
    rows = [
        [
            Cell(system.name),
            Cell(_phases(system)),
            _fact(system, lambda facts: facts["parameters"], 0),
            _fact(system, lambda facts: facts["phases"][facts["phase"]]["steps"], 0),
            _fact(system, lambda facts: facts["phases"][facts["phase"]]["best_step"], 0),
            _fact(system, lambda facts: facts["phases"][facts["phase"]]["seconds_an_epoch"], 1),
            _fact(system, lambda facts: facts.get("loss"), 3),
        ]
        for system in study.variants
        if system.trials
    ]
    note = (
        "Steps and seconds are the last phase's, without compiling, validating and saving. "
        "The best step, whose checkpoint is scored, was chosen on validation. The held-out loss is -log P a "
        "reference token; compare it only between variants with one vocabulary."
    )
    header = ["System", "Phases", "Parameters", "Steps", "Best step", "Seconds an epoch", "Held-out loss"]
    return Table("training", "Size and cost", note, header, rows) if rows else None


def discriminator(study: Study) -> Table | None:
    def percent(system: System, phase: str, key: str, digits: int = 1) -> Cell:
        values = [trial.training["phases"].get(phase, {}).get(key) for trial in system.trials.values()]
        return _NOTHING if None in values else mean_and_deviation([100 * value for value in values], digits)

    keys = "valid_discriminator_real_accuracy", "valid_discriminator_sample_accuracy"
    rows = [
        [
            Cell(system.name),
            *(percent(system, phase, key) for phase in ("discriminator", "rl") for key in keys),
            percent(system, "rl", "departure", 4),
        ]
        for system in study.scored
        if system.config and system.config.runs("discriminator")
    ]
    note = (
        "On validation, after pretraining and at the best step of RL. Xu and Fung report 69.45 and 69.75 after "
        "pretraining, on New York Times articles. The departure is ROUGE-RP − reward, in points, while "
        "training: near 0, the discriminator has no say."
    )
    header = ["System", "Real %", "Sampled %", "Real after RL %", "Sampled after RL %", "Departure"]
    return Table("discriminator", "The discriminator's accuracy", note, header, rows) if rows else None


def settings(study: Study) -> Table:
    flat = {system.name: flatten(to_dict(system.config)) for system in study.variants if system.config}
    base = flat[str(study.reference)]
    rows = [
        [Cell(name), Cell(", ".join(f"{key}={value}" for key, value in own.items() if value != base[key]) or "–")]
        for name, own in flat.items()
    ]
    return Table(
        "variants", "Variants", f"Settings that differ from those of {study.reference}.", ["System", "Settings"], rows
    )


def mean_and_deviation(values: Sequence[float], digits: int) -> Cell:
    if not len(values):
        return _NOTHING
    mean = float(np.mean(values))
    if len(values) == 1:
        return Cell(number(mean, digits), numbers={"": mean})
    deviation = float(np.std(values, ddof=1))
    return Cell(number(mean, digits), f"± {number(deviation, digits)}", numbers={"": mean, "sd": deviation})


def marked_best(rows: list[list[Cell]], signs: Mapping[int, int]) -> list[list[Cell]]:
    """Each column of `signs` has its highest marked, or with -1 its lowest. Cells that read the same share the mark."""
    best = {}
    for column, sign in signs.items():
        cells = sorted((row[column] for row in rows if row[column].numbers), key=lambda cell: sign * cell.numbers[""])
        if cells and cells[0].text != cells[-1].text:
            best[column] = cells[-1].text
    return [[replace(cell, best=cell.text == best.get(column)) for column, cell in enumerate(row)] for row in rows]


def _measured(study: Study, system: System, name: str) -> Cell:
    means = system.values(name).mean(1).tolist() if system.has(name) else []
    return mean_and_deviation(means, digits_of(study, name))


def digits_of(study: Study, measure: str) -> int:
    if measure not in study.metrics:
        return _DIGITS.get(measure, 2)
    return digits_for(max(abs(system.values(measure).mean()) for system in study.scored if system.has(measure)))


def _trained_on(system: System) -> Cell:
    if not (system.config and system.trials):
        return _NOTHING
    count = system.trained_on
    return Cell("unknown") if count is None else Cell(f"{count:,}", numbers={"": count})


def _fact(system: System, read: Callable[[dict], float | None], digits: int) -> Cell:
    values = [value for trial in system.trials.values() if (value := read(trial.training)) is not None]
    return mean_and_deviation(values if len(set(values)) > 1 else values[:1], digits)


def _phases(system: System) -> str:
    return ", ".join(next(iter(system.trials.values())).training["phases"])


def _seeds(study: Study, system: System) -> Cell:
    if not system.config:
        return _NOTHING
    done, failed = len(system.trials), len(system.failures)
    text = f"{done}" if done == len(study.seeds) else f"{done} of {len(study.seeds)}"
    return Cell(text + f", {failed} failed" * bool(failed), numbers={"": done, "failed": failed})


def _difference(difference: Difference | None, digits: int) -> Cell:
    if difference is None:
        return _NOTHING
    interval = difference.interval
    text, numbers = number(interval.mean, digits, signed=True), {"": interval.mean}
    if math.isinf(interval.margin):
        return Cell(text, numbers=numbers)
    bounds = ", ".join(number(bound, digits, signed=True) for bound in (interval.low, interval.high))
    numbers |= {"low": interval.low, "high": interval.high, "seeds": difference.seeds, "holds": difference.holds}
    mark = "†" * (difference.seeds == 1)
    return Cell(text, f"[{bounds}]{mark}", difference.holds, numbers, f"± {number(interval.margin, digits)}{mark}")


def _spread_note(study: Study) -> str:
    counts = {len(system.trials) for system in study.variants}
    seeds = f"{len(study.seeds)} seeds" if counts == {len(study.seeds)} else "seeds"
    return f" Mean ± standard deviation over {seeds}." * any(count > 1 for count in counts)


def _twins_note(study: Study) -> str:
    """A setting with no effect, such as a cap that alpha never reaches, would pass for one that makes no difference."""
    writers: dict[object, list[str]] = {}
    for system in study.variants:
        if system.trials:
            headlines = tuple((seed, *trial.headlines) for seed, trial in system.trials.items())
            writers.setdefault(headlines, []).append(system.name)
    return "".join(
        f" {' and '.join(names)} wrote the same headlines: what sets them apart may have had no effect."
        for names in writers.values()
        if len(names) > 1
    )
