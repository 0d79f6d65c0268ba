"""Decoding while training: on all of a host's devices, in batches that suit them."""

from dataclasses import dataclass, field
from typing import Any

from jaxsumm import platforms
from jaxsumm.config import DecodeConfig
from jaxsumm.data.shapes import decoding_rows
from jaxsumm.decoding.rollout import Hypotheses
from jaxsumm.decoding.search import search
from jaxsumm.interfaces import Generator, Tokenizer
from jaxsumm.searching import Searcher
from jaxsumm.summarizer import Summarizer
from jaxsumm.training import devices, memory

_MOST_HYPOTHESES = 1024  # On one accelerator at once.
_SHARE_OF_A_STEP = 0.1  # Of the memory that training on the same rows holds: no gradient needs values kept.
_SHARE_OF_A_DEVICE = 0.25


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WideSummarizer(Summarizer):
    """It takes a phase's own generator and tokenizer, and weights that are replicated."""

    generator: Generator = field()
    tokenizer: Tokenizer = field()

    @property
    def searcher(self) -> Searcher:
        return _WideSearcher(self.config, self.vocabulary, self.tokenizer, self.generator, self.params)


class _WideSearcher(Searcher):
    def _run(self, config: DecodeConfig, n: int, *rows: Any) -> Hypotheses:
        return devices.split_rows(search, (self.generator, config, n), self.params, *rows)


def rows_for_a_device(config: DecodeConfig, generator: Generator, source_width: int) -> int:
    """An accelerator takes about as long for many rows as for few. A `batch_size` that is set stands."""
    rows, hypotheses = decoding_rows(config), config.beam_size or config.samples or 1
    if config.batch_size or not platforms.tuning().batches:
        return rows
    features, positions = generator.feature_size * generator.members, hypotheses * (config.max_length + 1)
    row_bytes = _SHARE_OF_A_STEP * memory.step_bytes(features, source_width, positions)
    while 2 * rows <= min(_MOST_HYPOTHESES / hypotheses, _SHARE_OF_A_DEVICE * memory.device_bytes() / row_bytes):
        rows *= 2
    return rows
