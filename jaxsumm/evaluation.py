"""Score a trained run on a split of its own corpus, or on another test set."""

from dataclasses import dataclass
from pathlib import Path

from jaxsumm.config import Config
from jaxsumm.config.loading import Overrides
from jaxsumm.data.batches import Examples
from jaxsumm.data.prepare import is_corpus_of, prepare, prepare_test_set
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.run.folder import Location, Run
from jaxsumm.scores import repetition_ratio, score
from jaxsumm.summarizer import Summarizer, load
from jaxsumm.terminal import progress

_CHUNK = 4096


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    outputs: list[str]
    examples: Examples
    summarizer: Summarizer


def evaluate(run: Location, split: str = "test", data: Location | None = None, overrides: Overrides = ()) -> Evaluation:
    summarizer = load(run, overrides)
    config = summarizer.config
    if split not in ("train", "valid", "test"):
        raise UserError(f"--split must be train, valid or test, not {split!r}")
    store = own_store(Run(run), config) if data is None else _named_store(Run(run), str(data), config, split)
    if split not in store.splits:
        raise UserError(f"the data has no {split} split; choose another --split, or give a test set with --data")
    examples, outputs = store.examples(split, summarizer.vocabulary), []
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
    if config.data != record.config.data:
        return prepare(record.data, config)
    try:
        store = prepare(record.store if Path(record.store).is_dir() else record.data, config)
    except UserError as error:
        raise UserError(f"{error}. That is the run's corpus; give its new place with --data") from None
    if store.fingerprint != record.data_fingerprint:
        raise UserError(f"{record.data} has changed since the run was trained; give the data to score with --data")
    return store


def _named_store(run: Run, data: str, config: Config, split: str) -> Store:
    """The run's own corpus, moved or edited, is split as in training; or its training pairs would be scored too."""
    record = run.record
    own = Path(data).resolve() == Path(record.data) or is_corpus_of(data, record.config.data, record.data_fingerprint)
    return prepare(data, config) if own else prepare_test_set(data, config, split)
