"""Score a trained run on a split of its own corpus, or on another test set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxsumm.config import Config, load_config
from jaxsumm.config.checks import say_idle_keys
from jaxsumm.config.loading import Overrides, parse_overrides
from jaxsumm.data.batches import Examples
from jaxsumm.data.formats.splitting import text_digest
from jaxsumm.data.prepare import is_corpus_of, prepare, prepare_test_set
from jaxsumm.data.store import MANIFEST, Store
from jaxsumm.errors import UserError
from jaxsumm.run.folder import Location, Run
from jaxsumm.scores import repetition_ratio, score
from jaxsumm.summarizer import Summarizer, load, say_if_tagger_changed
from jaxsumm.terminal import progress
from jaxsumm.text.vocabulary import Vocabulary

_CHUNK = 4096
_SAMPLED_TRAINING_PAIRS = 200


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    outputs: list[str]
    examples: Examples
    summarizer: Summarizer


def evaluate(
    run: Location,
    split: str = "test",
    data: Location | None = None,
    overrides: Overrides = (),
    checkpoint: str = "best",
) -> Evaluation:
    if split not in ("train", "valid", "test"):
        raise UserError(f"--split must be train, valid or test, not {split!r}")
    changes = parse_overrides(overrides)
    summarizer = load(run, changes, checkpoint)
    config = summarizer.config
    say_idle_keys(config, changes)
    store = own_store(Run(run), config) if data is None else _named_store(Run(run), str(data), config, split, changes)
    if split not in store.splits:
        raise UserError(f"the data has no {split} split; choose another --split, or give a test set with --data")
    examples, outputs = store.examples(split, _tagged_vocabulary(summarizer, store)), []
    with progress("Summarising", len(examples)) as advance:
        for start in range(0, len(examples), _CHUNK):
            sources = [examples.source(index) for index in range(start, min(start + _CHUNK, len(examples)))]
            outputs += summarizer.headlines(sources)
            advance(len(sources))
    references = [examples.references(index) for index in range(len(examples))]
    scores = score(outputs, references, store.recall_bytes) | {
        "repetition_ratio": repetition_ratio(outputs, references)
    }
    return Evaluation(scores, outputs, examples, summarizer)


def own_store(run: Run, config: Config) -> Store:
    """The store that the run was trained on: where it was, or prepared again from the same corpus."""
    record = run.record
    read_alike = replace(config.data, spacy_model=record.config.data.spacy_model) == record.config.data
    try:
        store = prepare(record.store if read_alike and Path(record.store).is_dir() else record.data, config)
    except UserError as error:
        raise UserError(f"{str(error).rstrip('.')}. If the run's corpus has moved, name it with --data") from None
    if store.fingerprint != record.data_fingerprint and not _holds_its_corpus(run, record.data):
        raise UserError(f"{record.data} has changed since the run was trained; give the data to score with --data")
    return store


def _named_store(run: Run, data: str, config: Config, split: str, changes: Mapping[str, Any]) -> Store:
    """The run's own corpus, moved or edited, is split as in training; or its training pairs would be scored too."""
    if run.record.data in (data, str(Path(data).resolve())) or _holds_its_corpus(run, data):
        return prepare(data, config)
    # The run's encoding is a fact about its own files. cp1252 would garble others without an error.
    reading = {"data.encoding": "utf-8"}
    if Path(data, MANIFEST).is_file():  # A store has been read already; only the sources' limit must be the run's.
        stored = Store(Path(data)).settings
        reading = {f"data.{key}": value for key, value in stored.items() if key != "max_source_tokens"}
    store = prepare_test_set(data, load_config(config, {**reading, **changes}), split)
    if split != "train":
        _refuse_training_pairs(run, store, split, data)
    return store


def _refuse_training_pairs(run: Run, store: Store, split: str, data: str) -> None:
    """A converted copy of a file that we split has another fingerprint, but most of the training pairs are in it."""
    if not Path(run.record.store, MANIFEST).is_file():
        return
    trained_on, scored = Store(Path(run.record.store)).pairs("train"), store.pairs(split)
    sources = {text_digest(scored.original(index)[0]) for index in range(len(scored.sources))}
    sample = range(0, len(trained_on.sources), len(trained_on.sources) // _SAMPLED_TRAINING_PAIRS + 1)
    if sum(text_digest(trained_on.original(index)[0]) in sources for index in sample) > len(sample) / 2:
        raise UserError(
            f"{data} holds most of the pairs that the run was trained on. Leave out --data to score the held-out "
            "pairs, or give --split train to score all of these"
        )


def _holds_its_corpus(run: Run, location: str) -> bool:
    return is_corpus_of(location, run.config.data, run.record.data_fingerprint)


def _tagged_vocabulary(summarizer: Summarizer, store: Store) -> Vocabulary:
    """Score with the tagger that `summarize` would use, which may be newer than the run's."""
    if not summarizer.config.model.tags:
        return summarizer.vocabulary
    tagger = store.tagger_for(summarizer.config.data.spacy_model)
    say_if_tagger_changed(summarizer.vocabulary, tagger)
    return replace(summarizer.vocabulary, tagger=tagger)
