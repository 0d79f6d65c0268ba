"""The five interfaces, and what passes between them: `Tokenizer`, `Generator`, `Objective`, `Reward` and `Metric`.

Training, decoding, studies and the report know a model only through these.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol, runtime_checkable

import numpy as np
import numpy.typing as npt
from jaxtyping import Bool, Float, Int

from jaxsumm.errors import UserError

if TYPE_CHECKING:  # Preparing data and scoring use this module too, and should not wait for JAX to be imported.
    from jaxtyping import Array, ArrayLike

    from jaxsumm.randomness import Noise

# Every tokenizer pads with this id, and gives it to no part of a text.
PAD = 0
# The word ids that rewards and the discriminator read keep the ids below this for special tokens.
SPECIAL_COUNT = 4
# What `Tokenizer.word_boundaries` says of an id. An opening bracket both starts a word and joins the next token to it.
# INSIDE_WORD marks a subword piece that adds letters or digits, where CONTINUES_WORD may add only punctuation.
CONTINUES_WORD, STARTS_WORD, JOINS_WORDS, INSIDE_WORD = 0, 1, 2, 4
# Searches read a distribution in blocks of this many ids. A width that is a multiple of it saves them a copy.
BLOCK = 128

# A tree of arrays, in nested dictionaries.
Params = dict[str, Any]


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
        """False for the padding rows that fill a batch up to its size."""
        return self.source[..., 0] != PAD


def padded(
    sequences: Sequence[Sequence[int]], rows: int | None = None, width: int | None = None
) -> Int[np.ndarray, "rows width"]:
    """The sequences as a matrix, which by default is just large enough. A sequence longer than `width` is cut."""
    width = width or max([1, *map(len, sequences)])
    matrix = np.full((rows or len(sequences), width), PAD, np.int32)
    for row, ids in enumerate(sequences):
        matrix[row, : len(ids)] = ids[:width]
    return matrix


class Tokenizer(Protocol):
    """Texts to ids and back, on the host. An id may depend on the source, as that of a copied word does."""

    @property
    def special(self) -> SpecialIds: ...

    @property
    def max_source_tokens(self) -> int: ...

    def is_cut(self, text: str, source: Source) -> bool:
        """Whether the model reads only the start of `text`, from which `source` was read."""

    def read(self, texts: Sequence[str]) -> list[Source]: ...

    def source_ids(self, source: Source) -> list[int]:
        """The list is empty for a blank source."""

    def tag_ids(self, source: Source) -> dict[str, list[int]]:
        """For each stream of tags that the generator reads, one tag id for each of `source_ids`."""

    def all_target_ids(self, headlines: Sequence[str], sources: Sequence[Source]) -> list[list[int]]:
        """For each headline, all of its ids, then the end token."""

    def texts(self, ids: Int[np.ndarray, "batch time"], sources: Sequence[Source]) -> list[str]:
        """For each row, the printed headline of its ids before the first end token."""

    def words(self, ids: Sequence[int], source: Source) -> list[str]:
        """The headline of one row of ids, as case-folded words."""

    def tokens(self, ids: Sequence[int], source: Source) -> tuple[list[str], list[str]]:
        """Labels for attention: the source's tokens, which join to its text, and a case-folded token for each id."""

    def word_ids(
        self, ids: Int[np.ndarray, "batch hyp time"], sources: Sequence[Source]
    ) -> Int[np.ndarray, "batch hyp words"]:
        """Headlines as the words that rewards count and the discriminator reads, with the ids of `text.vocabulary`.

        Within one example, equal words outside the vocabulary get one id, from the vocabulary's size up.
        """

    def word_boundaries(self, source: Source) -> Int[np.ndarray, " ids"]:
        """For each id that an output may hold: STARTS_WORD, CONTINUES_WORD, INSIDE_WORD, or JOINS_WORDS (a hyphen)."""

    def printed_widths(self, source: Source) -> Int[np.ndarray, " ids"]:
        """For each id that an output may hold: the characters that it prints, without the space that starts a word."""

    def encode(self, texts: Sequence[str], headlines: Sequence[str] | None = None) -> Batch:
        """One batch, as wide as its longest text and headline."""
        sources = self.read(texts)
        targets = [[] for _ in sources] if headlines is None else self.targets(headlines, sources)
        return self.batch(sources, [self.source_ids(source) for source in sources])._replace(target=padded(targets))

    def targets(self, headlines: Sequence[str], sources: Sequence[Source]) -> list[list[int]]:
        if len(sources) != len(headlines):
            raise UserError(f"{len(sources):,} texts came with {len(headlines):,} headlines")
        return self.all_target_ids(headlines, sources)

    def target_ids(self, headline: str, source: Source) -> list[int]:
        return self.all_target_ids([headline], [source])[0]

    def text(self, ids: Sequence[int], source: Source) -> str:
        return self.texts(padded([ids]), [source])[0]

    def decode(self, ids: Int[ArrayLike, "batch time"], texts: Sequence[str]) -> list[str]:
        """The detokenized headline for each row of ids, given its source text."""
        rows, sources = np.asarray(ids), self.read(texts)
        if len(rows) != len(sources):
            raise UserError(f"{len(sources):,} texts came with {len(rows):,} rows of ids")
        return self.texts(rows, sources)

    def batch(
        self, sources: Sequence[Source], ids: Sequence[Sequence[int]], rows: int | None = None, width: int | None = None
    ) -> Batch:
        """Sources, with their `source_ids`, as a batch with no targets."""
        tags, source = [self.tag_ids(source) for source in sources], padded(ids, rows, width)
        streams = {name: padded([each[name] for each in tags], *source.shape) for name in (tags[0] if tags else ())}
        return Batch(source, streams, source[:, :0])


class Scored(NamedTuple):
    """The result of teacher forcing. Values outside the mask are finite, but meaningless."""

    log_probs: Float[Array, "batch hyp time"]
    mean_log_probs: Float[Array, "batch hyp time"]  # Over the vocabulary, for label smoothing.
    features: Float[Array, "batch hyp time features"]  # What a learned baseline reads.
    losses: dict[str, Float[Array, "batch hyp time"]]  # Auxiliary losses, named as in `loss_weights`.
    extras: dict[str, Float[Array, "batch hyp time ..."]]  # For display: `attention`, and `copied` if it can copy.


@runtime_checkable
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
        """The weight of each of its auxiliary losses, where the likelihood has a weight of 1."""
        return {}

    @property
    def members(self) -> int:
        """The size of an ensemble. If it is above 1, every weight has the members as its first axis."""
        return 1

    @property
    def frozen(self) -> tuple[str, ...]:
        """The top-level weights that training leaves as they are."""
        return ()

    def init(self, seed: ArrayLike) -> Params:
        """Random weights."""

    def encode(self, params: Params, batch: Batch, noise: Noise | None = None) -> Any:
        """The memory of a batch's sources. `noise` brings dropout, and is given only in likelihood training."""

    def start(self, params: Params, memory: Any, hypotheses: int, length: int) -> Any:
        """The state of empty hypotheses that may take up to `length` steps."""

    def step(
        self, params: Params, memory: Any, state: Any, previous: Int[Array, "batch hyp"]
    ) -> tuple[Any, Float[Array, "batch hyp ids"]]:
        """The next state, and the probability of every next token.

        For a hypothesis that they no longer need, searches pass the end token. Its results may be any finite values.
        """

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

    def map_members(self, function: Callable[..., Any], params: Any, noise: Noise | None) -> Any:
        """`function(member, its weights, its noise)` for each member, with the results stacked as the weights are."""
        return function(self, params, noise)


class Needs(NamedTuple):
    """What an objective must find in its batch. The rest is None there, and is not computed."""

    samples: int = 1  # The minimum for each example. `rl.samples` can ask for more.
    greedy: bool = False
    reference: bool = False
    start_policy: bool = False


class Headlines(NamedTuple):
    """Samples or references, as the generator scored them: the fields of `Scored`, with the tokens and their mask."""

    tokens: Int[Array, "batch hyp time"]
    mask: Bool[Array, "batch hyp time"]  # Up to and including the end token. False in padding rows.
    weights: Float[Array, "batch hyp time"]  # The mask, as `loss.average` weighs it.
    log_probs: Float[Array, "batch hyp time"]  # 0 outside the mask.
    mean_log_probs: Float[Array, "batch hyp time"]
    features: Float[Array, "batch hyp time features"]
    losses: dict[str, Float[Array, "batch hyp time"]]
    extras: dict[str, Float[Array, "batch hyp time ..."]]


class ObjectiveBatch(NamedTuple):
    """One shard of a step's examples."""

    real: Bool[Array, " batch"]  # False in padding rows.
    samples: Headlines
    rewards: Float[Array, "batch samples"]
    greedy_rewards: Float[Array, " batch"]
    reference: Headlines  # One hypothesis for each example.
    start_log_probs: Float[Array, "batch samples time"]  # Of the samples, under the phase's first weights.
    params: Params  # The objective's own, if it has an `init`.
    alpha: Float[Array, ""]
    loss_weights: Mapping[str, float]  # The weights of the generator's auxiliary losses.


class Term(NamedTuple):
    """Σ weights × values / Σ weights, over the batches of all devices. It is logged, and `scale` times it is minimised.

    The two arrays have the same axes, of which some may have size 1. No gradient flows through the weights.
    """

    values: Float[Array, "..."]
    weights: Float[Array, "..."] | Bool[Array, "..."]
    scale: float | Float[Array, ""] = 1.0
    auxiliary: bool = False  # It trains only the objective's own weights, and stays out of the logged `loss`.

    @property
    def is_only_logged(self) -> bool:
        return isinstance(self.scale, int | float) and not self.scale


Terms = dict[str, Term]


class Objective(Protocol):
    """A pure function on the device. One with weights of its own also has `init(feature_size)`, which makes them."""

    @property
    def needs(self) -> Needs: ...

    def __call__(self, batch: ObjectiveBatch) -> Terms: ...


class _Columns(dict[str, list[Any]]):
    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(
            f"the corpus has no column {name!r} for rewards, only {list(self)}. Columns of long cells are left out, "
            "and a store from an earlier release has none until it is prepared again"
        )


@dataclass(frozen=True)
class RewardBatch:
    """What a reward is given: each list, and each array's first axis, has one entry for each output to score."""

    sources: list[str]
    outputs: list[str]
    references: list[str]
    source_tokens: list[list[str]]
    output_tokens: list[list[str]]
    reference_tokens: list[list[str]]
    # The discriminator's logit for each output, if the run has a discriminator.
    discriminator_logits: Float[np.ndarray, " outputs"] | None = field(default=None, repr=False, compare=False)
    ended: list[bool] = field(default_factory=list)  # False if a length limit cut the output. All True by default.
    columns: Mapping[str, list[Any]] = field(default_factory=dict)  # The other columns of each output's row.

    def __post_init__(self) -> None:
        vars(self).update(ended=list(self.ended) or [True] * len(self.outputs), columns=_Columns(self.columns))

    @staticmethod
    def from_ids(
        output_ids: Int[np.ndarray, "outputs time"],
        reference_ids: Int[np.ndarray, "outputs target"],
        texts: Callable[[str], Any],
        discriminator_logits: Float[np.ndarray, " outputs"] | None = None,
        known_words: tuple[str, ...] = (),
    ) -> RewardBatch:
        """A batch that calls `texts(name)` to build each of its other fields, when that is first read.

        Detokenizing takes time. The built-in rewards read only ids, and most others read few of the lists.
        """
        ids = _WordIds(output_ids, reference_ids, known_words)
        return _LazyRewardBatch(_ids=ids, _texts=texts, discriminator_logits=discriminator_logits)

    @property
    def output_ids(self) -> Int[np.ndarray, "outputs time"]:
        """Word ids, as `Tokenizer.word_ids` gives them. A word has the same id in an output and in its reference."""
        return self._ids.outputs

    @property
    def reference_ids(self) -> Int[np.ndarray, "outputs target"]:
        return self._ids.references

    @property
    def known_words(self) -> tuple[str, ...]:
        """Word `i` has the id `SPECIAL_COUNT + i`. Higher ids are words outside the vocabulary."""
        return self._ids.known_words

    def copy(self) -> RewardBatch:
        """A copy for a function that may change what it is given."""
        logits = None if self.discriminator_logits is None else self.discriminator_logits.copy()

        def texts(name: str) -> Any:
            value = getattr(self, name)
            return deepcopy(value) if name in ("ended", "columns") else [entry[:] for entry in value]

        return self.from_ids(self.output_ids.copy(), self.reference_ids.copy(), texts, logits, self.known_words)

    @cached_property
    def _ids(self) -> _WordIds:
        """A batch that was made from lists numbers its own words."""
        id_of: dict[str, int] = {}
        rows = [*self.output_tokens, *self.reference_tokens]
        ids = padded([[id_of.setdefault(word, SPECIAL_COUNT + len(id_of)) for word in words] for words in rows])
        count = len(self.output_tokens)
        return _WordIds(ids[:count], ids[count:], tuple(id_of))


class _WordIds(NamedTuple):
    outputs: Int[np.ndarray, "outputs time"]
    references: Int[np.ndarray, "outputs target"]
    known_words: tuple[str, ...]


class _LazyRewardBatch(RewardBatch):
    """What `RewardBatch.from_ids` returns."""

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)  # Any keywords will do, so `dataclasses.replace` can pass the lists themselves.

    sources = cached_property(lambda self: self._texts("sources"))
    outputs = cached_property(lambda self: self._texts("outputs"))
    references = cached_property(lambda self: self._texts("references"))
    source_tokens = cached_property(lambda self: self._texts("source_tokens"))
    output_tokens = cached_property(lambda self: self._texts("output_tokens"))
    reference_tokens = cached_property(lambda self: self._texts("reference_tokens"))
    ended = cached_property(lambda self: self._texts("ended"))
    columns = cached_property(lambda self: _Columns(self._texts("columns")))

    def __reduce__(self) -> tuple[Any, ...]:
        """A reward may send its batch to other processes. It arrives there as a plain `RewardBatch`."""
        return RewardBatch, tuple(getattr(self, each.name) for each in fields(self)), {"_ids": self._ids}


class Reward(Protocol):
    """How good each output is, on the host. Higher is better."""

    def __call__(self, batch: RewardBatch, /) -> npt.ArrayLike | Mapping[str, npt.ArrayLike]:
        """A number for each output, or named parts: the reward is then the part "reward", or else their sum."""


class Metric(Protocol):
    """Scores printed headlines, on the host. Higher is better."""

    def __call__(
        self, outputs: list[str], references: list[list[str]], sources: list[str], /
    ) -> Sequence[float] | Float[np.ndarray, " examples"]:
        """A number for each example. `references[i]` has all of example i's references."""
