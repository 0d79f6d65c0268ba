"""Extended ids, or words, to the text that a person would print. Many lines cost little more than one."""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

import numpy as np
from jaxtyping import Int

from jaxsumm.errors import UserError
from jaxsumm.interfaces import SPECIAL_COUNT, Source, padded
from jaxsumm.text.capitals import with_capitals
from jaxsumm.text.cleaning import PENN_ESCAPES, straighten
from jaxsumm.text.punctuation import in_parts, punctuate, spaces
from jaxsumm.text.spelling import NOWHERE, Reading
from jaxsumm.text.strings import Indices, Strings
from jaxsumm.text.vocabulary import EOS, HYPHEN, Vocabulary, word_of

_RAW_SPELLINGS = PENN_ESCAPES | {"``": '"', "''": '"', "`": "'", HYPHEN: "-"}
_LINES_AT_ONCE = 4096


def words_of(ids: Iterable[int], source: Source, vocabulary: Vocabulary) -> list[str]:
    """The case-folded words before the first EOS. Special tokens give none."""
    return [
        vocabulary.word(token) if token < len(vocabulary) else word_of(source.forms[token - len(vocabulary)])
        for token in map(int, takewhile(lambda token: token != EOS, ids))
        if token >= SPECIAL_COUNT
    ]


def render(ids: Sequence[int], source: Source, vocabulary: Vocabulary) -> str:
    return render_rows(padded([ids]), [source], vocabulary)[0]


def render_rows(ids: Int[np.ndarray, "lines time"], sources: Sequence[Source], vocabulary: Vocabulary) -> list[str]:
    """A line for each row, cased and spaced as its source is. A source that came tokenised gets a tokenised line."""
    return _render(lambda lines, reading: _forms_of_ids(ids[lines], reading, len(vocabulary)), sources, vocabulary)


def render_word_lists(lists: Sequence[Iterable[str]], sources: Sequence[Source], vocabulary: Vocabulary) -> list[str]:
    """The same for words, or for the forms that `tokenize` gives. A word that is new to both keeps its spelling."""

    def forms_of(lines: Indices, reading: Reading) -> Strings:
        return reading.forms.table.of_lines(_as_forms(lists[line]) for line in lines.tolist())

    return _render(forms_of, sources, vocabulary)


def _render(
    forms_of: Callable[[Indices, Reading], Strings], sources: Sequence[Source], vocabulary: Vocabulary
) -> list[str]:
    printed, is_tokenized = np.empty(len(sources), object), np.array([source.tokenized for source in sources], bool)
    for tokenized in False, True:
        alike = np.flatnonzero(is_tokenized == tokenized)
        for start in range(0, len(alike), _LINES_AT_ONCE):
            lines = alike[start : start + _LINES_AT_ONCE]
            with vocabulary.strings.borrowed() as table:
                reading = Reading([sources[line] for line in lines.tolist()], vocabulary, table)
                printed[lines] = _lines(forms_of(lines, reading), reading, vocabulary, tokenized)
    return printed.tolist()


def _lines(forms: Strings, sources: Reading, vocabulary: Vocabulary, tokenized: bool) -> list[str]:
    line = forms.line_numbers()
    text, place = sources.spell(forms, line)
    if tokenized:
        is_spaced = np.ones(len(text), bool)
    else:
        text[place == NOWHERE] = text[place == NOWHERE].map(_raw_spelling)
        is_hyphen = forms.map(vocabulary.read_as).equal(HYPHEN)
        tokens = punctuate(in_parts(text, line, place, is_hyphen), sources)
        text, line, is_spaced = tokens.text, tokens.line, spaces(tokens, sources)
    forms = text.unless(is_spaced & ~np.roll(text.is_blank, 1), text.map(_spaced))
    return forms.unless(sources.cased[line], with_capitals(forms, vocabulary.capitals)).joined_lines()


def _forms_of_ids(ids: Int[np.ndarray, "lines time"], sources: Reading, known: int) -> Strings:
    ids = np.concatenate([ids, np.full((len(ids), 1), EOS)], axis=1)
    time, ends = np.arange(ids.shape[1]), (ids == EOS).argmax(axis=1)[:, None]
    is_kept = ((ids >= SPECIAL_COUNT) & (time < ends)) | (time == ends)
    line, ids = np.arange(len(ids)).repeat(is_kept.sum(axis=1)), ids[is_kept]
    copied = np.flatnonzero(ids >= known)
    line, offsets = line[copied], ids[copied] - known
    if (offsets >= sources.lengths[line]).any():
        raise UserError("an id lies beyond the vocabulary and the words of its text. Are the rows those of the texts?")
    words = Strings(sources.forms.table, ids.astype(np.intp))  # The vocabulary's table numbers its words by their ids.
    words[copied] = sources.forms[sources.starts[line] + offsets].map(word_of)
    forms = words.map(_as_form)
    return forms[~forms.is_blank | (ids == EOS)]


def _as_forms(words: Iterable[str]) -> list[str]:
    words = [word for word in map(straighten, words) if word.strip()]
    # A form that starts with no space is glued, but only a list that has spaces at all can say so.
    return words if any(word.startswith(" ") for word in words) else [" " + word for word in words]


def _as_form(word: str) -> str:
    return "".join(_as_forms([word]))


def _spaced(text: str) -> str:
    return text and " " + text


def _raw_spelling(spelling: str) -> str:
    return _RAW_SPELLINGS.get(spelling.lower(), spelling)
