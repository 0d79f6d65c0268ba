"""The LDC's Gigaword, plain or annotated. It is SGML with no root element, so it is read by its tags' lines."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats.lines import read_lines
from jaxsumm.data.formats.opening import MAX_RECORD_CHARACTERS, first_bytes, plain_name, record_too_large
from jaxsumm.data.formats.parts import Pair
from jaxsumm.data.formats.prose import first_sentence, unwrap
from jaxsumm.errors import UserError

_MONTH_FILE = re.compile(r"([a-z]{3})(?:_[a-z]{3}_)?\d{6}(?:\.xml|\.sgml?)?")
_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*|<FILE[^>]*>\s*)*<DOC[\s>]")
_TAG = re.compile(r"<(/?(?:DOC|HEADLINE|TEXT|P))(\s[^<>]*)?>")
_AGENCY = re.compile(r"""\bid=["']?([A-Za-z]+)""")
_BRACKET = re.compile(r"\([^\s()]*|\)")
_LEAF = re.compile(r"\([^\s()]+ ([^\s()]+)\)")
_TOKEN = re.compile(r"(?:[A-Za-z]\.){2,}|\w+(?:[-.,&/]\w+)*|'s\b|``|''|--|\S")


@dataclass
class _Document:
    line: int
    agency: str
    headline: list[str] = field(default_factory=list)
    paragraphs: list[list[str]] = field(default_factory=list)


def is_ldc(path: str) -> bool:
    name = plain_name(path)
    if _MONTH_FILE.fullmatch(name.name):
        return True
    return name.suffix in ("", ".xml", ".sgml", ".sgm") and bool(_OPENING.match(first_bytes(path, 1024)))


def may_hold_agencies(path: str, config: DataConfig) -> bool:
    """False when the file's name shows that `data.ldc_agencies` leaves all of it out."""
    month = _MONTH_FILE.fullmatch(plain_name(path).name)
    return not month or _is_wanted(month[1], config)


def read_ldc_pairs(path: str, config: DataConfig, skipped: Counter[str]) -> Iterator[Pair]:
    for document in _documents(path, config.encoding):
        if not _is_wanted(document.agency, config):
            skipped["from an agency outside data.ldc_agencies"] += 1
            continue
        title = " ".join(document.headline)
        first_line = next((line for lines in document.paragraphs for line in lines if line.strip()), "")
        annotated = _is_parse(title) and first_line.lstrip().startswith("(")
        headline = _leaves(title) if annotated else unwrap(title)
        if annotated:
            passages = filter(None, (_leaves(line) for lines in document.paragraphs for line in lines))
        else:
            passages = filter(None, (unwrap(" ".join(lines)) for lines in document.paragraphs))
        opening = next(passages, "")
        if not headline or not opening:
            skipped["no headline or no text"] += 1
            continue
        sentence = opening if annotated else first_sentence(opening)
        tokens = str.split if annotated else _TOKEN.findall
        if config.ldc_filter and not _passes_filter(tokens(sentence.lower()), tokens(headline.lower())):
            skipped["outside Rush's filter (data.ldc_filter)"] += 1
            continue
        yield Pair(" ".join([opening, *passages]) if config.ldc_source == "article" else sentence, (headline,))


def _is_wanted(agency: str, config: DataConfig) -> bool:
    wanted = [name.strip().lower().partition("_")[0] for name in config.ldc_agencies]
    return not wanted or agency.lower() in wanted


def _passes_filter(sentence: list[str], headline: list[str]) -> bool:
    """Rush et al. (2015) keep a pair of usual lengths whose sides share a long word."""
    shared = set(sentence).intersection(headline)
    return 11 <= len(sentence) <= 99 and 4 <= len(headline) <= 49 and any(sum(map(str.isalpha, w)) > 3 for w in shared)


def _is_parse(text: str) -> bool:
    """All its words are leaves, which is not so of a plain headline such as "(URGENT) Rates rise (with photo)"."""
    structure, leaves = _LEAF.subn("", text)
    return leaves > 0 and not _BRACKET.sub("", structure).strip()


def _leaves(parse: str) -> str:
    # The Treebank escapes slashes and stars.
    return unwrap(" ".join(_LEAF.findall(parse))).replace("\\/", "/").replace("\\*", "*")


def _documents(path: str, encoding: str) -> Iterator[_Document]:
    document: _Document | None = None
    lines: list[str] | None = None  # where text goes: the headline, a paragraph or nowhere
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
            size += 1
        else:
            lines = document.headline if tag == "HEADLINE" else None
        if document and size > MAX_RECORD_CHARACTERS:
            raise record_too_large(f"{path}, line {document.line}")
    if document:
        raise _unclosed(path, document)


def _tags_and_text(path: str, encoding: str) -> Iterator[tuple[int, str | None, str]]:
    """A line's number, with a tag and its attributes, or with None and text."""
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
