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

HEADLINE_MEASURES = ("length", "copied", "function_word_endings", "repetition_ratio", "rouge_rp")
_MAX_EXAMPLES = 2000
_MAX_TOKENS = 100
_CHUNK_SIZE = 500


def headline_statistics(study: Study, references: System) -> Table:
    rows = [
        [Cell(each.name), *(measure_cell(study, each, name) for name in HEADLINE_MEASURES)]
        for each in [*study.scored, references]
    ]
    rows[-1][-1] = NO_VALUE  # A reference's ROUGE against itself says nothing.
    note = (
        "Values far from those of the references suggest reward hacking. Length is in words. A word is copied if the "
        'source has it. A function-word ending is one such as "of the". Le\'s repetition ratio is 1 for headlines as '
        "repetitive as the references. Xu's ROUGE-RP is ROUGE-L with a penalty for repeated words."
        f"{spread_note(study)}"
    )
    return Table(
        "headlines", "Length, copying and repetition", note, ["System", *map(heading, HEADLINE_MEASURES)], rows
    )


def training(study: Study) -> Table | None:
    rows = [
        [
            Cell(system.name),
            Cell(_phases(system)),
            _training_cell(system, lambda facts: facts["parameters"], 0),
            _training_cell(system, lambda facts: facts["phases"][facts["phase"]]["steps"], 0),
            _training_cell(system, lambda facts: facts["phases"][facts["phase"]]["best_step"], 0),
            _training_cell(system, lambda facts: facts["phases"][facts["phase"]]["seconds_an_epoch"], 1),
            _training_cell(system, lambda facts: facts.get("loss"), 3),
        ]
        for system in study.variants
        if system.trials
    ]
    note = (
        "Steps and seconds are those of the last phase, and exclude compiling, validating and saving. "
        "The best step, whose checkpoint is scored, was chosen on validation. The held-out loss is the negative "
        "log-likelihood per reference token, so compare it only between variants with the same vocabulary."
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
        "Accuracy on validation, after pretraining and at the best step of RL. Xu and Fung report 69.45 and 69.75 "
        "after pretraining, on New York Times articles. The departure is the mean of ROUGE-RP − reward during "
        "training, in points. If it is near 0, the discriminator barely affects the reward."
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


def _training_cell(system: System, read: Callable[[dict], float | None], digits: int) -> Cell:
    values = [value for trial in system.trials.values() if (value := read(trial.training)) is not None]
    return mean_and_deviation(values if len(set(values)) > 1 else values[:1], digits)


def _phases(system: System) -> str:
    return ", ".join(next(iter(system.trials.values())).training["phases"])


def parts_of_speech(study: Study, references: System, tagger: Tagger) -> Table:
    indices, systems = evenly_spaced(len(study.texts), _MAX_EXAMPLES), [references, *study.scored]
    # Letter case affects a tagger, and references may be in capitals where headlines are not.
    texts = [
        [[trial.headlines[index].lower() for index in indices] for trial in each.trials.values()] for each in systems
    ]
    distinct = list(dict.fromkeys(text for system in texts for trial in system for text in trial))
    tags: dict[str, Sequence[str]] = {}
    with progress("Tagging headlines", len(distinct)) as advance:
        for start in range(0, len(distinct), _CHUNK_SIZE):
            chunk, tokenized = distinct[start : start + _CHUNK_SIZE], study.texts.tokenized
            tagged = tagger.tag([Source(tokenize(text, tokenized, _MAX_TOKENS), tokenized) for text in chunk])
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
