"""Read the LDC's Gigaword, plain or annotated, and make pairs of it as Rush, Chopra and Weston (2015) did.

The papers' corpora come from their scripts (github.com/facebookarchive/NAMAS), so the scripts' quirks are kept.
docs/data.md lists the steps.
"""

import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, islice

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import SPLITS, Pair, Part
from jaxsumm.data.formats.files import (
    MAX_RECORD_CHARACTERS,
    digest_files,
    first_bytes,
    plain_name,
    read_lines,
    record_too_large,
)
from jaxsumm.data.formats.names import listed
from jaxsumm.data.formats.prose import first_sentence, unwrap
from jaxsumm.errors import UserError

_MONTH_FILE = re.compile(r"([a-z]{3})(?:_[a-z]{3}_)?(\d{6})(?:\.xml|\.sgml?)?")
_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*|<FILE[^>]*>\s*)*<DOC[\s>]")
_TAG = re.compile(r"<(/?(?:DOC|HEADLINE|TEXT|P))(\s[^<>]*)?>")
_AGENCY = re.compile(r"""\bid=["']?([A-Za-z]+)""")
_BRACKET = re.compile(r"\([^\s()]*|\)")
_LEAF = re.compile(r"\([^\s()]+ ([^\s()]+)\)")
# Only a text's last full stop is a token; one before it belongs to an abbreviation.
_TOKEN = re.compile(r"\w+(?:[-.,&/]\w+)*(?:\.(?=\W*\w))?|'s\b|``|''|--|\S")
_BRACKET_NAMES = {"(": "-lrb-", ")": "-rrb-"}
_EMPTY, _FILTERED = "no headline or no text", "outside Rush's filter (data.ldc_filter)"

_MIN_COUNT = 5
# NAMAS ran on Python 2, which folded only ASCII capitals and digits.
_FOLD = str.maketrans(string.ascii_uppercase + string.digits, string.ascii_lowercase + "#" * 10)
# NAMAS looks for these inside words too, so "ap" drops every headline about Japan.
_BANNED_IN_HEADLINES = [
    *("adds", "adv##", "ap", "attention", "background", "byline", "corrects", "dateline", "djlfx", "edits", "embargo"),
    *("gmt", "grafs", "incorporates", "inserts", "ny###", "overline", "quotes", "recasts", "repetition"),
    *("retransmitting", "thruout", "undated", "update", "urgent", "writethru"),
    *("?", "-lrb-", "-rrb-", " i ", " by ", " : ", " - "),
]
# NAMAS misspells "-lrb-" as "-llb-", so opening brackets stay in.
_STRIPPED_FROM_HEADLINES = {"!", '"', "'", "''", ",", "-", "--", "-llb-", "-rrb-", ".", "=", "?", "\\/", "`", "``"}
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

_KnownWords = tuple[set[str], set[str]]  # The words of the sources, and those of the headlines.


@dataclass
class _Document:
    line: int
    agency: str
    headline: list[str] = field(default_factory=list)
    paragraphs: list[list[str]] = field(default_factory=list)
    first_paragraph: list[str] | None = None  # The first <P>; text may also stand outside any.


def is_ldc(path: str) -> bool:
    name = plain_name(path)
    if _MONTH_FILE.fullmatch(name.name):
        return True
    return name.suffix in ("", ".xml", ".sgml", ".sgm") and bool(_OPENING.match(first_bytes(path, 1024)))


def ldc_parts(files: Sequence[str], split: str | None, config: DataConfig) -> list[Part]:
    """A part for each file of the wanted agencies.

    Annotated Gigaword with a month of each of Rush's splits gets those splits, and `<unk>` for its rare words.
    """
    months = {file: _MONTH_FILE.fullmatch(plain_name(file).name) for file in files}
    months = {file: month for file, month in months.items() if not month or _is_wanted(month[1], config)}
    if not months:
        raise UserError(f"data.ldc_agencies={list(config.ldc_agencies)} matches none of {listed(files)}.")
    splits = {file: _split_of_month(month[1], month[2]) if month else None for file, month in months.items()}

    @cache
    def known_words() -> _KnownWords:
        train = [file for file in splits if splits[file] == "train"]
        return _frequent_words(pair for file in train for pair in _read(file, config, Counter()))

    def read_as_rush(file: str, skipped: Counter[str]) -> Iterator[Pair]:
        return _with_unknowns(_read(file, config, skipped, is_filtered=splits[file] != "test"), known_words())

    follows_rush = config.ldc_filter and config.ldc_source == "sentence" and not split
    first_documents = islice(_documents(next(iter(months)), config.encoding), 100)
    if follows_rush and set(splits.values()) == set(SPLITS) and any(map(_is_annotated, first_documents)):
        return [
            Part(file, "ldc", each, partial(read_as_rush, file), partial(digest_files, [file]))
            for each in SPLITS
            for file in splits
            if splits[file] == each
        ]
    return [Part(file, "ldc", split, partial(_read, file, config), partial(digest_files, [file])) for file in months]


def _read(path: str, config: DataConfig, skipped: Counter[str], is_filtered: bool = True) -> Iterator[Pair]:
    carried_title = None  # NAMAS gives a headline without a <P> to the next document that has one.
    for document in _documents(path, config.encoding):
        if not _is_wanted(document.agency, config):
            outcome: Pair | str = "from an agency outside data.ldc_agencies"
        elif config.ldc_filter and (carried_title or _is_annotated(document)):
            title = carried_title or next(filter(str.strip, document.headline))
            carried_title = title if document.first_paragraph is None else None
            outcome = _namas_pair(title, document, config, is_filtered)
        else:
            outcome = _plain_pair(document, config)
        if isinstance(outcome, Pair):
            yield outcome
        else:
            skipped[outcome] += 1


def _namas_pair(title: str, document: _Document, config: DataConfig, is_filtered: bool) -> Pair | str:
    """The pair that NAMAS makes of an annotated document, or the reason for skipping it."""

    def tokens(parses: Iterable[str]) -> list[str]:
        return _folded(leaf for parse in parses for leaf in _LEAF.findall(parse))

    headline, sentence = _to_full_stop(tokens([title])), _to_full_stop(tokens(document.first_paragraph or ()))
    if not headline or not sentence:
        return _EMPTY
    if is_filtered and not _passes_filter(sentence, headline):
        return _FILTERED
    source = tokens(chain.from_iterable(document.paragraphs)) if config.ldc_source == "article" else sentence
    target = (token for token in headline if token not in _STRIPPED_FROM_HEADLINES)
    return Pair(" ".join(source), (" ".join(target),))


def _plain_pair(document: _Document, config: DataConfig) -> Pair | str:
    """The document's own text, with its capitals, digits and punctuation, or the reason for skipping it."""
    title, annotated = " ".join(document.headline), _is_annotated(document)
    headline = _leaves(title) if annotated else unwrap(title)
    if annotated:
        passages = filter(None, (_leaves(line) for lines in document.paragraphs for line in lines))
    else:
        passages = filter(None, (unwrap(" ".join(lines)) for lines in document.paragraphs))
    opening = next(passages, "")
    if not headline or not opening:
        return _EMPTY
    sentence = opening if annotated else first_sentence(opening)
    if config.ldc_filter and not _passes_filter(_as_if_parsed(sentence), _as_if_parsed(headline)):
        return _FILTERED
    return Pair(" ".join([opening, *passages]) if config.ldc_source == "article" else sentence, (headline,))


def _as_if_parsed(text: str) -> list[str]:
    """Approximate the tokens that NAMAS would see, so that its filter can be applied to plain text."""
    return _to_full_stop(_folded(_BRACKET_NAMES.get(token, token) for token in _TOKEN.findall(text)))


def _is_wanted(agency: str, config: DataConfig) -> bool:
    wanted = [name.strip().lower().partition("_")[0] for name in config.ldc_agencies]
    return not wanted or agency.lower() in wanted


# Parsing


def _is_annotated(document: _Document) -> bool:
    first_line = next((line for lines in document.paragraphs for line in lines if line.strip()), "(")
    return _is_parse(" ".join(document.headline)) and first_line.lstrip().startswith("(")


def _is_parse(text: str) -> bool:
    """Whether all its words are leaves of a parse. In "(URGENT) Rates rise (with photo)", they are not."""
    structure, leaves = _LEAF.subn("", text)
    return leaves > 0 and not _BRACKET.sub("", structure).strip()


def _leaves(parse: str) -> str:
    # The Treebank escapes slashes and stars.
    return unwrap(" ".join(_LEAF.findall(parse))).replace("\\/", "/").replace("\\*", "*")


def _documents(path: str, encoding: str) -> Iterator[_Document]:
    """The documents of a file. It is SGML with no root element, so an XML parser cannot read it."""
    document: _Document | None = None
    lines: list[str] | None = None  # Where text goes now: into the headline, a paragraph or nowhere.
    size = 0
    for number, tag, text in _tags_and_text(path, encoding):
        if tag == "DOC":
            if document:
                raise _unclosed(path, document)
            agency = _AGENCY.search(text)
            document, lines, size = _Document(number, agency[1] if agency else ""), None, 0
        elif document is None:
            continue
        elif tag is None:
            if lines is not None:
                lines.append(text)
                size += len(text) + 1
        elif tag == "/DOC":
            yield document
            document = None
        elif tag in ("TEXT", "P"):
            lines = []
            document.paragraphs.append(lines)
            if tag == "P" and document.first_paragraph is None:
                document.first_paragraph = lines
            size += 1
        else:
            lines = document.headline if tag == "HEADLINE" else None
        if document and size > MAX_RECORD_CHARACTERS:
            raise record_too_large(f"{path}, line {document.line}")
    if document:
        raise _unclosed(path, document)


def _tags_and_text(path: str, encoding: str) -> Iterator[tuple[int, str | None, str]]:
    """Yield (line number, tag, attributes) for each tag, and (line number, None, text) for the text between tags."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        start = 0
        if "<" in line:
            for tag in _TAG.finditer(line):
                if tag.start() > start:
                    yield number, None, line[start : tag.start()]
                yield number, tag[1], tag[2] or ""
                start = tag.end()
        if start < len(line):
            yield number, None, line[start:]


def _unclosed(path: str, document: _Document) -> UserError:
    return UserError(f"{path}, line {document.line}: this <DOC> has no </DOC>.")


# The steps of NAMAS


def _split_of_month(agency: str, month: str) -> str:
    for split, months in _HELD_OUT_MONTHS.items():
        if month in months.get(agency, "").split():
            return split
    return "train"


def _folded(tokens: Iterable[str]) -> list[str]:
    """In lower case, with `#` for each digit."""
    return " ".join(tokens).translate(_FOLD).split()


def _to_full_stop(tokens: list[str]) -> list[str]:
    return tokens[: tokens.index(".") + 1] if "." in tokens else tokens


def _passes_filter(sentence: list[str], headline: list[str]) -> bool:
    """NAMAS's filter. Both arguments are folded tokens, up to their first full stop."""
    text = " ".join(headline)
    return (
        "." in sentence
        and 11 <= len(sentence) <= 99
        and 4 <= len(headline) <= 49
        and not any(banned in text for banned in _BANNED_IN_HEADLINES)
        and any(len(word.encode()) > 3 for word in set(sentence).intersection(headline))
    )


def _frequent_words(training_pairs: Iterable[Pair]) -> _KnownWords:
    sources, headlines = Counter[str](), Counter[str]()
    for pair in training_pairs:
        sources.update(pair.source.split())
        headlines.update(pair.references[0].split())
    return (
        {word for word, count in sources.items() if count >= _MIN_COUNT},
        {word for word, count in headlines.items() if count >= _MIN_COUNT},
    )


def _with_unknowns(pairs: Iterable[Pair], known: _KnownWords) -> Iterator[Pair]:
    def masked(text: str, words: set[str]) -> str:
        return " ".join(word if word in words else "<unk>" for word in text.split())

    return (Pair(masked(pair.source, known[0]), (masked(pair.references[0], known[1]),)) for pair in pairs)
