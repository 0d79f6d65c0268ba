"""Le's Table 2: the parts of speech in each system's headlines, against those in the references."""

from collections.abc import Sequence

from jaxsumm.experiments.analyses import TAG_CLASSES, error_to_gold, tag_shares
from jaxsumm.experiments.report.score_tables import mean_and_deviation
from jaxsumm.experiments.study import Study, System, evenly_spaced
from jaxsumm.experiments.tables import Cell, Table, number
from jaxsumm.interfaces import Source
from jaxsumm.terminal import progress
from jaxsumm.text.tags import Tagger
from jaxsumm.text.tokens import tokenize

_MOST_EXAMPLES = 2000
_MOST_TOKENS = 100
_AT_ONCE = 500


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
