"""The tables that explain a study's scores: what the headlines are like, and how each variant was trained."""

from collections.abc import Callable, Sequence

from jaxsumm.config import flatten, to_dict
from jaxsumm.experiments.analyses import TAG_CLASSES, error_to_gold, tag_shares
from jaxsumm.experiments.report.score_tables import NO_VALUE, heading, mean_and_deviation, measure_cell, spread_note
from jaxsumm.experiments.study import Study, System, evenly_spaced
from jaxsumm.experiments.tables import Cell, Table, number
from jaxsumm.interfaces import Source
from jaxsumm.terminal import progress
from jaxsumm.text.tags import Tagger
from jaxsumm.text.tokens import tokenize

SYMPTOMS = ("length", "copied", "function_word_endings", "repetition_ratio", "rouge_rp")
_MOST_EXAMPLES = 2000
_MOST_TOKENS = 100
_AT_ONCE = 500


def symptoms(study: Study, references: System) -> Table:
    rows = [
        [Cell(each.name), *(measure_cell(study, each, name) for name in SYMPTOMS)]
        for each in [*study.scored, references]
    ]
    rows[-1][-1] = NO_VALUE  # A reference's ROUGE against itself says nothing.
    note = (
        "A gamed reward shows as a distance from the references. Length is in words, and a copied word is one that "
        'the source has. A function-word ending is one such as "of the". The repetition ratio is Le\'s (1 is as '
        f"repetitive as the references); ROUGE-RP is Xu's ROUGE-L with a penalty for repeats.{spread_note(study)}"
    )
    return Table("headlines", "What the headlines are like", note, ["System", *map(heading, SYMPTOMS)], rows)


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
        return NO_VALUE if None in values else mean_and_deviation([100 * value for value in values], digits)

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


def _fact(system: System, read: Callable[[dict], float | None], digits: int) -> Cell:
    values = [value for trial in system.trials.values() if (value := read(trial.training)) is not None]
    return mean_and_deviation(values if len(set(values)) > 1 else values[:1], digits)


def _phases(system: System) -> str:
    return ", ".join(next(iter(system.trials.values())).training["phases"])


def parts_of_speech(study: Study, references: System, tagger: Tagger) -> Table:
    indices, systems = evenly_spaced(len(study.texts), _MOST_EXAMPLES), [references, *study.scored]
    # Letter case sways a tagger, and references may be in capitals where headlines are not.
    texts = [
        [[trial.headlines[index].lower() for index in indices] for trial in each.trials.values()] for each in systems
    ]
    distinct = list(dict.fromkeys(text for system in texts for trial in system for text in trial))
    tags: dict[str, Sequence[str]] = {}
    with progress("Tagging headlines", len(distinct)) as advance:
        for start in range(0, len(distinct), _AT_ONCE):
            chunk, tokenized = distinct[start : start + _AT_ONCE], study.texts.tokenized
            tagged = tagger.tag([Source(tokenize(text, tokenized, _MOST_TOKENS), tokenized) for text in chunk])
            tags |= {text: source.tags["pos"] for text, source in zip(chunk, tagged, strict=True)}
            advance(len(chunk))

    shares = [[tag_shares(tag for text in trial for tag in tags[text]) for trial in system] for system in texts]
    gold, rows = shares[0][0], []
    for system, trials in zip(systems, shares, strict=True):
        means = [sum(trial[name] for trial in trials) / len(trials) for name in TAG_CLASSES]
        error = mean_and_deviation([error_to_gold(trial, gold) for trial in trials], 2)
        rows.append([Cell(system.name), *(Cell(number(mean, 1), numbers={"": mean}) for mean in means), error])
    note = (
        f"Percentages of all tokens in {len(indices):,} headlines, tagged in lower case by {tagger.name}. "
        "The error is the mean squared difference from the references over the nine classes, as in Le's Table 2."
    )
    return Table("parts-of-speech", "Parts of speech", note, ["System", *TAG_CLASSES, "Error to gold"], rows)
