"""Find a negation in the main clause of an English news sentence, and restore it to a headline that has lost it.

The sentence is read from the left, past asides and "X said", as far as its first verb. Only that verb's negation
counts, so relative, subordinate and conditional clauses are never reached, and no tagger is needed.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import product, takewhile
from typing import NamedTuple

from jaxsumm.text.memo import memoized
from jaxsumm.text.vocabulary import HYPHEN, word_of

Forms = Sequence[str]

# The patterns match words that are each followed by a space. Only names have capitals, so no pattern matches a name.
_AUXILIARY = "am|is|are|was|were|be|been|has|have|had|do|does|did|will|wo|would|can|ca|could|should|may|might|must|'re"
_ADVERB = "also|again|still|now|so far|yet|even|once|[a-z]{4,}ly"
_DAY = "today|yesterday|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
_DETERMINER = "a|an|the|its|their|his|her|our"
_PRONOUN = "it|he|she|they|we|i|you|there"
_PREPOSITION = "of|to|by|in|on|at|for|from|with|without|under|over|into|between|against|about|across|among|during"
_PREPOSITION += "|around|near|through|within|beyond|pending"
_CONJUNCTION = "but|although|though|because|while|whereas|despite|amid|following|which|where|whose"
_CONDITION = "if|unless|until|before|after|since|whether|when|as"
_LEGAL_FORM = r"(?:Inc|Corp|Co|Ltd|Plc)\.?"
_QUOTE = "[\"“”]|``|''"
_BREAK = "[,;:.!?—–]|--?"
_SMALL_WORD = f"{_AUXILIARY}|{_DETERMINER}|{_PRONOUN}|{_PREPOSITION}|{_CONJUNCTION}|{_CONDITION}|and|or|that|any|'s"
_SAYS = (
    "said|says?|told|tells|announced|stated|indicated|concluded|believes|ruled|argued|declared|acknowledged|disclosed"
    "|found|finds|reported|warn(?:s|ed)|confirmed|insist(?:s|ed)|show(?:s|ed)|suggests|admitted|reiterated|signall?ed"
)
_VERB = (
    rf"{_AUXILIARY}|{_SAYS}|(?!based|aimed|linked|used|designed)[a-z]{{2,}}[^e ]ed(?! by | of )|agreed|won|sold|bought"
    "|rose|fell|began|took|gave|got|paid|lost|met|sent|saw|grew|lent|made|left|spent|expects|wants|sees|aims|faces"
)
_NEGATOR = "not|n't|never|cannot|no|none|nobody|nothing|neither|un(?:able|likely|aware|willing|affected|true|founded)"
_AMOUNT = r"(?:an?|the|its|their|about|around|just|[^a-z]\S*) |(?:\S+ ){0,4}(?:lows?|lowest|levels?|pct|percent) "
_NEGATIVE_VERBS = {  # Each with what must follow it.
    "refus(?:e[sd]?|ing)|den(?:y|ie[sd]|ying)|(?:reject|rebuff|spurn|lack)(?:s|ed|ing)?|veto(?:e[sd])?": "",
    "fail(?:s|ed|ing)?": rf"(?=(?:{_SMALL_WORD}|{_BREAK}|{_DAY}|{_ADVERB}|last|late) )",
    "declin(?:e[sd]?|ing)": rf"(?:(?:on )?(?:{_DAY}|{_ADVERB}) )?to (?!{_AMOUNT})",
    "dismiss(?:e[sd])?": r"(?=(?:\S+ ){0,3}(?:reports?|rumou?rs?|speculation|suggestions?|claims?) )",
    "(?:drop|abandon|scrap|shelve|cancel)(?:s|[pl]?e?d)|withdr[ae]wn?": r"(?=(?:\S+ ){0,2}(?:plans?|bid|offer) )",
    "rul(?:e[sd]?|ing)": rf"(?:(?:on )?(?:{_DAY}) )?out ",
    "turn(?:s|ed)|call(?:s|ed)|vote[sd]|decide[sd]|stopped|fell": "(?:down|off|against|short) ",
    "ended|adjourned|broken?": r"(?:\S+ ){0,3}(?:without|with no) ",
}
_NEGATIVE_VERB = "|".join(f"(?:{verb}) {rest}" for verb, rest in _NEGATIVE_VERBS.items())
_BEFORE_THE_VERB = rf"(?:(?:{_AUXILIARY}|{_ADVERB}|(?:on )?(?:{_DAY})|(?:expected|likely|plans) to) )*?"
_NEGATED_VERB = re.compile(
    rf"{_BEFORE_THE_VERB}(?P<negation>{_NEGATIVE_VERB}|(?:never|neither|cannot|no longer|said no(?= to )) "
    rf"|(?:{_AUXILIARY}|'s|appears?|seems?|remains?) (?:(?:{_ADVERB}) )*(?:{_NEGATOR}|yet to|far from|(?:in|under) no) "
    r"|(?:decid|agree|vot|chos|opt|pledg|promis|vow|told|urge|warn|advis|ask|order)\w* (?:\w+ ){0,3}(?:not|never) to "
    rf"|(?!(?:{_SMALL_WORD}|said|says?) )[a-z]+ (?:of )?(?:no|nothing|little(?= chance| hope| sign)) )"
)
_NEGATED_SUBJECT = re.compile(
    rf"(?P<negation>no(?! (?:[A-Z]\S* ){{2,}}(?:{_VERB}|,) | [A-Z]\S* said )"  # Not that of "No Frills Airlines said".
    "|none|nobody|nothing|neither|not (?:one|a single|all)|at no time) "
)
_IDIOM = re.compile(
    r"\b(?:(?:not|n't|cannot) (?:only|just|merely|until|help but|wait to|uncommon|unusual|surprising|every day"
    r"|the first|be (?:more|\w+ier)|have (?:come|been) (?:at a|more|better)|hesitate|get enough|take long)"
    r"|(?:no|not|nothing) (?:\S+ )?(?:\w+er|more|less) (?:\S+ )?than|(?:wast|los)\w+ no time|nothing (?:but|short)"
    r"|no (?:matter|doubt|question(?! of)|denying|surprise|secret (?:of|that)|wonder|accident|coincidence"
    rf"|stranger|better|small|mean|shortage|stone|expense|\.|\d\S*|{HYPHEN})"
    r"|never (?:mind|fails|(?:been|looked) (?:\w+er|more|so))) "
)
# A headline rewords, so it has more ways to negate.
_HEADLINE_NEGATION = re.compile(
    rf"(?<!\S)(?:{_NEGATIVE_VERB}|(?:{_NEGATOR}|nor|without|unchanged|yet to|far from|declines? comment|refusal|denial"
    r"|fail\w*|misses|oppos\w+|dismisses|(?:drop|abandon|scrap|cancel|withdraw|keep)s|to keep) )"
)
_NO_VERB = rf"(?:(?!(?:{_VERB}|,) )\S+ )"
_INTRODUCTION = re.compile(  # "Although sales rose,", "Citing weak demand,", "On Monday"
    rf"(?:(?:{_CONJUNCTION}|{_CONDITION}|once|asked|having)(?<!but) [^,]+, |(?:{_PREPOSITION}|contrary|unlike|not"
    rf"|[a-z]+(?:ing|ed)(?= [a-z])) {_NO_VERB}+, |(?:{_ADVERB}|however|meanwhile) , "
    rf"|(?:but|and|that|here|late|(?:on )?(?:{_DAY})|{_QUOTE}|,) )*"
)
_REPORTING = re.compile(  # "said", "told reporters in Lima that", "said in a statement"
    rf"{_BEFORE_THE_VERB}(?P<verb>{_SAYS}) (?:(?:(?<=told )|(?=(?:in|on|at|{_DAY}) )){_NO_VERB}{{1,10}}?"
    rf"(?:that |(?=(?:{_PRONOUN}) )|(?<! in )(?<! at )(?<! on )(?<! of )(?<! to )(?=(?:the|its) ))|(?<=told )\S+ )?"
)
_ASIDE = re.compile(rf"([,—–]|--?) .+? \1 (?={_BEFORE_THE_VERB}(?:{_VERB}|{_NEGATOR}|{_NEGATIVE_VERB}\b|plans)\b)")
_RELATIVE_VERB = re.compile(  # Inside a subject: "the firm that runs the buses"
    rf"(?:who|that) (?:(?:{_AUXILIARY}|not|n't) )*(?!(?:{_SMALL_WORD}|{_SAYS}) )[a-z]+ (?:(?:{_DETERMINER}) )?"
)
_END_OF_CLAUSE = re.compile(rf"(?:{_BREAK}|{_CONJUNCTION}|\(|according|saying|citing|and (?:{_VERB}|{_PRONOUN}|that)) ")
_IMPERSONAL = re.compile(r"(?:\S+ ){1,4}(?:\w+ible|clear|true|necessary|known|certain|time|(?:un)?likely(?! to)) ")
_PERSON = re.compile(r"\b(?:spokes|chair|chief|ceo|president|executive|director|minister|official|source)", re.I)
_MAY_NEGATE = re.compile("|".join([_NEGATOR, *_NEGATIVE_VERBS, "yet|far|little"]))

_LONGEST_SENTENCE, _LONGEST_SUBJECT, _LONGEST_NAME, _USUAL_HEADLINE = 120, 16, 3, 12  # In tokens.
_LEAST_SHARE_KEPT = 1 / 3  # Reuters keeps 7 in 10, and arXiv 1 in 10.
_FEWEST_TO_MEASURE = 10
_ENGLISH, _LEAST_SHARE_IN_ENGLISH = frozenset(("the", "and", "that", "with", "said")), 1 / 4


class Negation(NamedTuple):
    """Indices among the forms of a source such as "Acme said its union has no plans to strike, a paper reported"."""

    attribution: list[int]  # "Acme said"
    subject: list[int]  # "its union"
    predicate: range  # "has no plans to strike"
    negation: range  # "has no"


def main_negation(source: Forms) -> Negation | None:
    """The negation in the main clause of a source's first sentence, if it has one."""
    if not any(map(_may_negate, source[:_LONGEST_SENTENCE])):
        return None
    words, attribution, subject, index = _words(source), list[int](), list[int](), 0
    while index < len(words) and len(subject) <= _LONGEST_SUBJECT:
        text, word = _text(words[index:]), words[index]
        if not subject and (skipped := _length(_INTRODUCTION.match(text))) and not _NEGATED_SUBJECT.match(text):
            index += skipped
            continue
        expects_noun = not subject or _is(f"{_DETERMINER}|{_PREPOSITION}|'s|and|{HYPHEN}", words[subject[-1]])
        negated = _NEGATED_SUBJECT.match(text) if not subject else None if expects_noun else _NEGATED_VERB.match(text)
        start = index + text.count(" ", 0, negated.start("negation")) if negated else index
        if negated and not _IDIOM.search(_text(words[start : index + _length(negated) + 4])):
            negation = range(start, index + _length(negated))
            return Negation(attribution, subject, range(index, _end_of_clause(words, negation.stop)), negation)
        if negated and subject:
            return None  # The main verb is an idiom.
        if not expects_noun and (reporting := _REPORTING.match(text)):
            if not _is(_PRONOUN, words[subject[0]]) or not attribution:
                attribution = [*subject, index + text.count(" ", 0, reporting.start("verb"))]
            subject, index = [], index + _length(reporting)
        elif aside := _ASIDE.match(text):
            index += _length(aside)
        elif re.match(rf"\. (?:{_VERB}) ", text):  # "Acme Plc. said"
            index += 1
        elif _is("[:.—–]|--?", word) and (index == 1 or not any(map(str.islower, source[1:index]))):
            subject, index = [], index + 1  # That was a dateline.
        elif _ends_the_search(word, text, bool(subject), expects_noun):
            return None
        else:
            length = _length(_RELATIVE_VERB.match(text)) or 1
            subject += range(index, index + length)
            index += length
    return None


def _end_of_clause(words: Forms, start: int) -> int:
    start += _length(re.match(r", (?:\w+ ){1,3}, ", _text(words[start:])))  # "will not, for now, sell"
    return next((end for end in range(start, len(words)) if _END_OF_CLAUSE.match(_text(words[end:]))), len(words))


def _ends_the_search(word: str, text: str, has_subject: bool, expects_noun: bool) -> bool:
    """Whether this word is the main verb or shows that it has gone by, as an object or another clause does."""
    if _is(f"{_AUXILIARY}|{_CONJUNCTION}|{_CONDITION}|[;.]", word):
        return True
    if word == ",":
        return not re.match(r", (?:[A-Z]|\S+ (?:,|and|or) )", text)  # A subject may be a list.
    if _is("who|that", word):
        return not _RELATIVE_VERB.match(text)
    if _is(f"{_PRONOUN}|not|n't", word):
        return has_subject
    return not expects_noun and bool(re.match(f"(?:{_VERB}|{_DETERMINER}) ", text))


def has_lost(negation: Negation, source: Forms, headline: Forms) -> bool:
    """Whether a headline has no negation, although it is not about another statement of the sentence."""
    words, written = _words(source), [_plain(form) for form in headline]
    # A copied word negates no more than it did in the source: "has not ruled out", "Nothing Technology".
    copied = {_stem(word) for index, word in enumerate(words) if index not in negation.negation}
    copied -= {*(_stem(words[index]) for index in negation.negation), "not", "n't"}
    if not written or any(
        _stem(found.split()[0]) not in copied for found in _HEADLINE_NEGATION.findall(_text(written))
    ):
        return False

    def content(some: Iterable[str]) -> set[str]:
        return {_stem(word) for word in some if word[0].isalnum() and not _is(f"{_SMALL_WORD}|{_SAYS}", word)}

    start, stop = negation.predicate.start, negation.predicate.stop
    taken = content(written) - content(words[:start])
    from_the_rest = taken & content(word for word in words[stop:] if word.islower())
    return bool(taken & content(words[start:stop])) or not from_the_rest


def restored_headlines(negation: Negation, source: Forms, headline: Forms) -> list[tuple[str, bool]]:
    """The negated clause in the source's own words, best first, each with whether it stops in the middle of a phrase.

    The best is the fullest that has a headline's usual length. The others are for when a limit rules that out.
    """
    words, predicate = _words(source), negation.predicate
    subjects = _subjects(negation, words, headline)
    content = [index for index in predicate if index >= negation.negation.stop and not _is(_SMALL_WORD, words[index])]

    def ends_a_phrase(last: int) -> bool:
        has_object = last != content[0] and words[last - 1] != "to"
        is_optional = _is(f"(?!of$|to$|by$)(?:{_PREPOSITION}|who|that)", words[last + 1]) and has_object
        return is_optional or _is(_CONDITION, words[last + 1])

    def clause(subject: list[int], stop: int) -> list[str]:
        return [source[index] for index in (*subject, *range(predicate.start, stop)) if _is_printed(words, index)]

    stops = [predicate.stop, *(last + 1 for last in reversed(content[:-1]) if ends_a_phrase(last))]

    def excess(option: tuple[list[int], int]) -> int:
        has_speaker = any(index in option[0] for index in negation.attribution[-1:])  # That is worth a few words.
        return max(len(clause(*option)) - _LONGEST_NAME * has_speaker - _USUAL_HEADLINE, 0)

    whole = [clause(*option) for option in sorted(product(subjects, stops), key=excess)]
    head = list(takewhile(lambda index: not _is(_PREPOSITION, words[index]), subjects[-1]))
    if 1 < len(head) < len(subjects[-1]):  # "Roe's veto" for "Roe's veto of a highway bill"
        whole += [clause(head, stop) for stop in stops]
    cut = [clause(subjects[-1], last + 1) for last in reversed([negation.negation.stop - 1, *content])]
    return [("".join(forms).strip(), forms not in whole) for forms in whole + cut]


def _subjects(negation: Negation, words: Forms, headline: Forms) -> list[list[int]]:
    """The ways to say who the clause is about, longest first."""
    attribution, subject = negation.attribution, negation.subject
    text = _text(words[index] for index in subject)
    is_a_person = _PERSON.search(_text(words[index] for index in attribution))
    is_impersonal = text == "it " and _IMPERSONAL.match(_text(words[negation.predicate.start :]))
    is_the_company = _is("(?:it|the (?:company|firm|group)) ", text) and not is_a_person and not is_impersonal
    if attribution and (is_the_company or _is("(?:he|she|they) ", text)):
        attribution, subject = [], attribution[:-1]
    if not subject or words[subject[-1]].islower():
        return [attribution + subject, subject] if attribution else [subject]
    # The model's own short form of a name will do, if it has the surname or the name is a company's.
    written = set(map(_plain, headline))
    short = [index for index in subject if words[index][0].isupper() and _plain(words[index]) in written]
    is_one_party = not any(_is(f"{_PREPOSITION}|and|'s|,", words[index]) for index in subject)
    if not (short and is_one_party and (subject[-1] in short or _is(_LEGAL_FORM, words[subject[-1]]))):
        return [subject]
    return [subject, short] if len(subject) <= _LONGEST_NAME else [short]


def drops_negations(pairs: Iterable[tuple[Forms, Forms]]) -> bool:
    """Whether a corpus's own headlines mostly do without the negation in a source's main clause.

    So does a corpus in another language, where "no" may mean "in the".
    """
    pairs = list(pairs)
    if sum(not _ENGLISH.isdisjoint(map(word_of, source)) for source, _ in pairs) < _LEAST_SHARE_IN_ENGLISH * len(pairs):
        return True
    headlines = [_text(map(_plain, headline)) for source, headline in pairs if main_negation(source)]
    kept = sum(bool(_HEADLINE_NEGATION.search(headline)) for headline in headlines)
    return len(headlines) >= _FEWEST_TO_MEASURE and kept < _LEAST_SHARE_KEPT * len(headlines)


def _words(source: Forms) -> list[str]:
    """Case-folded words, but for names: "Will", "Consolidated" and the "Nothing" of "Nothing Technology"."""
    forms = [form.strip() for form in source[:_LONGEST_SENTENCE]]
    words = [_plain(form) for form in source[:_LONGEST_SENTENCE]]
    if not any(map(str.islower, forms)):
        return words
    for index, (form, word) in enumerate(zip(forms, words, strict=True)):
        is_first = index == 0 or _is(f"(?!,)(?:{_BREAK}|{_QUOTE})", words[index - 1])
        starts_a_name = "".join(forms[index + 1 : index + 2]).istitle() and not _is(f"no|neither|{_SMALL_WORD}", word)
        if form[:1].isupper() and not _is(f"i|{_DAY}", word) and (starts_a_name or not is_first):
            words[index] = form
    return words


def _is_printed(words: Forms, index: int) -> bool:
    """A headline leaves out "the", quotation marks, a company's legal form and the day."""
    word, following = words[index], "".join(words[index + 1 : index + 2])
    is_the_day = _is(_DAY, following if word == "on" else word) and following != "'s"
    return not (_is(f"the|{_QUOTE}|{_LEGAL_FORM}", word) or is_the_day)


@memoized
def _may_negate(form: str) -> bool:
    return bool(_MAY_NEGATE.fullmatch(_plain(form)))


def _plain(form: str) -> str:
    return word_of(form).replace("’", "'")


def _stem(word: str) -> str:
    return re.sub("(?<=...)(ing|ed|es|e|s)$", "", word.casefold())


def _text(words: Iterable[str]) -> str:
    return "".join(f"{word} " for word in words)


def _is(pattern: str, word: str) -> bool:
    return bool(re.fullmatch(pattern, word))


def _length(match: re.Match[str] | None) -> int:
    """In words."""
    return match[0].count(" ") if match else 0
