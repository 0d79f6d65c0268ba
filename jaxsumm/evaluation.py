"""Score a trained run on a split of its own corpus, or on another test set."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsumm.config import Config, load_config
from jaxsumm.config.checks import say_idle_keys
from jaxsumm.config.loading import Overrides, parse_overrides
from jaxsumm.data.batches import Examples, say_cut_sources
from jaxsumm.data.corpus import is_same_location
from jaxsumm.data.in_memory import IN_MEMORY, Data, as_location
from jaxsumm.data.prepare import is_corpus_of, prepare, prepare_test_set, reads_alike
from jaxsumm.data.store import MANIFEST, Store, is_whole_store
from jaxsumm.errors import UserError
from jaxsumm.run.folder import Location, Run
from jaxsumm.run.trained_on import TrainedOn, trained_on
from jaxsumm.scores import MetricSpec, judge_of, load_metrics, means_of, repetition_rate, repetition_ratio, score_each
from jaxsumm.summarizer import Summarizer, load
from jaxsumm.text.cleaning import count_among
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.text.words import say_if_tagger_changed


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    outputs: list[str]
    examples: Examples
    summarizer: Summarizer
    trained_on: int | None  # How many of the examples have a source that the run was trained on, if that is known.
    example_scores: dict[str, Float[np.ndarray, " examples"]]
    judge: str | None  # The model that scored `entailment`, if that was asked for.
    uses_judge: bool  # Whether a judge chose or trained these headlines, so that `entailment` flatters them.

    def per_example(self) -> Iterator[dict[str, Any]]:
        """Each example's number, source, references, output and scores, as plain values."""
        for index, output in enumerate(self.outputs):
            source, references = self.examples.source_text(index), list(self.examples.references(index))
            scores = {name: float(values[index]) for name, values in self.example_scores.items()}
            scores |= _repetition([output], [references])
            yield {"example": index + 1, "source": source, "references": references, "output": output, "scores": scores}


def evaluate(
    run: Location,
    split: str = "test",
    data: Data | None = None,
    overrides: Overrides = (),
    checkpoint: str = "best",
    metrics: Sequence[MetricSpec] = (),
) -> Evaluation:
    """Decode a split and score its headlines. A split that the run has mostly seen in training is refused."""
    check_split(split)
    data = None if data is None else as_location(data)
    changes, metrics = parse_overrides(overrides), load_metrics(metrics)
    summarizer = load(run, changes, checkpoint)
    config, metrics = summarizer.config, summarizer.load_metrics(metrics)
    say_idle_keys(config, changes)
    folder = Run(run)
    # The run's own corpus, even if moved, is split as in training. Otherwise its training pairs would be scored.
    is_own = data is None or is_same_location(folder.record.data, data) or _holds_its_corpus(folder, data)
    if data is None or is_own:
        store = own_store(folder, config) if data is None else prepare(data, config, to_train=False)
    else:
        store = _store_of_other_data(data, config, split, changes)
    if split not in store.splits:
        raise UserError(f"the data has no {split} split; choose another --split, or give a test set with --data")
    examples = store.examples(split, _tagged_vocabulary(summarizer, store))
    known, texts = trained_on(folder, store), [examples.source_text(index) for index in range(len(examples))]
    if is_own:
        _require_same_split(folder, store, split, known)
    leaks = known.checked_count(store, split, f"the {split} split of {data or folder.record.data}")
    say_cut_sources(examples, summarizer.tokenizer)
    outputs = summarizer.summarize_examples(examples, range(len(examples)))
    references = [examples.references(index) for index in range(len(examples))]
    each = score_each(outputs, references, store.recall_bytes, metrics, texts)
    scores = means_of(each) | _repetition(outputs, references)
    uses_judge = config.uses_judge or known.judge_trained_start
    return Evaluation(scores, outputs, examples, summarizer, leaks, each, judge_of(metrics), uses_judge)


def own_store(run: Run, config: Config) -> Store:
    """The store that the run was trained on. If it is gone, it is prepared again from the same corpus."""
    record = run.record
    used = record.used_store if reads_alike(config.data, record.config.data) else None
    try:
        location = record.store if used and is_whole_store(Path(record.store)) else record.data
        store = prepare(location, config, used=used, to_train=False)
    except UserError as error:
        if record.data == IN_MEMORY:
            raise
        raise UserError(f"{str(error).rstrip('.')}. If the run's corpus has moved, name it with --data") from None
    if store.fingerprint != record.data_fingerprint and not _holds_its_corpus(run, record.data):
        raise UserError(f"{record.data} has changed since the run was trained; give the data to score with --data")
    return store


def _repetition(outputs: list[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    return {"repetition_rate": repetition_rate(outputs), "repetition_ratio": repetition_ratio(outputs, references)}


def _store_of_other_data(data: str, config: Config, split: str, changes: Mapping[str, Any]) -> Store:
    # The run's encoding applies only to its own files: cp1252 would garble others without an error.
    reading = {"data.encoding": "utf-8"}
    if Path(data, MANIFEST).is_file():  # A store has been read already; only the sources' limit must be the run's.
        stored = Store(Path(data)).settings
        reading = {f"data.{key}": value for key, value in stored.items() if key != "max_source_tokens"}
    return prepare_test_set(data, load_config(config, {**reading, **changes}), split)


def _require_same_split(run: Run, store: Store, split: str, known: TrainedOn) -> None:
    """A held-out split depends on the sources' text, so after an edit it could include former training pairs."""
    is_split_anew = split in store.held_out and store.fingerprint != run.record.data_fingerprint
    if is_split_anew and count_among(store.digests("train"), known.training) < store.sizes["train"]:
        raise UserError(
            f"the sources of {run.record.data}, as it is read now, are not those that the run was trained with, so "
            f"its {split} split would hold other rows. Leave out --data and the data.* keys, or give new pairs"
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


def check_split(split: object) -> None:
    if not isinstance(split, str):
        raise UserError(f"split must be train, valid or test, not a {type(split).__name__}; give pairs as data=...")
    if split not in ("train", "valid", "test"):
        raise UserError(f"--split must be train, valid or test, not {split!r}")
