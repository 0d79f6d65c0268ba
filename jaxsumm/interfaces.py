"""The five interfaces, and what passes between them. Training, decoding, studies and the report know only these."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import numpy.typing as npt
from jaxtyping import Bool, Float, Int

if TYPE_CHECKING:  # Preparing and scoring use this module too, and never wait for JAX.
    from jaxtyping import Array, ArrayLike

    from jaxsumm.randomness import Noise

# A tree of arrays, in nested dictionaries.
Params = dict[str, Any]
# Every tokenizer pads with this id, and gives it to no part of a text.
PAD = 0
# What `Tokenizer.word_boundaries` says of an id.
CONTINUES_WORD, STARTS_WORD, JOINS_WORDS = 0, 1, 2


class SpecialIds(NamedTuple):
    start: int  # What the decoder reads before the first token.
    end: int
    unprintable: tuple[int, ...]  # Searches never choose these: padding, the unknown token and the like.


@dataclass(frozen=True)
class Source:
    """A text, cleaned, split and cut. Joined, its `forms` give the text; `tags` has one tag a form for each stream."""

    forms: Sequence[str]
    tokenized: bool
    tags: Mapping[str, Sequence[str]] = field(default_factory=dict)


class Batch(NamedTuple):
    """Token ids, padded on the right. A target has its end token, unless it was cut."""

    source: Int[np.ndarray, "batch source"]
    tags: dict[str, Int[np.ndarray, "batch source"]]
    target: Int[np.ndarray, "batch target"]

    @property
    def source_mask(self) -> Bool[np.ndarray, "batch source"]:
        return self.source != PAD

    @property
    def target_mask(self) -> Bool[np.ndarray, "batch target"]:
        return self.target != PAD

    @property
    def real(self) -> Bool[np.ndarray, " batch"]:
        """False for the rows that only fill the batch up."""
        return self.source[..., 0] != PAD


class Tokenizer(Protocol):
    """Texts to ids and back, on the host. An id may depend on the source, as that of a copied word does."""

    @property
    def special(self) -> SpecialIds: ...

    def read(self, texts: Sequence[str]) -> list[Source]: ...

    def source_ids(self, source: Source) -> list[int]:
        """Empty for a blank source."""

    def tag_ids(self, source: Source) -> dict[str, list[int]]:
        """For each stream that the generator reads, one for each of `source_ids`."""

    def target_ids(self, headline: str, source: Source) -> list[int]:
        """All of the headline's, then the end token."""

    def text(self, ids: Sequence[int], source: Source) -> str:
        """The printed headline of the ids before the first end token."""

    def words(self, ids: Sequence[int], source: Source) -> list[str]:
        """The same headline, as case-folded words."""

    def word_ids(
        self, ids: Int[np.ndarray, "batch hyp time"], sources: Sequence[Source]
    ) -> Int[np.ndarray, "batch hyp words"]:
        """Headlines as the words that rewards count and the discriminator reads, with the ids of `text.vocabulary`.

        Within one example, equal words outside the vocabulary get one id, from the vocabulary's size up.
        """

    def word_boundaries(self, source: Source) -> Int[np.ndarray, " ids"]:
        """For each id that an output may hold: STARTS_WORD, CONTINUES_WORD, or JOINS_WORDS as a hyphen does."""


class Scored(NamedTuple):
    """What a generator makes of given tokens. Values outside the mask are finite, and mean nothing."""

    log_probs: Float[Array, "batch hyp time"]
    mean_log_probs: Float[Array, "batch hyp time"]  # Over the vocabulary, for label smoothing.
    features: Float[Array, "batch hyp time features"]  # What a learned baseline reads.
    losses: dict[str, Float[Array, "batch hyp time"]]  # The generator's own, named as in `loss_weights`.
    extras: dict[str, Float[Array, "batch hyp time ..."]]  # To show: `attention`, and `copied` if it can copy.


class Generator(Protocol):
    """A model of headlines, as pure functions of its weights. It is hashable, so it can be a static argument.

    A memory is any tree of arrays. A state is a tree whose arrays all start with the axes "batch hyp"; beam search
    gathers each of them at every step, so what all hypotheses of an example share belongs in the memory.
    """

    @property
    def special(self) -> SpecialIds: ...

    @property
    def feature_size(self) -> int: ...

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """How much each of its own losses counts beside the likelihood."""
        return {}

    @property
    def members(self) -> int:
        """Above 1, every weight has the members as its first axis."""
        return 1

    def init(self, seed: ArrayLike) -> Params:
        """Random weights."""

    def encode(self, params: Params, batch: Batch, noise: Noise | None = None) -> Any:
        """The memory of a batch's sources. `noise` brings dropout, and is given only in likelihood training."""

    def start(self, params: Params, memory: Any, hypotheses: int, length: int) -> Any:
        """The state of empty hypotheses that may take up to `length` steps."""

    def step(
        self, params: Params, memory: Any, state: Any, previous: Int[Array, "batch hyp"]
    ) -> tuple[Any, Float[Array, "batch hyp ids"]]:
        """The next state, and the probability of every next token."""

    def score(
        self,
        params: Params,
        memory: Any,
        tokens: Int[Array, "batch hyp time"],
        mask: Bool[Array, "batch hyp time"],
        noise: Noise | None = None,
        capacity: int | None = None,
    ) -> Scored:
        """Teacher forcing. If `mask` has at most `capacity` positions, only that many need the softmax."""

    def map_members(self, function: Callable[[Generator, Params, Noise], Any], params: Params, noise: Noise) -> Any:
        """`function` of each member that can learn alone, with the results stacked as the weights are."""
        return function(self, params, noise)


@dataclass(frozen=True)
class RewardBatch:
    """What a reward is given: each list, and each array's first axis, has one entry for each output to score."""

    sources: list[str]
    outputs: list[str]
    references: list[str]
    source_tokens: list[list[str]]
    output_tokens: list[list[str]]
    reference_tokens: list[list[str]]
    # The discriminator's verdict on each output, where there is one.
    discriminator_logits: Float[np.ndarray, " outputs"] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def from_ids(
        cls,
        output_ids: Int[np.ndarray, "outputs time"],
        reference_ids: Int[np.ndarray, "outputs target"],
        texts: Callable[[], Sequence[list[Any]]],
        discriminator_logits: Float[np.ndarray, " outputs"] | None = None,
    ) -> RewardBatch:
        """Built-in rewards read only ids, so `texts` is asked for the six lists, in order, when one is first read."""
        batch = object.__new__(cls)
        vars(batch).update(_ids=(output_ids, reference_ids), _texts=texts, discriminator_logits=discriminator_logits)
        return batch

    @property
    def output_ids(self) -> Int[np.ndarray, "outputs time"]:
        """Word ids, as `Tokenizer.word_ids` gives them. An output and its reference give one word the same id."""
        return self._ids[0]

    @property
    def reference_ids(self) -> Int[np.ndarray, "outputs target"]:
        return self._ids[1]

    def copy(self) -> RewardBatch:
        """For a function that may change what it is given."""
        logits = None if self.discriminator_logits is None else self.discriminator_logits.copy()

        def texts() -> list[list[Any]]:
            return [[entry[:] for entry in getattr(self, name)] for name in _REWARD_LISTS]

        return self.from_ids(self.output_ids.copy(), self.reference_ids.copy(), texts, logits)

    @cached_property
    def _ids(self) -> tuple[Int[np.ndarray, "outputs time"], Int[np.ndarray, "outputs time"]]:
        rows, count = [*self.output_tokens, *self.reference_tokens], len(self.output_tokens)
        ids, numbers = np.full((len(rows), max(map(len, rows), default=0)), PAD, np.int32), dict[str, int]()
        for row, words in zip(ids, rows, strict=True):
            row[: len(words)] = [numbers.setdefault(word, _FIRST_WORD_ID + len(numbers)) for word in words]
        return ids[:count], ids[count:]

    def __getattr__(self, name: str) -> Any:
        if name not in _REWARD_LISTS:
            raise AttributeError(f"a RewardBatch has no {name!r}; it has {', '.join(_REWARD_LISTS)}")
        vars(self).update(zip(_REWARD_LISTS, self._texts(), strict=True))
        return vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        """A reward may send its batch to other processes."""
        lists = [getattr(self, name) for name in _REWARD_LISTS]
        return RewardBatch, (*lists, self.discriminator_logits), {"_ids": self._ids}


_REWARD_LISTS = ("sources", "outputs", "references", "source_tokens", "output_tokens", "reference_tokens")
_FIRST_WORD_ID = 4  # After the special tokens of `text.vocabulary`.


class Reward(Protocol):
    """How good each output is, on the host. Higher is better."""

    def __call__(self, batch: RewardBatch, /) -> npt.ArrayLike | Mapping[str, npt.ArrayLike]:
        """A number for each output, or named parts: the reward is then the part "reward", or else their sum."""


class Metric(Protocol):
    """Judges printed headlines, on the host. Higher is better."""

    def __call__(
        self, outputs: list[str], references: list[list[str]], sources: list[str], /
    ) -> Sequence[float] | Float[np.ndarray, " examples"]:
        """A number for each example. `references[i]` has all of example i's references."""
