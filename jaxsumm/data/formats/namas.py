"""How Rush, Chopra and Weston (2015) made pairs of Annotated Gigaword, in github.com/facebookarchive/NAMAS.

The papers' corpora come from those scripts, so their quirks are kept.
"""

import string
from collections import Counter
from collections.abc import Iterable, Iterator

from jaxsumm.data.formats.parts import Pair

_MIN_COUNT = 5
# Python 2 knew only ASCII's digits and capitals.
_FOLD = str.maketrans(string.ascii_uppercase + string.digits, string.ascii_lowercase + "#" * 10)
# Each is looked for inside words too, so "ap" drops every headline about Japan.
_BANNED = [
    *("adds", "adv##", "ap", "attention", "background", "byline", "corrects", "dateline", "djlfx", "edits", "embargo"),
    *("gmt", "grafs", "incorporates", "inserts", "ny###", "overline", "quotes", "recasts", "repetition"),
    *("retransmitting", "thruout", "undated", "update", "urgent", "writethru"),
    *("?", "-lrb-", "-rrb-", " i ", " by ", " : ", " - "),
]
# A slip of the pen, "-llb-", leaves opening brackets in.
_STRIPPED = {"!", '"', "'", "''", ",", "-", "--", "-llb-", "-rrb-", ".", "=", "?", "\\/", "`", "``"}
_HELD_OUT_MONTHS = {
    "valid": {
        "afp": "199406 199502 199702 200308 200506 200601 200703",
        "apw": "199606 199708 199807 200204 200205 200210 200309 200608 200907",
        "cna": "200003 200102 200504 200710 200803 200912 201005",
        "ltw": "199503 199509 199803 200310 200407 200512",
        "nyt": "199512 199704 199709 200003 200203 200205 200306 200307 201011",
        "xin": "199510 199901 199904 199908 200212 200306 200406 200407 200702",
    },
    "test": {
        "afp": "199511 199604 199703 200606 200701 200704 200811",
        "apw": "199605 199608 199707 199808 200305 200412 200506 200708 200908",
        "cna": "200103 200112 200308 200904 200910 201007 201012",
        "ltw": "200312 200605 200606 200608 200805 200906",
        "nyt": "199612 199809 199910 200305 200505 200601 200808 201004 201005",
        "xin": "199704 199802 200106 200310 200411 200511 200711 200804 200902",
    },
}

Dictionaries = tuple[set[str], set[str]]  # the words of sources, and of headlines


def split_of_month(agency: str, month: str) -> str:
    return next((split for split, of in _HELD_OUT_MONTHS.items() if month in of.get(agency, "").split()), "train")


def folded(tokens: Iterable[str]) -> list[str]:
    """In lower case, with `#` for each digit."""
    return " ".join(tokens).translate(_FOLD).split()


def to_full_stop(tokens: list[str]) -> list[str]:
    return tokens[: tokens.index(".") + 1] if "." in tokens else tokens


def passes_filter(sentence: list[str], headline: list[str]) -> bool:
    """Of folded tokens, up to their first full stop."""
    text = " ".join(headline)
    return (
        "." in sentence
        and 11 <= len(sentence) <= 99
        and 4 <= len(headline) <= 49
        and not any(banned in text for banned in _BANNED)
        and any(len(word.encode()) > 3 for word in set(sentence).intersection(headline))
    )


def without_punctuation(headline: list[str]) -> list[str]:
    return [token for token in headline if token not in _STRIPPED]


def dictionaries(training_pairs: Iterable[Pair]) -> Dictionaries:
    sources, headlines = Counter[str](), Counter[str]()
    for pair in training_pairs:
        sources.update(pair.source.split())
        headlines.update(pair.references[0].split())
    return _common(sources), _common(headlines)


def with_unknowns(pairs: Iterable[Pair], known: Dictionaries) -> Iterator[Pair]:
    def masked(text: str, words: set[str]) -> str:
        return " ".join(word if word in words else "<unk>" for word in text.split())

    return (Pair(masked(pair.source, known[0]), (masked(pair.references[0], known[1]),)) for pair in pairs)


def _common(counts: Counter[str]) -> set[str]:
    return {word for word, count in counts.items() if count >= _MIN_COUNT}
