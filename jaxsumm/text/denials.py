"""What an English source denies, and how to reopen a headline that has lost that.

Only the first sentence is read. A denial in its main clause is the news, so the headline must have one too. A denial in
an aside ("terms were not disclosed") counts only against a headline that asserts the very word which it denies.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from jaxsumm.text import clauses
from jaxsumm.text.clauses import ADVERBS, ARTICLES, AUXILIARIES, PREPOSITIONS, PRONOUNS
from jaxsumm.text.vocabulary import HYPHEN, word_of

Forms = Sequence[str]

# Each pattern is matched from a word on, against the words that follow, with a space after each.
_CUE = re.compile(
    r"""(not|n't|never|cannot|neither|none|nobody|nothing|(knows?\ of\ )?no|baseless
    |un(able|likely|aware|willing|true|founded)
    |(fails?|failed|decline[ds])(?=(\ by\ \S+\ \S+|\ \S+ly|\ again|\ \S+day)?\ to\ (?!about|an?\ |the\ )[a-z])
    |refuses|refused|den(y|ies|ied)|rejects|rejected|rebuffed|spurned|vetoed|omits|omitted
    |dismissed(?=\ as\ |(\ \S+){0,3}\ (reports?|rumou?rs?|speculation|suggestions?|allegations|charges|claims?)\ )
    |rul(es?|ed)\ out|turn(s|ed)\ down|call(s|ed)\ off|broke(n)?\ off|(voted|decided)\ (against|down)
    |((dropp|abandon|scrapp|cancell?|shelv|terminat)ed|withdr[ae]wn?)
    (?=(\ \S+){0,2}\ (plans?|proposal|bid|offer|talks)\ )
    |(without|with\ no)(?=(\ \S+){0,2}\ (agreement|agreeing|accord|deal|result|progress|success)\ ))\ """,
    re.VERBOSE,
)
_IDIOM = re.compile(
    rf"""(not\ (only|just|least|(later|more|less)\ than)|no\ (\S+\ than|matter|doubt|surprise|\.|\d\S*)|\S+\ {HYPHEN}
    |nothing\ but|never\ been\ (\S+er|more|so)|decline[ds]\ to\ (comment|say|elaborate|name|identify))\ """,
    re.VERBOSE,
)
_MAY_BE_A_CUE = re.compile(
    r"""n['’]t\b|\b(no(t|ne|body|thing)?\b|never|cannot|neither|un(able|lik|aw|will|true|found)|baseless|without|fail
    |refus|decline[ds]\ |den[iy]|reject|rebuff|spurn|veto|omit|dismiss|dropped|abandoned|scrapped|cancel|shelved
    |terminated|withdr
    |(rul|turn|call|broke|voted|decided)\w*\ (out|down|off|against))""",
    re.VERBOSE,
)
_HEADLINE_DENIAL = re.compile(
    r"""(not|n't|no|never|cannot|neither|nor|none|nobody|nothing|without|against|little|baseless
    |un(able|likely|changed|aware|affected|founded|willing|successful|necessary|true|resolved|decided)
    |(fail|reject|rebuff|spurn|veto|dismiss|abandon|withdr[ae]wn?|halt|suspend|block|lack|doubt|stall|deadlock|resist
    |default)(s|es|ed|ing|ure|ion|al)?|(refus|oppos|shelv|collaps|terminat)(e|es|ed|ing|al)|decline[ds]?\ to|ends|misses
    |den(y|ies|ied|ial)|(omit|scrap|cancel)(s|[tpl]?ed)?|drop(s|ped)(\ \S+){0,3}\ (plans?|proposal|bid|offer|talks)
    |rul(e|es|ed)\ out|(turn|vote?)(s|ed)?\ down|(call|break|broke)(s|ed)?\ off)\ """,
    re.VERBOSE,
)
_SUBJECTS_THEMSELVES = ("no", "neither", "none", "nobody", "nothing")
_BEFORE_NOT = AUXILIARIES | {"decided", "chose", "voted", "agreed", "opted"}
_VERB_MARKS = AUXILIARIES | {"to"}
_SMALL_WORDS = AUXILIARIES | ADVERBS | PRONOUNS | ARTICLES | PREPOSITIONS | {"any", "that", "as", "being", "longer"}
_ENDING = re.compile("(?<=...)(ing|ed|es|e|s)$")
_LEAST_SHARE_KEPT = 1 / 3  # Reuters keeps 7 in 10, and arXiv 1 in 10.


class Denial(NamedTuple):
    """Places among the forms of a source such as "Acme said its union has no plans to strike"."""

    subject: range  # "its union". Empty if it is a pronoun, or if the denial opens its clause.
    phrase: range  # "has no plans to strike": the last word is what is denied.
    object_stop: int  # The end of what follows that, up to a preposition.
    is_news: bool


def may_deny(source: Forms) -> bool:
    """A quick test that spares most sources the rest."""
    return bool(_MAY_BE_A_CUE.search("".join(source).lower()))


def denials(source: Forms) -> Iterator[Denial]:
    words = clauses.first_sentence(source)
    for clause in clauses.clauses(words):
        for cue in clause.places:
            if stop := _end_of_cue(words, cue, clause.places):
                phrase = range(_start_of_phrase(words, cue, clause.places), _end_of_phrase(words, stop, clause.places))
                before = clauses.after_reporting(words, range(clause.places.start, phrase.start))
                # After another verb it is a clause within a clause: "will buy the shares it does not own".
                is_inner = clauses.has_verb(source, before) or "that" in words[before.start : before.stop]
                is_news = clause.is_main and not is_inner
                subject = range(0) if clauses.is_pronoun(words, before) else before
                yield Denial(subject, phrase, _end_of_object(words, phrase.stop, clause.places), is_news)
                break


def has_denial(source: Forms) -> bool:
    return may_deny(source) and any(denials(source))


def denies(headline: Forms) -> bool:
    words = clauses.plain(headline)
    return any(_HEADLINE_DENIAL.match(_text_from(words, place)) for place in range(len(words)))


def drops_denials(pairs: Iterable[tuple[Forms, Forms]]) -> bool:
    """Whether a corpus's own headlines mostly do without the denial in a source's main clause."""
    kept = [
        denies(headline)
        for source, headline in pairs
        if may_deny(source) and any(denial.is_news for denial in denials(source))
    ]
    return sum(kept) < _LEAST_SHARE_KEPT * len(kept)


def lost_denial(source: Forms, headline: Forms) -> Denial | None:
    if not headline or denies(headline):
        return None
    stems, said = [*map(_stem, source)], {*map(_stem, headline)}
    for denial in sorted(denials(source), key=lambda denial: not denial.is_news):
        denied = stems[denial.phrase[-1]]
        if denial.is_news or (denied in said and stems.count(denied) == 1):
            return denial
    return None


def denying_openings(source: Forms, headline: Forms, fits: Callable[[str], bool]) -> list[str]:
    """If the headline has lost a denial, ways to begin it again. Each ends with the source's own words for that."""
    if not (denial := lost_denial(source, headline)):
        return []
    words, first = clauses.plain(source), denial.phrase.start
    if words[first] == "there":  # A headline says "No talks", not "There are no talks".
        first = words.index("no", first)
    subject = [
        source[place] for place in denial.subject if place > denial.subject.start or words[place] not in ARTICLES
    ]
    party = [*takewhile(lambda form: word_of(form) not in PREPOSITIONS, subject)]
    named = [] if words[first] in _SUBJECTS_THEMSELVES else _naming(party, source, headline, first)
    starts = [subject, *named] if subject or not named else named
    # A model that has lost a denial is unsure of the sentence, so it is given the object too, if there is room.
    whole, short = denial.object_stop, denial.phrase.stop
    for own, stop in (starts, whole), ([party] if party else [], whole), (starts, short):
        phrase = "".join(source[first:stop]).strip()
        if found := [*filter(fits, dict.fromkeys(f"{''.join(start)} {phrase}".strip() for start in own))]:
            return found
    return []


def _naming(party: Forms, source: Forms, headline: Forms, denial_start: int) -> list[Forms]:
    """The openings of a headline that name `party`, and say nothing yet of what is denied."""
    is_name = all(form != form.lower() for form in party)  # Any part of a name will do, but "shareholders" must stay.
    wanted = {*map(_stem, party if is_name else party[-1:])}
    denied = {*map(_stem, source[denial_start:])} - {*map(_stem, source[:denial_start])}
    opening = [*takewhile(lambda form: _stem(form) not in denied and word_of(form) not in _VERB_MARKS, headline)]
    starts: list[Forms] = [opening[:count] for count in range(1, len(opening) + 1)]
    return [start for start in starts if not wanted or wanted & {*map(_stem, start)}]


def _stem(form: str) -> str:
    return _ENDING.sub("", word_of(form))


def _text_from(words: Sequence[str], place: int) -> str:
    return " ".join([*words[place:], ""])


def _end_of_cue(words: Sequence[str], place: int, clause: range) -> int | None:
    text = _text_from(words, place)
    if not (cue := _CUE.match(text)) or _IDIOM.match(text):
        return None
    before = next((words[each] for each in reversed(range(clause.start, place)) if words[each] not in ADVERBS), "")
    if before in ARTICLES | PREPOSITIONS | {"or", "if", HYPHEN}:  # "a rejected bid", "with no fee", "whether or not"
        return None
    if words[place] == "not" and before not in _BEFORE_NOT:  # "levels not seen since"
        return None
    return place + cue[0].count(" ")


def _start_of_phrase(words: Sequence[str], cue: int, clause: range) -> int:
    start = cue
    if words[cue] in ("no", "not", "with", "without") and clauses.after_reporting(words, range(clause.start, cue)):
        start -= 1  # "found no", "decided not", "ended without"
    while start > clause.start and words[start - 1] in AUXILIARIES | ADVERBS:
        start -= 1
    return start - (words[cue] == "no" and start > clause.start and words[start - 1] == "there")


def _end_of_phrase(words: Sequence[str], start: int, clause: range) -> int:
    """After the first word that says something; or the next such, for as long as "to", "of" or "nor" leads on."""
    end = min(start, clause.stop)
    if words[start - 1] == "neither" and "nor" in words[start : clause.stop]:
        start = words.index("nor", start) + 1
    for place in range(start, clause.stop):
        if words[place] not in _SMALL_WORDS and not words[place].endswith(("ly", HYPHEN)):
            end = place + 1
            if words[end : end + 1] not in (["to"], ["of"], [HYPHEN]):
                break
    return end


def _end_of_object(words: Sequence[str], start: int, clause: range) -> int:
    has_object = False
    for place in range(start, clause.stop):
        if has_object and words[place] in PREPOSITIONS - {"of", "to"}:
            return place
        has_object |= words[place] not in _SMALL_WORDS
    return max(start, clause.stop)
