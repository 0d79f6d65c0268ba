"""The report's example outputs: those to browse, those that training logged, and a table like Le's Table 3."""

import re
from itertools import groupby
from typing import Any

from jaxsumm.experiments.study import BROWSED_EXAMPLES, Study, Trial, evenly_spaced
from jaxsumm.experiments.tables import Cell, Table
from jaxsumm.scores import words

_SIDE_BY_SIDE = 3
_SHOWN_CHARACTERS = 3000
_SPACED_WORD = re.compile(r"\s*\S+")


def browsed_examples(study: Study) -> list[dict[str, Any]]:
    """A variant shows its first seed. `readings` has each distinct tokenization of the source."""
    examples = []
    for shown, index in enumerate(evenly_spaced(len(study.texts), BROWSED_EXAMPLES)):
        readings: list[list[str]] = []
        outputs = [_output(system.name, _first(system.trials), index, shown, readings) for system in study.scored]
        source = study.texts.sources[index]
        examples.append(
            {
                "number": index + 1,
                "readings": readings or [[_shortened(source)]],
                "characters": len("".join(source.split())),
                "references": study.texts.references[index],
                "outputs": outputs,
            }
        )
    return examples


def outputs_over_time(study: Study) -> dict[str, list[dict[str, Any]]]:
    """For each variant, what its first seed wrote for each of the examples that training recorded."""
    histories = {}
    for system in study.variants:
        by_example: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for row in next(iter(system.examples.values()), []):
            by_example.setdefault((str(row.get("source")), str(row.get("reference"))), []).append(row)
        if by_example:
            histories[system.name] = [
                {"source": _shortened(source), "reference": reference, "outputs": _changes(rows)}
                for (source, reference), rows in by_example.items()
            ]
    return histories


def _changes(rows: list[dict[str, Any]]) -> list[tuple[str, str]]:
    changes = []
    for output, same in groupby(rows, lambda row: str(row.get("output"))):
        first, *later = dict.fromkeys(f"{row['phase']} {row['step']:,}" for row in same)
        changes.append((" to ".join([first, *later[-1:]]), _shortened(output)))
    return changes


def side_by_side(study: Study) -> Table:
    rows = []
    for index in evenly_spaced(len(study.texts), _SIDE_BY_SIDE):
        lines = [("Source", _shortened(study.texts.sources[index])), ("Reference", study.texts.references[index][0])]
        lines += [(system.name, _first(system.trials).headlines[index]) for system in study.scored]
        rows += [[Cell(str(index + 1)), Cell(name), Cell(text)] for name, text in lines]
    note = "These are the first, middle and last examples. Each variant shows its first seed."
    return Table("examples", "Outputs side by side", note, ["Example", "System", "Text"], rows)


def split_as(headline: str, tokens: list[str]) -> list[str]:
    """Cut a printed headline into one piece for each of the model's case-folded tokens."""
    pieces, start = [], 0
    for token in tokens:
        # A piece may carry a space, or SentencePiece's mark for one. A masked digit is printed as the digit.
        # A token that is printed in any other way matches one word or one punctuation mark.
        pattern = re.escape(token.strip(" \N{LOWER ONE EIGHTH BLOCK}")).replace(r"\#", r"[#\d]")
        match = re.compile(rf"\s*(?:{pattern}|<unk>|\w+|\S|$)", re.IGNORECASE).match(headline, start)
        assert match
        pieces.append(match[0])
        start = match.end()
    return [*pieces[:-1], pieces[-1] + headline[start:]] if pieces else []


def _output(name: str, trial: Trial, index: int, shown: int, readings: list[list[str]]) -> dict[str, Any]:
    headline = trial.headlines[index]
    output: dict[str, Any] = {"system": name, "rougeL": round(float(trial.measures["rougeL"][index]), 1)}
    if trial.traces:
        trace = trial.traces[shown]
        if trace.source_forms not in readings:
            readings.append(trace.source_forms)
        pieces = split_as(headline, trace.words)
        output |= {"reading": readings.index(trace.source_forms), "copied": trace.copy_probabilities}
        output["attention"] = trace.attention
    else:
        pieces = _SPACED_WORD.findall(_shortened(headline).strip())
    return output | {"words": pieces, "repeats": _repeats(pieces)}


def _repeats(pieces: list[str]) -> list[int]:
    """The indices of the pieces of repeated words, as the repetition rate counts them."""
    indices_by_word: list[list[int]] = []
    for index, piece in enumerate(pieces):
        if not (index and pieces[index - 1][-1:].isalnum() and piece[:1].isalnum()):
            indices_by_word.append([])
        indices_by_word[-1].append(index)
    seen: set[str] = set()
    repeats = []
    for indices in indices_by_word:
        found = words("".join(pieces[index] for index in indices))
        if seen.intersection(found):
            repeats += indices
        seen.update(found)
    return repeats


def _first(trials: dict[int | None, Trial]) -> Trial:
    return next(iter(trials.values()))


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"
