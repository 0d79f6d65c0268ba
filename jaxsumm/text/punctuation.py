"""Any run of tokens to a well-formed line: its clitics, its quotes and brackets, and its spaces."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from jaxsumm.text.tokens import NEGATION

_OPENS, _CLOSES, _STANDS_ALONE = "opens", "closes", "stands alone"
_OPENER_OF = {")": "(", "]": "[", "}": "{", "»": "«", '"': '"', "'": "'"}
_MARKS = {*_OPENER_OF, *_OPENER_OF.values()}
# spaCy leaves some marks inside a token, as in `said:"no`. An apostrophe between letters is no mark.
_MARK = re.compile(r"""([()\[\]{}«»"]|(?<![\w.])'|'(?!\w))""")
_DECADE = re.compile(r"\d\ds?")

_SUBJECTS = "i you he she it we they who what that there"
# Each clitic: the word that it stands for, and the words that take it.
_CLITICS = {
    NEGATION: ("not", "do does did is are was were has have had could would should might must need ca wo sha"),
    "'re": ("are", "you we they who what"),
    "'ve": ("have", "i you we they who could would should might must"),
    "'ll": ("will", _SUBJECTS),
    "'d": ("would", _SUBJECTS),
    "'m": ("am", "i"),
}
_WHOLE_VERBS = {"ca": "can", "wo": "will", "sha": "shall", "ai": "is"}
_NEGATED_STEMS = {"can": "ca", "will": "wo", "shall": "sha"}
_NEVER_POSSESS = frozenset(
    "a an and as at by for from has in is its of on or says the to was with".split()  # noqa: SIM905
)

_STOPS = frozenset(",;:.!?")
_NEVER_AT_AN_END = frozenset([*",;:-–—/", "--"])
_GLUED_TO_LEFT = {*_CLITICS, "'s", *_STOPS, *"%>…/", "..."}
_GLUED_TO_RIGHT = {*"<¿¡/"}


class Token(NamedTuple):
    text: str
    place: int | None  # Where the source has it.
    is_hyphen: bool = False
    part: int = 0  # Which part it is of a token that had marks inside.
    role: str | None = None  # Of a quote or a bracket.

    @property
    def word(self) -> str:
        return self.text.lower()


def punctuate(tokens: Sequence[Token], source: Sequence[str]) -> list[str]:
    """The forms to print. Neighbours in `source` are spaced as they are there, and the rest by the rules of English."""
    if all(token.text.isalnum() and token.word not in _WHOLE_VERBS for token in tokens):  # Most have nothing to mend.
        places = [None, *(token.place for token in tokens)]
        glued = (left is not None and right == left + 1 and source[right][0] != " " for left, right in pairwise(places))
        return [" " * (not is_glued) + token.text for is_glued, token in zip(glued, tokens, strict=True)]
    reading = _SourceMarks(source)
    tokens = [part for token in tokens for part in _parts(token)]
    while True:  # What one rule drops may leave work for another.
        mended = _without_strays(_paired(_with_clitics_mended(tokens, reading), reading), reading)
        if mended == tokens:
            spaces = [True, *(reading.spaced(left, right) for left, right in pairwise(tokens))]
            return [" " * space + token.text for space, token in zip(spaces, tokens, strict=False)]
        tokens = mended


def _parts(token: Token) -> list[Token]:
    if token.text.isalnum() or token.word in _GLUED_TO_LEFT:
        return [token]
    return [token._replace(text=text, part=part) for part, text in enumerate(filter(None, _MARK.split(token.text)))]


class _SourceMarks:
    """Which tokens follow each other in a source, with a space or not, and what its quotes do."""

    def __init__(self, forms: Sequence[str]) -> None:
        self._tokens = [part for place, form in enumerate(forms) for part in _parts(Token(form.lstrip(" "), place))]
        self._index = {(token.place, token.part): index for index, token in enumerate(self._tokens)}
        self._spaced = [not token.part and forms[token.place or 0].startswith(" ") for token in self._tokens]
        self._roles: dict[int, str] = {}
        is_open = {'"': False, "'": False}
        for index, token in enumerate(self._tokens):
            if token.text in is_open:
                self._roles[index] = role = self._quote_role(index, is_open[token.text])
                is_open[token.text] = is_open[token.text] if role == _STANDS_ALONE else role == _OPENS

    def follows(self, left: Token | None, right: Token | None) -> bool:
        first, second = (token and self._index.get((token.place, token.part)) for token in (left, right))
        return first is not None and second == first + 1

    def next_word(self, token: Token) -> str | None:
        index = self._index.get((token.place, token.part), len(self._tokens)) + 1
        return self._tokens[index].word if index < len(self._tokens) else None

    def role(self, before: Token | None, quote: Token, after: Token | None) -> str | None:
        """What a quote does in the source, if it is still beside the word that it is glued to there."""
        role = self._roles.get(self._index.get((quote.place, quote.part), -1))
        leads = role == _OPENS or (role == _STANDS_ALONE and self._spaced[self._index[quote.place, quote.part]])
        return role if (self.follows(quote, after) if leads else self.follows(before, quote)) else None

    def spaced(self, left: Token, right: Token) -> bool:
        if left.role == _OPENS or right.role == _CLOSES:
            return False
        is_quote_moved = (left.role == _CLOSES and left.text in "\"'" and right.text[0].isalnum()) or (
            right.role == _OPENS and right.text in "\"'" and left.text[-1].isalnum()
        )
        if self.follows(left, right) and not is_quote_moved:
            return self._spaced[self._index[right.place, right.part]]
        is_price = unicodedata.category(left.text[-1]) == "Sc" and right.text[0].isdigit()
        is_possessive = right.role == _STANDS_ALONE and left.word.endswith("s")
        is_one_token = right.part > 0 and left.part == right.part - 1 and left.place is right.place is None
        is_glued = left.is_hyphen or right.is_hyphen or left.word in _GLUED_TO_RIGHT or right.word in _GLUED_TO_LEFT
        return not (is_price or is_possessive or is_one_token or is_glued)

    def _quote_role(self, index: int, is_open: bool) -> str:
        before, after = self._tokens[index - 1].word, self._tokens[index + 1 : index + 2]
        follows_word = not self._spaced[index] and (before[-1].isalnum() or before[-1] in ".,!?%)…")
        if follows_word and is_open:
            return _CLOSES
        if follows_word:  # banks' or 12"
            is_plain = before[-1].isdigit() or (self._tokens[index].text == "'" and before[0].isalpha())
            return _STANDS_ALONE if is_plain else _CLOSES
        if not after or self._spaced[index + 1]:
            return _CLOSES if is_open else _OPENS
        is_closed_later = any(token.text == "'" for token in self._tokens[index + 1 :])
        is_decade = self._tokens[index].text == "'" and _DECADE.fullmatch(after[0].word) and not is_closed_later
        return _STANDS_ALONE if is_decade else _OPENS


def _with_neighbours(tokens: Sequence[Token]) -> Iterator[tuple[Token | None, Token, Token | None]]:
    return zip([None, *tokens], tokens, [*tokens[1:], None], strict=False)


def _with_clitics_mended(tokens: Sequence[Token], source: _SourceMarks) -> list[Token]:
    """A clitic that cannot be glued is spelled out, so that a negation is never lost. So is the "wo" of "won't"."""
    mended = []
    for before, token, after in _with_neighbours(tokens):
        host, is_negated = before.word if before else "", bool(after and after.word == NEGATION)
        is_stem = source.next_word(token) == NEGATION or (token.place is None and token.text in ("ca", "wo", "sha"))
        if token.word in _WHOLE_VERBS and is_stem and not is_negated:
            token = Token(_WHOLE_VERBS[token.word], None)
        elif token.word in _NEGATED_STEMS and is_negated:
            token = Token(_NEGATED_STEMS[token.word], None)
        elif source.follows(before, token):
            pass
        elif token.word in _CLITICS:
            word, hosts = _CLITICS[token.word]
            token = token if _NEGATED_STEMS.get(host, host) in hosts.split() else Token(word, None)
        elif token.word == "'s" and (host in _NEVER_POSSESS or "'" in host[:2] or not host.rstrip(".")[-1:].isalnum()):
            continue
        mended.append(token)
    return mended


def _paired(tokens: Sequence[Token], source: _SourceMarks) -> list[Token]:
    """A mark with no partner is dropped: to close a quote would be to guess which words were said."""
    roles: dict[int, str] = {}
    opened: list[int] = []
    for index, (before, token, after) in enumerate(_with_neighbours(tokens)):
        if token.text not in _MARKS:
            continue
        partners = [depth for depth, other in enumerate(opened) if tokens[other].text == _OPENER_OF.get(token.text)]
        role = source.role(before, token, after)
        if _OPENER_OF.get(token.text) != token.text:
            role = _CLOSES if token.text in _OPENER_OF else _OPENS
        elif role is None:
            ends_in_s = before and before.word.endswith("s") and before.word not in ("'s", *_NEVER_POSSESS)
            is_odd_one = sum(other.text == "'" for other in tokens[index:]) % 2
            is_possessive = token.text == "'" and ends_in_s and is_odd_one and after and after.text not in _STOPS
            role = _CLOSES if partners else _STANDS_ALONE if is_possessive else _OPENS
        if role == _STANDS_ALONE:
            roles[index] = role
        elif role == _OPENS:
            opened = [other for depth, other in enumerate(opened) if depth not in partners] + [index]
        elif partners:
            opener, opened = opened[partners[-1]], opened[: partners[-1]]
            if any(inner.text not in _MARKS for inner in tokens[opener:index]):
                roles |= {opener: _OPENS, index: _CLOSES}
    return [
        token._replace(role=roles.get(index))
        for index, token in enumerate(tokens)
        if token.text not in _MARKS or index in roles
    ]


def _without_strays(tokens: Sequence[Token], source: _SourceMarks) -> list[Token]:
    """Without the punctuation that follows nothing, or leads to nothing."""

    def is_stray(before: Token | None, token: Token, after: Token | None) -> bool:
        is_first, is_last = not before or before.role == _OPENS, not after or after.role == _CLOSES
        if is_first and token.text in _STOPS | _NEVER_AT_AN_END:
            return not (
                source.follows(token, after) and after and not source.spaced(token, after) and not token.is_hyphen
            )
        if after and token.text in _NEVER_AT_AN_END and after.text in _STOPS:
            return not source.follows(token, after)
        if before and {before.text, token.text} <= _STOPS - _NEVER_AT_AN_END:
            return not source.follows(before, token)
        is_in_a_quote = after and after.text in "\"'" and token.text == "," and after is not tokens[-1]  # "No," he says
        return is_last and token.text in _NEVER_AT_AN_END and not is_in_a_quote

    return [token for before, token, after in _with_neighbours(tokens) if not is_stray(before, token, after)]
