"""The words and tags that a model knows, and their ids."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

from jaxsumm.errors import UserError
from jaxsumm.interfaces import PAD, SPECIAL_COUNT, SpecialIds
from jaxsumm.text.capitals import INSIDE, Capitals
from jaxsumm.text.cleaning import fold_case, straighten
from jaxsumm.text.memo import memoized

# The special tokens are indices with no spelling, so no text can be read as one.
UNK, BOS, EOS = range(PAD + 1, SPECIAL_COUNT)
SPECIAL_IDS = SpecialIds(start=BOS, end=EOS, unprintable=(PAD, UNK, BOS))
NO_TAG = ""
HYPHEN = "\N{HYPHEN}"
FORMAT_VERSION = 1

_DIGIT = re.compile("[0-9]")


def word_of(form: str) -> str:
    """Fold a form's case and spacing away. The glued hyphen of "three-day" stays apart from a free-standing "-"."""
    if form == "-":
        return HYPHEN
    word = fold_case(form.lstrip(" "))
    return "unk" if word == "<unk>" else word


def tag_set(tags: Iterable[str]) -> tuple[str, ...]:
    """Entry 0 stands for padding and for any tag outside the set."""
    return (NO_TAG, *sorted(set(tags) - {NO_TAG}))


@dataclass(frozen=True)
class Vocabulary:
    """`words[i]` has id `SPECIAL_COUNT + i`. `spellings` has the words that are usually spelled another way."""

    words: tuple[str, ...] = field(repr=False)
    spellings: dict[str, str] = field(default_factory=dict, repr=False)
    tokenized: bool = True
    tags: dict[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    tagger: str | None = None
    long_headline: int | None = None  # Of 100 training headlines, 99 have no more tokens than this.
    pretrained: dict[str, Any] | None = field(default=None, repr=False)  # A T5's origin, sizes and pieces.
    capitals: Capitals | None = field(default=None, repr=False)  # Of the training headlines. 0.1.0 learnt none.
    drops_denials: bool = False  # Its headlines mostly leave out a source's negation, as the titles of papers do.
    by_character: bool = True  # Scripts without spaces are split by character. Earlier releases did not.

    @classmethod
    def from_words(
        cls, words: Iterable[str], tags: Mapping[str, Iterable[str]] | None = None, tokenized: bool = True
    ) -> "Vocabulary":
        """Number `words` in order, each spelled as given. `tags` lists each stream's tags."""
        spellings: dict[str, str] = {}
        for spelling in words:
            spellings.setdefault(word_of(" " + spelling), spelling)
        return cls(
            tuple(spellings),
            {word: spelling for word, spelling in spellings.items() if spelling != word},
            tokenized,
            {stream: tag_set(names) for stream, names in (tags or {}).items()},
        )

    def __len__(self) -> int:
        return SPECIAL_COUNT + len(self.words)

    def id_of(self, word: str) -> int:
        """A word's id, or UNK. If the corpus had `#` for every digit, "2020" is read as "####"."""
        word = _DIGIT.sub("#", word) if self._digits_masked else word
        return self._ids.get(word) or self._ids.get(straighten(word), UNK)

    def word(self, word_id: int) -> str:
        return self.words[word_id - SPECIAL_COUNT]

    def spelling(self, word_id: int) -> str:
        word = self.word(word_id)
        return self.spellings.get(word, word)

    @cached_property
    def id_of_form(self) -> Callable[[str], int]:
        def find(form: str) -> int:
            # Earlier releases kept words apart that differ only in the dot of an i.
            unfolded = None if form.isascii() else self._ids.get(form.lstrip(" ").casefold())
            return unfolded or self.id_of(word_of(form))

        return memoized(find)

    @cached_property
    def usual_spelling(self) -> Callable[[str], str]:
        """How the corpus usually spells a word. An unknown word gives a blank."""
        return memoized(lambda word: "" if (known := self.id_of(word)) == UNK else straighten(self.spelling(known)))

    @cached_property
    def read_as(self) -> Callable[[str], str]:
        """A form's word, which is equal for all the forms that the model reads as one."""
        return memoized(
            lambda form: word_of(form) if (known := self.id_of_form(form)) == UNK else straighten(self.word(known))
        )

    def __getstate__(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # Without the caches.

    def tag_ids(self, stream: str, tags: Sequence[str]) -> list[int]:
        ids = {tag: index for index, tag in enumerate(self.tags[stream])}
        return [ids.get(tag, PAD) for tag in tags]

    @cached_property
    def cased(self) -> bool:
        return any(spelling != spelling.lower() for word, spelling in self.spellings.items() if word != "unk")

    @cached_property
    def in_title_case(self) -> bool:
        return self.capitals is not None and INSIDE in self.capitals.raised

    @cached_property
    def _ids(self) -> dict[str, int]:
        """If an older run knows a word only with curly quotes or İ, the commonest such form stands for today's."""
        ids = {word: index for index, word in enumerate(self.words, SPECIAL_COUNT)}
        return {fold_case(straighten(word)): index for word, index in reversed(ids.items())} | ids

    @cached_property
    def _digits_masked(self) -> bool:
        words = " ".join(self.words)
        return "##" in words and not _DIGIT.search(words)

    def to_json(self) -> str:
        optional = "pretrained", "capitals", "by_character", "drops_denials"
        saved = {key: value for key, value in asdict(self).items() if value or key not in optional}
        return json.dumps({"format_version": FORMAT_VERSION, **saved})

    @classmethod
    def from_json(cls, text: str) -> "Vocabulary":
        try:
            saved = json.loads(text)
            if saved["format_version"] != FORMAT_VERSION:
                raise UserError(
                    f"The vocabulary has format {saved['format_version']}, but this jaxsumm reads {FORMAT_VERSION}."
                )
            tags = {stream: tuple(names) for stream, names in saved["tags"].items()}
            facts = saved["tagger"], int(saved.get("long_headline") or 0) or None, saved.get("pretrained")
            capitals = Capitals.from_record(saved["capitals"]) if "capitals" in saved else None
            habits = capitals, bool(saved.get("drops_denials"))
            by_character = bool(saved.get("by_character"))
            return cls(
                tuple(saved["words"]), saved["spellings"], saved["tokenized"], tags, *facts, *habits, by_character
            )
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise UserError(f"The vocabulary is damaged: {error!r}") from error
