"""Any runs of tokens to well-formed lines: their clitics, their quotes and brackets, and their spaces."""

import unicodedata
from functools import cache
from itertools import chain, groupby, starmap
from typing import Any, NamedTuple

import numpy as np

from jaxsumm.interfaces import CONTINUES_WORD, JOINS_WORDS, STARTS_WORD
from jaxsumm.text.cleaning import straighten
from jaxsumm.text.clitics import CLITICS, NEGATED_STEMS, NEVER_POSSESS, WHOLE_VERBS, after_host
from jaxsumm.text.marks import (
    CLOSES,
    MARKS,
    NO_ROLE,
    OPENER_OF,
    OPENS,
    QUOTES,
    STANDS_ALONE,
    Mark,
    paired,
    parts,
    quote_roles,
)
from jaxsumm.text.spelling import NOWHERE, Reading
from jaxsumm.text.strings import Flags, Indices, Strings
from jaxsumm.text.tokens import NEGATION
from jaxsumm.text.vocabulary import HYPHEN

_STOPS = frozenset(",;:.!?")
_NEVER_AT_AN_END = frozenset([*",;:-–—/", "--"])
_MAY_STRAY, _FULL_STOPS = _STOPS | _NEVER_AT_AN_END, _STOPS - _NEVER_AT_AN_END
_GLUED_TO_LEFT = frozenset({*CLITICS, *_STOPS, *"%>…/", "..."})
_GLUED_TO_RIGHT = frozenset("<¿¡/")
_STEMS, _VERBS, _NO_WORDS = frozenset(WHOLE_VERBS), frozenset(NEGATED_STEMS), frozenset(NEGATED_STEMS.values())


class Tokens(NamedTuple):
    """Lines end to end, with a blank after each."""

    text: Strings
    line: Indices
    place: Indices  # Where the source has it.
    is_hyphen: Flags
    part: Indices  # Which part it is of a token that had marks inside.
    is_last_part: Flags
    role: Indices  # Of a quote or a bracket.

    def at(self, index: Any) -> "Tokens":
        return Tokens._make(column[index] for column in self)

    def around(self, index: Indices) -> tuple["Tokens", "Tokens", "Tokens"]:
        return self.at(index - 1), self.at(index), self.at(index + 1)

    @property
    def word(self) -> Strings:
        return self.text.map(str.lower)


def punctuate(tokens: Tokens, sources: Reading) -> Tokens:
    """The tokens to print."""
    is_unsettled = np.ones(len(sources.starts), bool)
    while is_unsettled.any():  # What one rule changes may leave work for another.
        is_changed = np.zeros_like(is_unsettled)
        for concerns, rule in _RULES:
            at = np.flatnonzero(tokens.text.test(concerns))
            if len(at := at[is_unsettled[tokens.line[at]]]):
                mended = rule(tokens, at, sources)
                differs = ~mended.equal(tokens.text[at])
                is_changed[tokens.line[at[differs]]] = True
                tokens = _replaced(tokens, at[differs], mended[differs])
        is_unsettled = is_changed
    return tokens


def spaces(tokens: Tokens, sources: Reading) -> Flags:
    """Whether a space stands between each token and the one before."""
    return np.append(False, _are_spaced(tokens.at(slice(-1)), tokens.at(slice(1, None)), sources))


def boundary(word: str) -> int:
    """What a search can tell of a word's spacing, without its neighbours."""
    word, closers = straighten(word), {*OPENER_OF, *_GLUED_TO_LEFT}
    is_glued = word == HYPHEN or word in closers or word[:1] == "'" or closers.issuperset(word)
    glues_next = word == HYPHEN or word in _GLUED_TO_RIGHT or word in MARKS - closers or _ends_in_currency(word)
    return (CONTINUES_WORD if is_glued else STARTS_WORD) | JOINS_WORDS * glues_next


def in_parts(text: Strings, line: Indices, place: Indices, is_hyphen: Flags) -> Tokens:
    """With each quote and bracket a token of its own."""
    counts = text.count(_count_parts)
    whole = np.arange(len(text)).repeat(counts)
    part = np.arange(len(whole)) - (counts.cumsum() - counts)[whole]
    is_last, roles = part == counts[whole] - 1, np.full(len(whole), NO_ROLE, np.int8)
    tokens = Tokens(text[whole], line[whole], place[whole], is_hyphen[whole], part, is_last, roles)
    tokens.text[(part > 0) | ~is_last] = text.table.of([*chain.from_iterable(map(parts, text[counts > 1]))])
    return tokens


def _replaced(tokens: Tokens, at: Indices, text: Strings) -> Tokens:
    """With words of our own in place of some tokens. A blank drops its token."""
    tokens.text[at], tokens.place[at], tokens.part[at], tokens.is_last_part[at] = text, NOWHERE, 0, True
    dropped = at[text.is_blank]
    return tokens.at(np.delete(np.arange(len(tokens.line)), dropped)) if len(dropped) else tokens


def _follows(left: Tokens, right: Tokens) -> Flags:
    """Whether they are neighbours in the source."""
    is_next_token = (right.place == left.place + 1) & left.is_last_part & (right.part == 0)
    return is_next_token | (_are_one_token(left, right) & (left.place != NOWHERE))


def _are_one_token(left: Tokens, right: Tokens) -> Flags:
    return (right.place == left.place) & (right.part == left.part + 1)


def _are_spaced(left: Tokens, right: Tokens, sources: Reading) -> Flags:
    """Neighbours in the source are spaced as they are there, and the rest by the rules of English."""
    is_price = left.text.test(_ends_in_currency) & right.text.test(_starts_with_digit)
    is_glued = left.is_hyphen | right.is_hyphen | left.text.among(_GLUED_TO_RIGHT) | right.word.among(_GLUED_TO_LEFT)
    is_glued |= is_price | (_are_one_token(left, right) & (left.place == NOWHERE))
    as_in_source = _follows(left, right)

    at = np.flatnonzero(left.role | right.role)
    first, second = left.at(at), right.at(at)
    is_glued[at] |= (second.role == STANDS_ALONE) & first.word.test(str.endswith, "s")
    is_closed = (first.role == CLOSES) & first.text.among(QUOTES) & second.text.test(_starts_with_alnum)
    is_opened = (second.role == OPENS) & second.text.among(QUOTES) & first.text.test(_ends_in_alnum)
    as_in_source[at] &= ~(is_closed | is_opened)  # The quote has another role than in the source.

    has_space_there = sources.forms[right.place].test(str.startswith, " ") & (right.part == 0)
    return np.where(as_in_source, has_space_there, ~is_glued) & (left.role != OPENS) & (right.role != CLOSES)


def _mended_clitics(tokens: Tokens, at: Indices, sources: Reading) -> Strings:
    """A clitic that cannot be glued is spelled out. So is the "wo" of "won't", and "will n't" becomes "won't"."""
    before, token, after = tokens.around(at)
    word, is_negated = token.word, after.word.equal(NEGATION)
    was_negated = token.is_last_part & sources.forms[token.place + 1].test(_starts_with_negation)
    is_stem = word.among(_STEMS) & (was_negated | ((token.place == NOWHERE) & token.text.among(_NO_WORDS)))
    text = token.text.unless(np.where(is_negated, word.among(_VERBS), is_stem), word.map(_other_form))
    is_loose = word.among(CLITICS) & ~_follows(before, token)
    text[is_loose] = text.table.of(list(map(after_host, before.text[is_loose], token.text[is_loose])))
    return text


def _paired_marks(tokens: Tokens, at: Indices, sources: Reading) -> Strings:
    """Give each mark its role, and drop those that have no partner."""
    before, token, after = tokens.around(at)
    has_left, has_right = _follows(before, token), _follows(token, after)
    roles_in, source_roles = cache(lambda line: quote_roles(sources.source(line))), [NO_ROLE] * len(at)
    for index in np.flatnonzero(token.text.among(QUOTES) & (has_left | has_right)).tolist():
        line = token.line[index]
        role, leads = roles_in(line)[token.place[index] - sources.starts[line], token.part[index]]
        source_roles[index] = role if (has_right if leads else has_left)[index] else NO_ROLE
    may_possess = before.word.test(_is_plural) & ~after.text.is_blank & ~after.text.among(_STOPS)
    marks = starmap(Mark, zip(at.tolist(), token.text, source_roles, may_possess.tolist(), strict=True))
    lines = ([next(marks) for _ in own] for _, own in groupby(token.line.tolist()))
    tokens.role[at] = roles = np.fromiter(chain.from_iterable(map(paired, lines)), np.int8)
    return token.text.only(roles != NO_ROLE)


def _without_strays(tokens: Tokens, at: Indices, sources: Reading) -> Strings:
    """Drop the punctuation that follows nothing, or leads to nothing."""
    before, token, after = tokens.around(at)
    is_first, is_last = before.text.is_blank | (before.role == OPENS), after.text.is_blank | (after.role == CLOSES)
    cannot_end, leads_on = token.text.among(_NEVER_AT_AN_END), _follows(token, after)
    is_in_a_quote = token.text.equal(",") & after.text.among(QUOTES)  # "No," he says
    is_in_a_quote[is_in_a_quote] = ~tokens.text[at[is_in_a_quote] + 2].is_blank
    cases = [
        (is_first, ~leads_on | _are_spaced(token, after, sources) | token.is_hyphen),
        (cannot_end & after.text.among(_STOPS), ~leads_on),
        (before.text.among(_FULL_STOPS) & token.text.among(_FULL_STOPS), ~_follows(before, token)),
        (is_last, cannot_end & ~is_in_a_quote),
    ]
    conditions, is_stray = zip(*cases, strict=True)
    return token.text.only(~np.select(conditions, is_stray, default=False))


def _is_clitic_or_verb(text: str) -> bool:
    return (word := text.lower()) in CLITICS or word in _STEMS or word in _VERBS


_RULES = (
    (_is_clitic_or_verb, _mended_clitics),
    (MARKS.__contains__, _paired_marks),
    (_MAY_STRAY.__contains__, _without_strays),
)


def _count_parts(text: str) -> int:
    return len(parts(text)) or 1


def _other_form(word: str) -> str:
    return WHOLE_VERBS.get(word) or NEGATED_STEMS.get(word, word)


def _is_plural(word: str) -> bool:
    return word.endswith("s") and word != "'s" and word not in NEVER_POSSESS


def _starts_with_negation(form: str) -> bool:
    return parts(form.lstrip(" ").lower())[:1] == [NEGATION]


def _starts_with_digit(text: str) -> bool:
    return text[:1].isdigit()


def _starts_with_alnum(text: str) -> bool:
    return text[:1].isalnum()


def _ends_in_alnum(text: str) -> bool:
    return text[-1:].isalnum()


def _ends_in_currency(text: str) -> bool:
    return bool(text) and unicodedata.category(text[-1]) == "Sc"
