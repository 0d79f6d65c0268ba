"""Text to forms. A form is a token's spelling, after one space unless it is glued to the token before."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cache
from itertools import chain, islice, pairwise
from numbers import Number
from threading import Lock
from typing import Any

from jaxsumm.config import DataConfig
from jaxsumm.errors import UserError
from jaxsumm.interfaces import Source
from jaxsumm.text.cleaning import UNSPACED, clean, whole_characters
from jaxsumm.text.memo import memoized
from jaxsumm.text.vocabulary import UNK, Vocabulary, word_of

# spaCy takes quadratic time over a run of punctuation, so longer pieces stay whole.
LONGEST_SPLIT_PIECE = 100
NEGATION = "n't"
# What may stand just before a capital that only starts a sentence.
SENTENCE_OPENERS = frozenset({".", "!", "?", ":", "...", "…", '"', "``", "''"})

_SPACY_LOCK = Lock()  # The end of a memory zone frees what any thread has made in it.
_INSPECTED_CHARACTERS = 5000
_CAPITALS_PER_SMALL_LETTER = 3
_INITIALS = re.compile(r"\b([a-z]\.){2,}")
# A character of a script without spaces, or of its punctuation.
UNSPACED_CHARACTER = re.compile(f"([{UNSPACED}\u3001-\u3004\uff01-\uff0f\uff1a-\uff20])")
_SPACE_INSIDE_UNSPACED = re.compile(f"[{UNSPACED}] (?={UNSPACED_CHARACTER.pattern})")
_LONGEST_MEAN_WORD = 7  # In characters. Thai's phrases, which do have spaces between them, are far longer.
_RAW_SIGN = re.compile(
    r"""
    [,.!?'"($%]                             # The mark comes first, since a search skips quickly to a mark.
    ( (?<=[\w.)],)(\s|$)                    # rose, then
    | (?<=\w\w[.!?])["')]*\s*$              # a last word with its full stop
    | (?<=\w')s\b | (?<=\wn')t\b            # bank's, don't
    | (?<=["(])(?<!\S.)\w | (?<=\$)\d | (?<=\d%)
    )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TOKENIZED_SIGN = re.compile(r"(?<![.\s])\s(\.(?!\s\.)|'s|n't|-lrb-|-rrb-|<unk>)(\s|$)", re.IGNORECASE)


def as_texts(texts: Any) -> list[str]:
    """From a list, a column or an iterator. None and NaN are blanks, and an inner list holds one text's parts."""
    if not is_list(texts):
        raise UserError(f"pass a list of texts, not {kind_of(texts)}")
    return [
        "\n".join(map(_as_text, text if isinstance(text, list) else [text]))
        for text in (texts.to_pylist() if hasattr(texts, "to_pylist") else texts)  # Arrow yields scalars of its own.
    ]


def is_list(value: object) -> bool:
    """Whether a loop over it gives its items in their order, and not letters, keys or the names of columns."""
    return isinstance(value, Iterable) and not (isinstance(value, str | bytes | Set) or _has_columns(value))


def kind_of(value: object) -> str:
    """What to call a value that is no list."""
    if isinstance(value, str | bytes):
        return "one string"
    return f"a {type(value).__name__}" + (': pick its column, as in data["text"]' if _has_columns(value) else "")


def tokenize(text: str, tokenized: bool, limit: int, by_character: bool = True) -> list[str]:
    """The first `limit` forms of `text`, once it is cleaned. `by_character` splits scripts such as Chinese."""
    pieces = split_on_spaces(text, limit)
    if tokenized:
        return [" " + piece for piece in pieces]
    split = _split_by_character if by_character else _split_piece
    return list(islice(chain.from_iterable(map(split, pieces)), limit))


def split_on_spaces(text: str, limit: int) -> list[str]:
    return clean(text).split(None, limit)[:limit]


def tokenize_source(text: str, config: DataConfig, vocabulary: Vocabulary) -> Source:
    tokenized = config.tokenized
    if tokenized is None:
        tokenized = looks_tokenized(text)
    if tokenized is None:
        tokenized = vocabulary.tokenized and (vocabulary.cased or not has_capitals(clean(text)))
    return Source(tuple(tokenize(text, tokenized, config.max_source_tokens, vocabulary.by_character)), tokenized)


def has_more_words(text: str, source: Source, limit: int) -> bool:
    """Whether `text` goes on after `source`, which holds its first `limit` tokens at most."""
    if len(source.forms) < limit:
        return False
    return sum(map(len, split_on_spaces(text, limit + 1))) > sum(len(form.lstrip(" ")) for form in source.forms)


def extended_ids(forms: Sequence[str], source: Source, vocabulary: Vocabulary) -> list[int]:
    """The ids of `forms` as words that may be copied from `source`."""
    ids = list(map(vocabulary.id_of_form, forms))
    unknown = in_source = _unknown_words(forms, ids)
    if unknown and forms is not source.forms:
        in_source = _unknown_words(source.forms, list(map(vocabulary.id_of_form, source.forms)))
    first_indices, known = {word: index for index, word in reversed(in_source)}, len(vocabulary)
    for index, word in unknown:
        ids[index] = known + first_indices[word] if word in first_indices else UNK
    return ids


def looks_tokenized(text: str) -> bool | None:
    """None if the text gives no sign. One sign of raw text outweighs any number of the other kind."""
    text = clean(text)
    if len(text) > 2 * _INSPECTED_CHARACTERS:
        text = text[:_INSPECTED_CHARACTERS] + text[-_INSPECTED_CHARACTERS:]
    if _is_segmented(text):
        return True
    if _RAW_SIGN.search(text):
        return False
    # People do type "Acme , Zenith merge", so a free comma counts only in lower-case text.
    return True if _TOKENIZED_SIGN.search(text) or (" , " in text and not has_capitals(text)) else None


def mostly_tokenized(texts: Iterable[str]) -> bool:
    """A vote, in which ten texts without a sign count as one raw text."""
    votes = Counter(map(looks_tokenized, texts))
    return votes[True] > votes[False] + votes[None] / 10


def has_capitals(text: str) -> bool:
    """Gigaword's `UNK` does not count."""
    text = text.replace("UNK", "")
    return text != text.lower()


def is_in_capitals(text: str) -> bool:
    return sum(map(str.isupper, text)) > _CAPITALS_PER_SMALL_LETTER * sum(map(str.islower, text))


def _is_segmented(text: str) -> bool:
    """Whether it is mostly in a script without spaces, and someone has put them between its words."""
    if text.isascii():
        return False
    characters, spaces = len(UNSPACED_CHARACTER.findall(text)), len(_SPACE_INSIDE_UNSPACED.findall(text))
    return spaces > 2 and len(text) / 3 < characters < _LONGEST_MEAN_WORD * spaces


def _unknown_words(forms: Sequence[str], ids: list[int]) -> list[tuple[int, str]]:
    return [(index, word_of(forms[index])) for index, known in enumerate(ids) if known == UNK]


def _has_columns(value: object) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns") or hasattr(value, "column_names")


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeError:
            raise UserError("pass a list of texts: these bytes are not UTF-8") from None
    if isinstance(value, str):
        return whole_characters(value).strip()
    if value is None or type(value).__name__ == "NAType":  # pandas's other blank
        return ""
    if isinstance(value, Number):
        return str(value) if value == value else ""
    raise UserError(f"pass a list of texts, each of them a string, not {kind_of(value)}")


@memoized
def _split_by_character(piece: str) -> tuple[str, ...]:
    """In a script without spaces each character is a token, as it is a word for the scores."""
    if not UNSPACED_CHARACTER.search(piece):
        return _split_piece(piece)
    parts = filter(None, UNSPACED_CHARACTER.split(piece))
    first, *rest = (form.lstrip(" ") for part in parts for form in _split_piece(part))
    return " " + first, *rest


@memoized
def _split_piece(piece: str) -> tuple[str, ...]:
    if piece.isalnum() or len(piece) == 1 or len(piece) > LONGEST_SPLIT_PIECE:
        return (" " + piece,)
    # Masked digits stay together as digits do, and "u.s." as "U.S." does.
    shown = _INITIALS.sub(lambda initials: initials[0].upper(), piece.replace("#", "0"))
    with _SPACY_LOCK, (tokenizer := _spacy_tokenizer()).vocab.memory_zone():  # or it would keep every string it saw
        # spaCy also cuts between the letters of "wed" and "100M", which no rule of spacing could undo.
        cuts = [
            token.idx
            for token in tokenizer(shown)[1:]
            if not shown[token.idx - 1 : token.idx + 1].isalnum() or token.text.lower() == NEGATION
        ]
    first, *rest = (piece[start:stop] for start, stop in pairwise([0, *cuts, len(piece)]))
    return " " + first, *rest


@cache
def _spacy_tokenizer() -> Any:
    import spacy
    from spacy.symbols import ORTH

    tokenizer: Any = spacy.blank("en").tokenizer
    # Emoticons would swallow the "):" after a bracketed name.
    rules = {text: tokens for text, tokens in tokenizer.rules.items() if not re.search(r"[()\[\]:;=]", text)}
    # A headline in capitals must split as its source does: "WON'T" as "won't", and "INC." as "Inc.".
    capitals = {
        text.upper(): [{ORTH: token[ORTH].upper()} for token in tokens]
        for text, tokens in rules.items()
        if len(text) > 2 and text[0].isalpha() and not text.isalpha()
    }
    tokenizer.rules = {**capitals, **rules, "<unk>": [{ORTH: "<unk>"}]}
    return tokenizer
