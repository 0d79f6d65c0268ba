"""Pairs as ids into a lexicon of all their forms, which no choice of vocabulary changes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from jaxtyping import Int

from jaxsumm.data.ragged import Ragged
from jaxsumm.text.cleaning import lower_case
from jaxsumm.text.tokens import SENTENCE_OPENERS, split_on_spaces, tokenize
from jaxsumm.text.vocabulary import word_of

_TEXT_SEPARATOR = b"\xff"  # never part of UTF-8

Texts = tuple[str, ...]
"""A source, then its references."""

_HEADLINESE_RATIO = 4


@dataclass(frozen=True)
class Lexicon:
    """Form `i` is `forms[i]`, and its word is `words[form_words[i]]`."""

    forms: Sequence[str]
    words: Sequence[str]
    form_words: Int[np.ndarray, " forms"]

    @classmethod
    def from_forms(cls, forms: Sequence[str]) -> "Lexicon":
        words = numbering()
        form_words = np.fromiter((words[word_of(form)] for form in forms), np.int32)
        return cls(forms, list(words), form_words)

    def spell(self, form_ids: Int[np.ndarray, " length"]) -> tuple[str, ...]:
        return tuple(self.forms[form] for form in form_ids.tolist())


@dataclass(frozen=True)
class EncodedPairs:
    """The form ids of each source and its first reference, and all their texts, uncut, as bytes."""

    sources: Ragged
    targets: Ragged
    texts: Ragged

    @classmethod
    def open(cls, folder: Path, size: int) -> "EncodedPairs":
        return cls(
            Ragged.open(folder / "sources", np.int32, size),
            Ragged.open(folder / "targets", np.int32, size),
            Ragged.open(folder / "texts", np.uint8, size),
        )

    def append_to(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name, rows in vars(self).items():
            rows.append_to(folder / name)

    def renumbered(self, form_ids: Int[np.ndarray, " forms"]) -> "EncodedPairs":
        sources, targets = (Ragged(form_ids[rows.values], rows.offsets) for rows in (self.sources, self.targets))
        return EncodedPairs(sources, targets, self.texts)

    def original(self, index: int) -> Texts:
        return tuple(text.decode() for text in self.texts[index].tobytes().split(_TEXT_SEPARATOR))


def numbering() -> defaultdict[str, int]:
    """A dictionary that gives each new key the next number."""
    return defaultdict(count().__next__)


def encode_pairs(
    pairs: Sequence[Texts], tokenized: bool, max_source_tokens: int, max_target_tokens: int
) -> tuple[EncodedPairs, list[str], int]:
    """Return the pairs, the forms that their ids stand for, and how many sources were cut.

    A target keeps one token too many, which takes the place of its end token.
    """
    forms = numbering()

    def encode(texts: Iterable[str], limit: int) -> tuple[Ragged, int]:
        ids: list[int] = []
        lengths, cut = [], 0
        for text in texts:
            tokens = split_on_spaces(text, limit + 1) if tokenized else tokenize(text, False, limit + 1)
            if len(tokens) > limit:
                tokens.pop()
                cut += 1
            ids += map(forms.__getitem__, tokens)
            lengths.append(len(tokens))
        return Ragged.from_lengths(np.fromiter(ids, np.int32, len(ids)), lengths), cut

    sources, cut_sources = encode((pair[0] for pair in pairs), max_source_tokens)
    targets, _ = encode((pair[1] for pair in pairs), max_target_tokens + 1)
    records = [_TEXT_SEPARATOR.join(map(str.encode, pair)) for pair in pairs]
    texts = Ragged.from_lengths(np.frombuffer(b"".join(records), np.uint8), map(len, records))
    # In tokenised text every form has its space, which is cheaper to add once a form than once a token.
    return EncodedPairs(sources, targets, texts), [" " * tokenized + form for form in forms], cut_sources


def count_forms(pairs: EncodedPairs, forms: Sequence[str]) -> Int[np.ndarray, "forms 3"]:
    """How often each form stands inside a source's sentence, at the start of one, and in a target."""
    sources = pairs.sources
    opens_sentence = np.array([form.lstrip(" ") in SENTENCE_OPENERS for form in forms])
    starts = np.append(True, opens_sentence[sources.values])
    starts[sources.offsets] = True
    places = sources.values[~starts[:-1]], sources.values[starts[:-1]], pairs.targets.values
    return np.stack([np.bincount(ids, minlength=len(forms)) for ids in places], axis=1)


def rank_words(lexicon: Lexicon, counts: Int[np.ndarray, "forms 3"]) -> list[tuple[str, int, str]]:
    """Each counted word with its count and usual spelling, most frequent first, ties in alphabetical order.

    The inside of a sentence decides the spelling. Failing that, a word that only ever starts a sentence is most
    likely a name. Headlines have a case of their own, so they vouch only for a spelling such as "eBay". A word
    that is far commoner in headlines than in sources is no name if they also have it in lower case: "sells", beside
    "Haskins and Sells".
    """
    seen: defaultdict[int, dict[str, tuple[int, ...]]] = defaultdict(dict)
    for form, word, places in zip(lexicon.forms, lexicon.form_words.tolist(), counts.tolist(), strict=True):
        spelling = form.lstrip(" ")
        earlier = seen[word].get(spelling, (0, 0, 0))
        seen[word][spelling] = tuple(a + b for a, b in zip(earlier, places, strict=True))

    ranked = []
    for word, spellings in seen.items():
        (inside, at_start, _), usual = max((places, spelling) for spelling, places in spellings.items())
        if not inside and not at_start and (usual.isupper() or usual.istitle()):
            usual = usual.title() if "." in usual else lower_case(usual)  # "S.AFRICA"
        total, in_headlines = sum(map(sum, spellings.values())), sum(places[2] for places in spellings.values())
        often_lower = inside < _HEADLINESE_RATIO * spellings.get(lower_case(usual), (0,))[0]
        if usual.istitle() and often_lower and in_headlines > _HEADLINESE_RATIO * (total - in_headlines):
            usual = lower_case(usual)
        if total:
            ranked.append((lexicon.words[word], total, usual))
    return sorted(ranked, key=lambda entry: (-entry[1], entry[0]))
