"""Which sources a run, and any run that it started from, was trained on."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from jaxtyping import Int

from jaxsumm.data.prepare import is_corpus_of, is_whole_store, prepare
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.run.folder import Location, Run
from jaxsumm.storage.writing import write_whole
from jaxsumm.text.cleaning import are_among, clean, mask_digits, source_digests

_FILE = "trained_on.npz"
_SPOT_CHECK = 2  # So few examples are a look at the output, and no figure that anyone reports.


class LeakError(UserError):
    """Most of what was to be scored is training data."""

    def __init__(self, name: str, trained_on: int, examples: int) -> None:
        super().__init__(
            f"the run, or one that it started from, was trained on {trained_on:,} of the {examples:,} sources in "
            f"{name}, so a score would mislead. Score pairs that it has not seen, or ask for --split train"
        )
        self.trained_on, self.examples = trained_on, examples


@dataclass(frozen=True)
class TrainedOn:
    digests: Int[np.ndarray, " sources"]  # Sorted.
    complete: bool  # Runs of 0.1.0 kept no digests, nor the name of the run that they started from.

    def count(self, sources: Sequence[str]) -> int | None:
        """How many of `sources` were trained on, or None if that is not known."""
        return self._found(sources) if self.complete else None

    def require_held_out(self, sources: Sequence[str], name: str) -> None:
        if (found := self._found(sources)) > max(len(sources) / 2, _SPOT_CHECK):
            raise LeakError(name, found, len(sources))

    def _found(self, sources: Sequence[str]) -> int:
        """A source counts also if it was trained on with `#` for its digits."""
        masked = source_digests(mask_digits(clean(source)) for source in sources)
        return int((are_among(source_digests(sources), self.digests) | are_among(masked, self.digests)).sum())


def trained_on(run: Run, store: Store | None = None) -> TrainedOn:
    """A run that kept no digests gets those of its store: `store` if that is it, or else wherever it can be found."""
    try:
        with np.load(io.BytesIO((run.path / _FILE).read_bytes())) as saved:
            return TrainedOn(saved["digests"], bool(saved["complete"]))
    except (FileNotFoundError, ValueError, KeyError, TypeError, EOFError, BadZipFile):
        if not store or store.fingerprint != run.record.data_fingerprint:
            store = _find_store(run)
    if not store:
        return TrainedOn(np.zeros(0, np.int64), complete=False)
    return TrainedOn(np.sort(store.digests("train")), complete=run.record.init is None)


def record_trained_on(run: Run, store: Store, init: Location | None, is_new: bool) -> None:
    if not is_new and (run.path / _FILE).exists():
        return
    known = [TrainedOn(store.digests("train"), complete=True), *([trained_on(Run(init), store)] if init else [])]
    digests, content = np.sort(np.concatenate([each.digests for each in known])), io.BytesIO()
    is_first = np.append(True, digests[1:] != digests[:-1])
    np.savez(content, digests=digests[is_first], complete=all(each.complete for each in known))
    write_whole(run.path / _FILE, content.getvalue())


def copy_trained_on(run: Run, copy: Run) -> None:
    if (run.path / _FILE).exists():
        write_whole(copy.path / _FILE, (run.path / _FILE).read_bytes())


def _find_store(run: Run) -> Store | None:
    record = run.record
    if is_whole_store(Path(record.store)) and Store(Path(record.store)).fingerprint == record.data_fingerprint:
        return Store(Path(record.store))
    if is_corpus_of(record.data, run.config.data, record.data_fingerprint):
        return prepare(record.data, replace(run.config, model=replace(run.config.model, tags=())))
    return None
