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
from jaxsumm.text.negation import NEGATORS, VERDICTS, cue_at, denies, may_begin_a_cue
from jaxsumm.text.vocabulary import HYPHEN, word_of

Forms = Sequence[str]

_SUBJECTS_THEMSELVES = ("no", "not", "neither", "none", "nobody", "nothing", "little", "hardly", "at", "under")
_NO_LONGER = ["no", "longer"]  # An adverb, where any other "no" begins a subject or an object.
_PARTICLES = ("up", "down", "out", "off")
_VERB_MARKS = AUXILIARIES | {"to"}
_SMALL_WORDS = AUXILIARIES | ADVERBS | PRONOUNS | ARTICLES | PREPOSITIONS | {"any", "that", "as", "being", "longer"}
_ENDING = re.compile("(?<=...)(ing|ed|es|e|s)$")
_LEAST_SHARE_KEPT = 1 / 3  # Reuters keeps 7 in 10, and arXiv 1 in 10.
_LEAST_TO_JUDGE_BY = 10
_ENGLISH, _LEAST_SHARE_IN_ENGLISH = frozenset(("the", "and", "that", "with", "said")), 1 / 4


class Denial(NamedTuple):
    """Places among the forms of a source such as "Acme said its union has no plans to strike"."""

    subject: range  # "its union". Empty if it is a pronoun, or if the denial opens its clause.
    phrase: range  # "has no plans to strike": the last word is what is denied.
    cue: range  # "no"
    object_stop: int  # The end of what follows that, up to a preposition.
    clause: range
    is_news: bool


def denials(source: Forms) -> Iterator[Denial]:
    if not any(map(may_begin_a_cue, source)):
        return
    words = clauses.first_sentence(source)
    source = source[: len(words)]
    for clause in clauses.clauses(words):
        if words[clause.places.start] in ("who", "which") and words[clause.places.start - 1] != ",":
            continue  # It only says which are meant: "patients who do not respond".
        if cue := next(filter(None, (cue_at(words, place, clause.places) for place in clause.places)), None):
            start, stop = (
                _start_of_phrase(words, cue.start, clause.places),
                _end_of_phrase(words, cue.stop, clause.places),
            )
            before = clauses.after_reporting(words, range(clause.places.start, start))
            # After another verb it is a clause within a clause: "will buy the shares it does not own".
            is_inner = clauses.has_verb(source, before) or "that" in words[before.start : before.stop]
            is_news = clause.is_main and (not is_inner or words[cue.start] in VERDICTS)
            subject = range(0) if clauses.is_pronoun(words, before) else before
            object_stop = _end_of_object(words, stop, clause.places)
            yield Denial(subject, range(start, stop), cue, object_stop, clause.places, is_news)


def drops_denials(pairs: Iterable[tuple[Forms, Forms]]) -> bool:
    """Whether a corpus's own headlines mostly do without the denial in a source's main clause.

    So does a corpus in another language, where "no" may mean "in the".
    """
    pairs = list(pairs)
    if sum(not _ENGLISH.isdisjoint(map(word_of, source)) for source, _ in pairs) < _LEAST_SHARE_IN_ENGLISH * len(pairs):
        return True
    kept = [denies(headline) for source, headline in pairs if any(denial.is_news for denial in denials(source))]
    return len(kept) >= _LEAST_TO_JUDGE_BY and sum(kept) < _LEAST_SHARE_KEPT * len(kept)


def lost_denial(source: Forms, headline: Forms) -> Denial | None:
    words, stems, said = clauses.first_sentence(source), [*map(_stem, source)], [*map(_stem, headline)]
    # A copied word denies no more than it did in the source: "to act against", "to buy Block Drug".
    places = range(len(words))
    cues = {stems[each] for place in places for each in cue_at(words, place, places)}
    idle = {*stems[: len(words)]} - cues - NEGATORS
    if not headline or denies(headline, (place for place, stem in enumerate(said) if stem not in idle)):
        return None
    for denial in sorted(denials(source), key=lambda denial: not denial.is_news):
        if denial.is_news and not _is_about_the_rest(source, said, denial):
            return denial
        if (denied := stems[denial.phrase[-1]]) in said and stems.count(denied) == 1:
            return denial
    return None


def _is_about_the_rest(source: Forms, said: Forms, denial: Denial) -> bool:
    """Whether the headline takes nothing from the denial, and something from another statement.

    That may follow ("It was not clear why, but shares doubled") or go before ("Fire hits mill; no one was hurt").
    Who said so does not count. Nor does a name or an aside that goes before, which only leads up to the denial.
    """
    words = clauses.first_sentence(source)
    # Where a denial has no subject of its own, that is what goes before.
    has_subject = denial.phrase.start > denial.clause.start or words[denial.phrase.start] not in AUXILIARIES
    earlier, later = list[int](), list[int]()
    for clause in clauses.clauses(words):
        stated = clauses.after_reporting(words, clause.places)
        if clause.places.start >= denial.clause.stop:
            later += stated
        elif clause.is_main and has_subject:
            earlier += [place for place in stated if place < denial.phrase.start and place not in denial.subject]

    def taken(places: Iterable[int]) -> set[str]:
        own = (words[place] for place in places)
        return {_stem(word) for word in own if word not in _SMALL_WORDS and word[:1].isalnum()}.intersection(said)

    from_the_rest = taken(later) | taken(place for place in earlier if not source[place].strip().istitle())
    repeated = taken(earlier) - taken(denial.phrase)  # The "cut" of "cut its rate; no reason for the cut was given".
    return bool(from_the_rest) and taken(range(denial.phrase.start, denial.clause.stop)) <= repeated


def denying_openings(source: Forms, headline: Forms, fits: Callable[[str], bool]) -> list[str]:
    """If the headline has lost a denial, ways to begin it again. Each ends with the source's own words for that."""
    if not (denial := lost_denial(source, headline)):
        return []
    words, first = clauses.plain(source), denial.phrase.start
    if words[first] == "there":  # A headline says "No talks", not "There are no talks".
        first = next((place for place in denial.phrase if words[place] in ("no", "little")), first)
    subject = [
        source[place] for place in denial.subject if place > denial.subject.start or words[place] not in ARTICLES
    ]
    party = [*takewhile(lambda form: word_of(form) not in PREPOSITIONS, subject)]
    is_subject = words[first] in _SUBJECTS_THEMSELVES and words[first : first + 2] != _NO_LONGER
    stands_alone = is_subject or "that" in clauses.plain(subject)
    named = [] if stands_alone else _naming(party, source, headline, first)
    starts = [subject, *named] if subject or not named else named
    # A model that has lost a denial is unsure of the sentence, so it is given the object too, if there is room.
    whole, short = denial.object_stop, denial.phrase.stop
    for own, stop in (starts, whole), ([party] if party else [], whole), (starts, short), (starts, denial.cue.stop):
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


def _start_of_phrase(words: Sequence[str], cue: int, clause: range) -> int:
    start = cue
    follows_its_verb = words[cue] in ("no", "not", "nothing", "little", "with", "without", "far")
    follows_its_verb &= words[cue : cue + 2] != _NO_LONGER
    if follows_its_verb and clauses.after_reporting(words, range(clause.start, cue)):
        start -= 1 + (words[cue - 1] in _PARTICLES and cue - 1 > clause.start)  # "found no", "broke down without"
    while start > clause.start and words[start - 1] in AUXILIARIES | ADVERBS:
        start -= 1
    return start - (words[cue] in ("no", "little") and start > clause.start and words[start - 1] == "there")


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
        if has_object and words[place] in PREPOSITIONS - {"of", "to", "by"}:
            return place
        has_object |= words[place] not in _SMALL_WORDS
    return max(start, clause.stop)
