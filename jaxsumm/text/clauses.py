"""The clauses of an English news sentence, told apart by its small words alone, so that no tagger is needed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxsumm.text.vocabulary import word_of


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


AUXILIARIES = _words(
    """am is are was were be been has have had do does did will would can could shall should may might must
    wo ca 're 'll 've"""
)
ADVERBS = _words("also again still currently now probably definitely apparently absolutely so far today yet even")
PRONOUNS = _words("it he she they we i there")
ARTICLES = _words("a an the its their his her")
PREPOSITIONS = _words("of in on at for from with by to under amid following during over into")
_REPORTING = _words(
    """said says say told tells announced announces reported warned added stated confirmed indicated showed insisted
    believes believe feels thinks concluded ruled"""
)
_SUBORDINATORS = _words(
    """but although though because after before while which who whom whose where whether if unless despite when since
    as until"""
)
_OPENS_ASIDE = _SUBORDINATORS | PREPOSITIONS | _words("and or not unable without asked contrary according having once")
_BEFORE_A_NOUN = ARTICLES | PREPOSITIONS | {"'s"}
_IRREGULAR_PAST = _words("won sold bought rose fell began took gave got paid lost met sent saw chose grew agreed")
_BREAKS = _words(", ; : -- - — –")
_STOPS = _words(". ! ?")
_WHEN = _words("today yesterday here late last monday tuesday wednesday thursday friday saturday sunday")
_COMPANIES = _words("inc corp co ltd plc")
_LONGEST_NAME = 6
_LONGEST_SENTENCE = 200  # The rules take cubic time at worst, and a text may have no full stop.


class Clause(NamedTuple):
    places: range
    is_main: bool  # The main clause may come in pieces, around asides.


def plain(forms: Sequence[str]) -> list[str]:
    return [word_of(form).replace("’", "'") for form in forms]


def first_sentence(forms: Sequence[str]) -> list[str]:
    forms = forms[:_LONGEST_SENTENCE]
    words, is_cased = plain(forms), any(form != form.lower() for form in forms)

    def ends(place: int) -> bool:
        following = "".join(forms[place + 1 : place + 2])
        goes_on = (is_cased and following.islower()) or word_of(following) in _REPORTING  # "Acme Plc. said"
        is_named = place < _LONGEST_NAME and all(form.strip().istitle() for form in forms[:place])
        # No sentence is a dateline, a byline or a company alone.
        is_opening = place <= 1 or (is_named and (words[0] == "by" or words[place - 1] in _COMPANIES))
        return _is_a_stop(words, place) and not goes_on and not is_opening

    return words[: next(filter(ends, range(len(words))), None)]


def clauses(words: Sequence[str]) -> Iterator[Clause]:
    """The stretches between commas and conjunctions."""
    starts = [0, *(place for place in range(1, len(words)) if _starts_clause(words, place))]
    has_subject = is_whole = False
    for start, stop in zip(starts, [*starts[1:], len(words)], strict=True):
        places = range(start + (bool(words) and words[start] in _BREAKS | _STOPS), stop)
        if own := [words[place] for place in places if any(map(str.isalnum, words[place]))]:
            is_aside = own[0] in _OPENS_ASIDE or (has_subject and (own[0] in ARTICLES or own[0].endswith("ing")))
            is_aside &= own[:2] not in (["at", "no"], ["under", "no"], ["not", "one"])
            is_main = not (is_whole or is_aside)
            yield Clause(places, is_main)
            if is_main:
                reported = after_reporting(words, places)
                has_subject, is_whole = bool(reported), has_verb(words, reported)


def after_reporting(words: Sequence[str], places: range) -> range:
    """What is left of `places` after the last "said", "told reporters that" or the like, or an opening conjunction."""
    start = places.start + (bool(places) and words[places.start] in _SUBORDINATORS | {"and", "that"})
    for place in places:
        if words[place] in _REPORTING or (words[place] == "that" and _follows_reporting(words, place)):
            start = place + 1
    if start > places.start and start < places.stop and words[start] in PREPOSITIONS:  # "said in a letter the bank"
        start = next((place for place in range(start + 2, places.stop) if words[place] in ARTICLES), start)
    while start < places.stop and (words[start] in _WHEN | {'"', "``"} or words[start] == "on"):
        start += 1
    return range(start, places.stop)


def is_pronoun(words: Sequence[str], subject: range) -> bool:
    last = [words[place] for place in subject[-2:]]
    return bool(last) and (last[-1] in PRONOUNS or last in (["the", "company"], ["the", "firm"]))


def has_verb(forms: Sequence[str], places: range) -> bool:
    """Whether a verb that can carry a clause stands there. A name, "the proposed" and "led by" are none."""
    words = plain(forms)

    def is_verb(place: int) -> bool:
        word, is_name = words[place], forms[place].strip().istitle()
        is_adjective = words[place - 1] in _BEFORE_A_NOUN or words[place + 1 : place + 2] == ["by"]
        is_past = word in _IRREGULAR_PAST or (word.endswith("ed") and not word.endswith("eed") and word != "fed")
        return not is_name and (word in AUXILIARIES or words[place - 1] in PRONOUNS or (is_past and not is_adjective))

    return any(map(is_verb, places if places and words[places.start - 1] == "," else places[1:]))


def _starts_clause(words: Sequence[str], place: int) -> bool:
    word, following = words[place], "".join(words[place + 1 : place + 2])
    if word == "and":
        return following in AUXILIARIES | PRONOUNS | _REPORTING | {"that"}
    if _is_a_stop(words, place):
        return following not in AUXILIARIES
    return word in _BREAKS or (word in _SUBORDINATORS and words[place - 1] != "dismissed")


def _is_a_stop(words: Sequence[str], place: int) -> bool:
    return words[place] in _STOPS and words[place - 1] != "no"


def _follows_reporting(words: Sequence[str], place: int) -> bool:
    """As the "that" of "said that", "told reporters that" and "said in an interview on Monday that" do."""
    verb = next((each for each in reversed(range(place)) if words[each] in _REPORTING), None)
    if verb is None or {*words[verb:place]} & (PRONOUNS | AUXILIARIES):
        return False
    return place - verb == 1 or words[verb] == "told" or words[verb + 1] in PREPOSITIONS | _WHEN
