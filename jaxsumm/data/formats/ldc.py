"""The LDC's Gigaword, plain or annotated. It is SGML with no root element, so it is read by its tags' lines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, islice

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import namas
from jaxsumm.data.formats.lines import read_lines
from jaxsumm.data.formats.names import listed
from jaxsumm.data.formats.opening import MAX_RECORD_CHARACTERS, digest_files, first_bytes, plain_name, record_too_large
from jaxsumm.data.formats.parts import SPLITS, Pair, Part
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
    """A part for each file of the wanted agencies. Rush's corpus has his splits, and `<unk>` for its rare words."""
    months = {file: _MONTH_FILE.fullmatch(plain_name(file).name) for file in files}
    months = {file: month for file, month in months.items() if not month or _is_wanted(month[1], config)}
    if not months:
        raise UserError(f"data.ldc_agencies={list(config.ldc_agencies)} matches none of {listed(files)}.")
    fixed = {file: namas.split_of_month(month[1], month[2]) if month else None for file, month in months.items()}

    @cache
    def dictionaries() -> namas.Dictionaries:
        train = [file for file in fixed if fixed[file] == "train"]
        return namas.dictionaries(pair for file in train for pair in _read(file, config, Counter()))

    def read_as_rush(file: str, skipped: Counter[str]) -> Iterator[Pair]:
        return namas.with_unknowns(_read(file, config, skipped, is_filtered=fixed[file] != "test"), dictionaries())

    is_whole = config.ldc_filter and config.ldc_source == "sentence" and not split and {*fixed.values()} == {*SPLITS}
    if is_whole and any(map(_is_annotated, islice(_documents(next(iter(fixed)), config.encoding), 100))):
        return [
            Part(file, "ldc", each, partial(read_as_rush, file), partial(digest_files, [file]))
            for each in SPLITS
            for file in fixed
            if fixed[file] == each
        ]
    return [Part(file, "ldc", split, partial(_read, file, config), partial(digest_files, [file])) for file in months]


def _read(path: str, config: DataConfig, skipped: Counter[str], is_filtered: bool = True) -> Iterator[Pair]:
    waiting = None  # NAMAS gives a headline without a <P> to the next document that has one.
    for document in _documents(path, config.encoding):
        if not _is_wanted(document.agency, config):
            outcome: Pair | str = "from an agency outside data.ldc_agencies"
        elif config.ldc_filter and (waiting or _is_annotated(document)):
            title = waiting or next(filter(str.strip, document.headline))
            waiting = title if document.first_paragraph is None else None
            outcome = _namas_pair(title, document, config, is_filtered)
        else:
            outcome = _pair(document, config)
        if isinstance(outcome, Pair):
            yield outcome
        else:
            skipped[outcome] += 1


def _namas_pair(title: str, document: _Document, config: DataConfig, is_filtered: bool) -> Pair | str:
    def tokens(parses: Iterable[str]) -> list[str]:
        return namas.folded(leaf for parse in parses for leaf in _LEAF.findall(parse))

    headline, sentence = namas.to_full_stop(tokens([title])), namas.to_full_stop(tokens(document.first_paragraph or ()))
    if not headline or not sentence:
        return _EMPTY
    if is_filtered and not namas.passes_filter(sentence, headline):
        return _FILTERED
    source = tokens(chain.from_iterable(document.paragraphs)) if config.ldc_source == "article" else sentence
    return Pair(" ".join(source), (" ".join(namas.without_punctuation(headline)),))


def _pair(document: _Document, config: DataConfig) -> Pair | str:
    """The document's own text, with its capitals, digits and punctuation."""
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
    if config.ldc_filter and not namas.passes_filter(_as_if_parsed(sentence), _as_if_parsed(headline)):
        return _FILTERED
    return Pair(" ".join([opening, *passages]) if config.ldc_source == "article" else sentence, (headline,))


def _as_if_parsed(text: str) -> list[str]:
    return namas.to_full_stop(namas.folded(_BRACKET_NAMES.get(token, token) for token in _TOKEN.findall(text)))


def _is_wanted(agency: str, config: DataConfig) -> bool:
    wanted = [name.strip().lower().partition("_")[0] for name in config.ldc_agencies]
    return not wanted or agency.lower() in wanted


def _is_annotated(document: _Document) -> bool:
    first_line = next((line for lines in document.paragraphs for line in lines if line.strip()), "(")
    return _is_parse(" ".join(document.headline)) and first_line.lstrip().startswith("(")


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
