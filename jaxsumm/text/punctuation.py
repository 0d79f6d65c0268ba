"""Any run of tokens to a well-formed line: its clitics, its quotes and brackets, and its spaces."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise

from jaxsumm.interfaces import CONTINUES_WORD, JOINS_WORDS, STARTS_WORD
from jaxsumm.text.cleaning import straighten
from jaxsumm.text.memo import memoized
from jaxsumm.text.tokens import NEGATION, UNSPACED_CHARACTER
from jaxsumm.text.vocabulary import HYPHEN

_SUBJECTS = "i you he she it we they who what that there"
# Each clitic: the word that it stands for, and the words that take it.
_SHORT_FOR = {
    NEGATION: ("not", "do does did is are was were has have had could would should might must need ca wo sha"),
    "'re": ("are", "you we they who what"),
    "'ve": ("have", "i you we they who could would should might must"),
    "'ll": ("will", _SUBJECTS),
    "'d": ("would", _SUBJECTS),
    "'m": ("am", "i"),
}
_CLITICS = frozenset({*_SHORT_FOR, "'s"})
_WHOLE_VERBS = {"ca": "can", "wo": "will", "sha": "shall", "ai": "is"}
_NEGATED_STEMS = {"can": "ca", "will": "wo", "shall": "sha"}
_NEVER_POSSESS = frozenset(
    "a an and as at by for from has in is its of on or says the to was with".split()  # noqa: SIM905
)

_OPENER_OF = {")": "(", "]": "[", "}": "{", "»": "«", '"': '"', "'": "'"}
_MARKS = frozenset({*_OPENER_OF, *_OPENER_OF.values()})
_QUOTES = frozenset("\"'")
# spaCy leaves some marks inside a token, as in `said:"no`. An apostrophe between letters is no mark,
# and nor is a doubled one, as in 65''.
_MARK = re.compile(r"""([()\[\]{}«»"]|(?<![\w.'])'(?!')|(?<!')'(?![\w']))""")
_INCHES = re.compile(r"\d{1,3}(\.\d+)?")
_DECADE = re.compile(r"\d\ds?")

_FULL_STOPS = frozenset(".!?")
_STOPS = _FULL_STOPS | frozenset(",;:")
_NEVER_AT_AN_END = frozenset([*",;:-–—/", "--"])
_GLUED_TO_LEFT = frozenset({*_CLITICS, *_STOPS, *"%…/", "...", "''"})
_GLUED_TO_RIGHT = frozenset("¿¡/")


class _Role(Enum):
    """What a quote or a bracket does."""

    OPENS = auto()
    CLOSES = auto()
    STANDS_ALONE = auto()  # An apostrophe or an inch mark.


@dataclass(slots=True)
class _Token:
    text: str
    index: int | None = None  # In the source.
    is_hyphen: bool = False
    part: int = 0  # A token with marks inside is split into parts.
    is_last_part: bool = True
    role: _Role | None = None


_EDGE = _Token("")  # The neighbour of a line's first and last token.


def punctuate(
    texts: Sequence[str], indices: Sequence[int | None], hyphens: Sequence[bool], source_forms: Sequence[str]
) -> list[str]:
    """The forms to print. `indices` says where the source has each token, and `hyphens` which tokens join words."""
    if all(map(_is_plain_word, texts)):  # Most headlines have nothing to fix.
        return [
            text if left is not None and right == left + 1 and source_forms[right][0] != " " else " " + text
            for text, (left, right) in zip(texts, pairwise([None, *indices]), strict=True)
        ]
    source, tokens = _Source(source_forms), _split_at_marks(texts, indices, hyphens)
    while True:  # What one rule drops may leave work for another.
        fixed = _without_strays(_with_paired_marks(_with_fixed_clitics(tokens, source), source), source)
        if fixed == tokens:
            break
        tokens = fixed
    _pair_angle_brackets(tokens)
    return [" " * _are_spaced(left, right, source) + right.text for left, right in pairwise([_EDGE, *tokens])]


def boundary(word: str) -> int:
    """What a search can know of a word's spacing, without its neighbours."""
    word, closers = straighten(word), {*_OPENER_OF, *_GLUED_TO_LEFT}
    is_glued = word == HYPHEN or word in closers or word[:1] == "'" or closers.issuperset(word)
    glues_next = word == HYPHEN or word in _GLUED_TO_RIGHT or word in _MARKS - closers or _ends_in_currency(word)
    return (CONTINUES_WORD if is_glued else STARTS_WORD) | JOINS_WORDS * glues_next


class _Source:
    """The spaces and the quotes of a source."""

    def __init__(self, forms: Sequence[str]) -> None:
        self._forms = forms

    def has_space_before(self, token: _Token) -> bool:
        return token.index is not None and not token.part and self._forms[token.index].startswith(" ")

    def sets_apart(self, token: _Token) -> bool:
        """Whether it has a space on both sides."""
        following = "" if token.index is None else "".join(self._forms[token.index + 1 : token.index + 2])
        return self.has_space_before(token) and following.startswith(" ")

    @cached_property
    def spaces_other_scripts(self) -> bool:
        """Whether it puts a space between a script such as Chinese and the words of another."""
        return any(
            right.startswith(" ")
            and bool(UNSPACED_CHARACTER.match(left[-1])) != bool(UNSPACED_CHARACTER.match(right, 1))
            for left, right in pairwise(self._forms)
        )

    def word_after(self, token: _Token) -> str:
        if token.index is None or not token.is_last_part or token.index + 1 == len(self._forms):
            return ""
        return _parts(self._forms[token.index + 1].lstrip(" ").lower())[0]

    def role_of(self, before: _Token, quote: _Token, after: _Token) -> _Role | None:
        """What a quote does in the source, if it is still beside the word that it is glued to there."""
        if not (_are_neighbours(before, quote) or _are_neighbours(quote, after)):
            return None
        role = self._roles[quote.index, quote.part]
        leads = role is _Role.OPENS or (role is _Role.STANDS_ALONE and self.has_space_before(quote))
        return role if (_are_neighbours(quote, after) if leads else _are_neighbours(before, quote)) else None

    @cached_property
    def _roles(self) -> dict[tuple[int | None, int], _Role]:
        forms = self._forms
        tokens = _split_at_marks([form.lstrip(" ") for form in forms], range(len(forms)), [False] * len(forms))
        roles, is_open = {}, dict.fromkeys(_QUOTES, False)
        for position, token in enumerate(tokens):
            if token.text in _QUOTES:
                role = roles[token.index, token.part] = self._role_at(tokens, position, is_open[token.text])
                if role is not _Role.STANDS_ALONE:
                    is_open[token.text] = role is _Role.OPENS
        return roles

    def _role_at(self, tokens: Sequence[_Token], position: int, is_open: bool) -> _Role:
        before, quote, rest = tokens[position - 1].text, tokens[position], tokens[position + 1 :]
        is_single = quote.text == "'"
        follows_word = not self.has_space_before(quote) and (before[-1:].isalnum() or before[-1:] in ".,!?%)…")
        if follows_word:
            stands_alone = before[-1:].isdigit() or (is_single and before[:1].isalpha())  # 12" or banks'
            return _Role.STANDS_ALONE if stands_alone and not is_open else _Role.CLOSES
        if not rest or self.has_space_before(rest[0]):
            return _Role.CLOSES if is_open else _Role.OPENS
        is_decade = is_single and _DECADE.fullmatch(rest[0].text.lower()) and all(each.text != "'" for each in rest)
        return _Role.STANDS_ALONE if is_decade else _Role.OPENS


def _with_fixed_clitics(tokens: Sequence[_Token], source: _Source) -> list[_Token]:
    """A clitic that cannot be glued is written out. So is the "wo" of "won't", and "will n't" becomes "won't"."""
    fixed = []
    for before, token, after in _with_neighbours(tokens):
        text, word = token.text, token.text.lower()
        if word in _NEGATED_STEMS and after.text.lower() == NEGATION:
            text = _NEGATED_STEMS[word]
        elif word in _WHOLE_VERBS and after.text.lower() != NEGATION:
            if source.word_after(token) == NEGATION or (token.index is None and text in _NEGATED_STEMS.values()):
                text = _WHOLE_VERBS[word]
        elif word in _CLITICS and not _are_neighbours(before, token):
            text = _clitic_after(before.text.lower(), text)
        if text:
            fixed.append(token if text == token.text else _Token(text))
    return fixed


def _clitic_after(host: str, clitic: str) -> str:
    """The clitic if `host` takes it. Otherwise its whole word, so that a negation is never lost; but "'s" goes."""
    if clitic.lower() not in _SHORT_FOR:
        can_possess = host not in _NEVER_POSSESS and "'" not in host[:2] and host.rstrip(".")[-1:].isalnum()
        return clitic if can_possess else ""
    word, hosts = _SHORT_FOR[clitic.lower()]
    return clitic if _NEGATED_STEMS.get(host, host) in hosts.split() else word


def _with_paired_marks(tokens: Sequence[_Token], source: _Source) -> list[_Token]:
    """Give each mark its role. One with no partner is dropped: to close a quote would be to guess where it ends."""
    opened: list[int] = []
    for position, (before, token, after) in enumerate(_with_neighbours(tokens)):
        if token.text not in _MARKS:
            continue
        partners = [other for other in opened if tokens[other].text == _OPENER_OF.get(token.text)]
        if token.text not in _QUOTES:
            role = _Role.CLOSES if token.text in _OPENER_OF else _Role.OPENS
        else:
            role = source.role_of(before, token, after) or _guessed_role(before, tokens[position:], bool(partners))
        token.role = role if role is _Role.STANDS_ALONE else None
        if role is _Role.OPENS:
            opened = [other for other in opened if other not in partners] + [position]
        elif role is _Role.CLOSES and partners:
            opener = partners[-1]
            opened = opened[: opened.index(opener)]
            if any(inner.text not in _MARKS for inner in tokens[opener:position]):
                tokens[opener].role, token.role = _Role.OPENS, _Role.CLOSES
    return [token for token in tokens if token.role or token.text not in _MARKS]


def _pair_angle_brackets(tokens: Sequence[_Token]) -> None:
    """Around one word, as in <IBM>, they are brackets. Anywhere else they compare."""
    for before, token, after in _with_neighbours(tokens):
        is_copied = _are_neighbours(before, token) and _are_neighbours(token, after)
        if before.text == "<" and after.text == ">" and token.text[0].isalpha() and not is_copied:
            before.role, after.role = _Role.OPENS, _Role.CLOSES


def _guessed_role(before: _Token, rest: Sequence[_Token], is_open: bool) -> _Role:
    """The role of the quote that starts `rest`, where the source does not show it."""
    if is_open:
        return _Role.CLOSES
    is_odd_one = sum(token.text == rest[0].text for token in rest) % 2 == 1
    if is_odd_one and rest[0].index is None and _INCHES.fullmatch(before.text):
        return _Role.STANDS_ALONE
    owner = before.text.lower()
    is_plural = owner.endswith("s") and owner != "'s" and owner not in _NEVER_POSSESS
    is_possessive = rest[0].text == "'" and is_plural and is_odd_one and len(rest) > 1 and rest[1].text not in _STOPS
    return _Role.STANDS_ALONE if is_possessive else _Role.OPENS


def _without_strays(tokens: Sequence[_Token], source: _Source) -> list[_Token]:
    """Drop the punctuation that follows nothing, or leads to nothing."""

    def is_stray(before: _Token, token: _Token, after: _Token) -> bool:
        if token.text == "''":  # An inch mark, a double prime, or the end of ``a quote in LaTeX''.
            has_opener = any(other.text.startswith("`") for other in tokens)
            return before is _EDGE or not (has_opener or before.text[-1].isdigit() or _are_neighbours(before, token))
        cannot_end = token.text in _NEVER_AT_AN_END
        if not cannot_end and token.text not in _STOPS:
            return False
        if before is _EDGE or before.role is _Role.OPENS:  # It may be the point of ".5%".
            return not _are_neighbours(token, after) or _are_spaced(token, after, source) or token.is_hyphen
        if cannot_end and after.text in _STOPS:
            return not _are_neighbours(token, after)
        if before.text in _FULL_STOPS and token.text in _FULL_STOPS:
            return not _are_neighbours(before, token)
        ends_a_quote = token.text == "," and after.text in _QUOTES and after is not tokens[-1]  # "No," he says
        return cannot_end and (after is _EDGE or after.role is _Role.CLOSES) and not ends_a_quote

    return [token for before, token, after in _with_neighbours(tokens) if not is_stray(before, token, after)]


def _are_spaced(left: _Token, right: _Token, source: _Source) -> bool:
    """Neighbours in the source are spaced as they are there, and the rest by the rules of English."""
    if left is _EDGE:
        return True
    if left.role is _Role.OPENS or right.role is _Role.CLOSES:
        return False
    # Such a quote may have had another role in the source.
    word_follows_quote = left.role is _Role.CLOSES and left.text in _QUOTES and right.text[0].isalnum()
    quote_follows_word = right.role is _Role.OPENS and right.text in _QUOTES and left.text[-1].isalnum()
    if _are_neighbours(left, right) and not (word_follows_quote or quote_follows_word):
        return source.has_space_before(right)
    if any(token.text == "/" and source.sets_apart(token) for token in (left, right)):
        return True
    unspaced_sides = sum(UNSPACED_CHARACTER.match(side) is not None for side in (left.text[-1], right.text[0]))
    if unspaced_sides == 2 or (unspaced_sides == 1 and not source.spaces_other_scripts):
        return False
    return not (
        left.is_hyphen
        or right.is_hyphen
        or left.text in _GLUED_TO_RIGHT
        or right.text.lower() in _GLUED_TO_LEFT
        or (right.text[0].isdigit() and _ends_in_currency(left.text))
        or (right.role is _Role.STANDS_ALONE and left.text[-1] in "sS0123456789")
        or (left.index is None and right.index is None and right.part == left.part + 1)
    )


def _are_neighbours(left: _Token, right: _Token) -> bool:
    """Whether `right` follows `left` in the source."""
    if left.index is None:
        return False
    if left.is_last_part:
        return right.index == left.index + 1 and right.part == 0
    return right.index == left.index and right.part == left.part + 1


def _with_neighbours(tokens: Sequence[_Token]) -> Iterator[tuple[_Token, _Token, _Token]]:
    return zip([_EDGE, *tokens], tokens, [*tokens[1:], _EDGE], strict=False)


def _split_at_marks(texts: Sequence[str], indices: Sequence[int | None], hyphens: Sequence[bool]) -> list[_Token]:
    """Each quote and each bracket becomes a token of its own."""
    return [
        _Token(part, index, is_hyphen, number, number == len(parts) - 1)
        for parts, index, is_hyphen in zip(map(_parts, texts), indices, hyphens, strict=True)
        for number, part in enumerate(parts)
    ]


@memoized
def _parts(text: str) -> list[str]:
    return [text] if text.lower() in _CLITICS else [*filter(None, _MARK.split(text))] or [text]


@memoized
def _is_plain_word(text: str) -> bool:
    return text.isalnum() and text.lower() not in _WHOLE_VERBS and not UNSPACED_CHARACTER.search(text)


def _ends_in_currency(text: str) -> bool:
    return bool(text) and unicodedata.category(text[-1]) == "Sc"
