"""The English words that deny. Each pattern is matched from a word on, against words with a space after each."""

import re
from collections.abc import Iterable, Sequence

from jaxsumm.text.clauses import ADVERBS, ARTICLES, AUXILIARIES, PREPOSITIONS, plain
from jaxsumm.text.memo import memoized
from jaxsumm.text.vocabulary import HYPHEN

_DEALS = "plans?|planned|proposal|bid|offer|talks|attempt|application|order|deal"
_CLAIMS = "reports?|rumou?rs?|speculation|suggestions?|allegations|charges|claims?"
_ACCORDS = "agreement|agreeing|accord|deal|result|progress|success"
_NEGATORS = "not|n't|never|cannot|neither|none|nobody|nothing|no|nowhere|hardly|scarcely"
NEGATORS = frozenset(_NEGATORS.split("|"))
# These may follow a whole clause: "reports that it is insolvent are untrue".
VERDICTS = ("untrue", "unfounded", "groundless", "baseless", "false")

# Each is a first word, and what must follow that. A lookahead is needed, but is no part of the cue.
_CUES = {
    _NEGATORS: "",
    "un(able|likely|aware|willing|affected|successful|acceptable|necessary)|impossible|in(eligible|effective)": "",
    "|".join(VERDICTS): "",
    "refus(es|ed)|den(y|ies|ied)|reject(s|ed)|omit(s|ted)|withh[eo]lds?|lacks|barred": "",
    "rebuffed|spurned|vetoed|refuted|scotched|quashed|balked|refrained": "",
    "fails?|failed|decline[ds]": r"(?=(by \S+ \S+ |\S+ly |again |\S+day )?to (?!about|an? |the )[a-z])",
    "dismissed": rf"(?=as |(\S+ ){{0,3}}({_CLAIMS}) )",
    "dropped|abandoned|scrapped|cancell?ed|shelved|terminated|withdr[ae]wn?": rf"(?=(\S+ ){{0,2}}({_DEALS}) )",
    "without": rf"(?=(\S+ ){{0,2}}({_ACCORDS}) )",
    "little": "(?=(chance|hope|prospect|likelihood|sign|evidence|progress) )",
    "knows?": "of no ",
    "rul(es?|ed)|pulled|backed": "out ",
    "turn(s|ed)": "down ",
    "call(s|ed)|broken?": "off ",
    "voted|decided|recommended": "(against|down) ",
    "stopped|fell|fallen|falls?": "short ",
    "walked|backed": "away ",
    "yet": "to ",
    "far": "from ",
    "out": "of the question ",
}
_CUE = re.compile("|".join(f"({first}) {rest}" for first, rest in _CUES.items()))
_FIRST_WORD = re.compile("|".join(_CUES))
_IDIOM = re.compile(
    rf"(not (only|just|least|(later|more|less) than)|no (\S+ than|matter|doubt|surprise|secret|sooner|\.|\d\S*)"
    rf"|\S+ {HYPHEN}|nothing (but|short)|never been (\S+er|more|so)|decline[ds] to (comment|say|elaborate|name)) "
)
_NO_AFTER_A_PREPOSITION = re.compile(
    rf"(at no (time|point|stage)|under no|in no (position|hurry|way|danger|mood)|by no means|with no ({_ACCORDS})) "
)
# A headline has more ways, since it rewords.
_IN_A_HEADLINE = re.compile(
    r"(nor|without|against|unchanged|ends|misses|denial|bars|short of|out of question|declines? comment|rule out"
    r"|(call|break)s? (off|down)|drops? (\S+ ){0,3}(plans?|bid|offer|talks)"
    r"|(fail|reject|rebuff|spurn|veto|dismiss|abandon|withdraw|halt|suspend|block|doubt|stall|deadlock|resist|quash"
    r"|balk|scrap|cancel|omit)(s|es|ed|ing|ure|ion|al)?|(refus|refut|oppos|shelv|collaps|terminat)(e|es|ed|ing|al)) "
)


@memoized
def may_begin_a_cue(form: str) -> bool:
    return bool(_FIRST_WORD.fullmatch(plain([form])[0]))


def denies(headline: Sequence[str], at: Iterable[int] | None = None) -> bool:
    """Whether a denial begins at one of those places; by default, at any."""
    words = plain(headline)
    texts = (_text_from(words, place) for place in (range(len(words)) if at is None else at))
    return any(_CUE.match(text) or _IN_A_HEADLINE.match(text) for text in texts)


def cue_at(words: Sequence[str], place: int, clause: range) -> range:
    """The places of the words that deny, if they begin here."""
    word, text = words[place], _text_from(words, place)
    if not (cue := _CUE.match(text)) or _IDIOM.match(text):
        return range(0)
    if place > clause.start and _NO_AFTER_A_PREPOSITION.match(_text_from(words, place - 1)):
        return range(place - 1, place + 1)
    before = next((words[each] for each in reversed(range(clause.start, place)) if words[each] not in ADVERBS), "")
    if word == "not":  # Not that of "levels not seen since".
        counts = before in AUXILIARIES or text.startswith("not to " if before else ("not one ", "not a single "))
    elif word in (*VERDICTS, "yet", "barred"):
        counts = before in AUXILIARIES | {"as"}
    else:  # Nor those of "a rejected bid" and "with no fee".
        counts = before not in ARTICLES | PREPOSITIONS | {"or", "if", "not", HYPHEN}
    return range(place, place + cue[0].count(" ") if counts else place)


def _text_from(words: Sequence[str], place: int) -> str:
    return " ".join([*words[place:], ""])
