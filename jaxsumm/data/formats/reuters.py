"""NLTK's copy of Reuters-21578, as pairs of a story's first sentence and its headline."""

import hashlib
import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from etils import epath

from jaxsumm.data.formats import Pair, Part
from jaxsumm.data.formats.files import MAX_RECORD_CHARACTERS, archived_files, entries, first_bytes, record_too_large
from jaxsumm.data.formats.prose import first_sentence, unwrap
from jaxsumm.errors import UserError
from jaxsumm.storage.cache import cache_folder
from jaxsumm.storage.lock import lock
from jaxsumm.terminal import say

_FOLDERS = {"training": "train", "test": "test"}
_ENCODING = "iso-8859-2"  # as NLTK reads it
_STORY = re.compile(r"(?:.*/)?(training|test)/(\d+)")
_NEXT_PARAGRAPH = re.compile(r"\n {4,}|\n\s*?\n")
# `<IBM>` is a ticker, but `<Acme Holdings Ltd>` is the name of a company that has none.
_TICKER = re.compile(r" ?< ?[A-Z0-9][A-Z0-9.\-]*(?: ST| [A-Z])?[a-z]?(?:\.[A-Z]+)? ?>")
_FIGURES = re.compile(r"\bvs\b|^(?:Shr|Oper shr|Qtly|Qtrly)\b")
_MIN_WORDS = 7  # A shorter sentence is the heading of a table: "Six months to Dec 31."


def locate(location: str) -> epath.Path:
    """The path of an installed copy, or else of our own, which is downloaded on first use."""
    if location.lower() != "nltk:reuters":
        raise UserError(f"{location}: the only NLTK corpus with headlines is nltk:reuters.")
    import nltk

    for folder in nltk.data.path:
        for name in ("reuters", "reuters.zip"):
            if is_reuters(installed := epath.Path(folder) / "corpora" / name):
                return installed
    archive = cache_folder("nltk") / "reuters.zip"
    with lock(archive.with_suffix(".lock"), archive, wait=True):
        if not archive.exists():
            _download(archive)
    return epath.Path(archive)


def is_reuters(path: epath.Path) -> bool:
    is_likely = path.exists() if path.name == "reuters.zip" else path.is_dir() and (path / "training").is_dir()
    return is_likely and any(match[1] == "training" for match in _story_files(path))


def parts(path: epath.Path) -> list[Part]:
    stories = cache(partial(_stories, path))

    def read(split: str, skipped: Counter[str]) -> Iterator[Pair]:
        for own_split, outcome in _without_repeats(stories()):
            if own_split != split:
                continue
            if isinstance(outcome, Pair):
                yield outcome
            else:
                skipped[outcome] += 1

    def digest() -> bytes:
        return hashlib.sha256(repr(stories()).encode()).digest()

    return [Part(str(path), "reuters", split, partial(read, split), digest) for split in _FOLDERS.values()]


def _download(archive: Path) -> None:
    import nltk

    say(f"Downloading NLTK's Reuters corpus to {archive.parent}. It is free for research purposes only.")
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        try:
            nltk.download("reuters", scratch, quiet=True, raise_on_error=True, print_error_to=io.StringIO())
            (Path(scratch) / "corpora" / "reuters.zip").rename(archive)
        except (ValueError, OSError) as error:
            raise UserError(
                f"Cannot download NLTK's Reuters corpus: {error}. Run `python -m nltk.downloader reuters` on a "
                "machine that is online, copy corpora/reuters.zip here, and name it with --data. Behind a proxy that "
                "you trust, set NLTK_ALLOW_PROXIED_URLOPEN=1 instead: NLTK refuses proxies without it."
            ) from None


def _stories(path: epath.Path) -> list[tuple[str, str]]:
    """Each story with its split, train first and oldest first."""
    found = []
    for match in _story_files(path):
        content = first_bytes(match[0], MAX_RECORD_CHARACTERS + 1)
        if len(content) > MAX_RECORD_CHARACTERS:
            raise record_too_large(match[0])
        found.append((match[1] != "training", int(match[2]), _FOLDERS[match[1]], content))
    return [(split, content.decode(_ENCODING).replace("\r\n", "\n")) for _, _, split, content in sorted(found)]


def _story_files(path: epath.Path) -> list[re.Match[str]]:
    if path.is_dir():
        files = [file for folder in _FOLDERS for file in entries(str(path / folder))[0]]
    else:
        files = archived_files(str(path))
    return list(filter(None, map(_STORY.fullmatch, files)))


def _without_repeats(stories: list[tuple[str, str]]) -> Iterator[tuple[str, Pair | str]]:
    """Reuters ran some stories twice. Only the first is kept, so that no training story recurs in the test split."""
    seen: set[str] = set()
    for split, story in stories:
        outcome = _pair_or_reason(story)
        if isinstance(outcome, Pair):
            sides = {outcome.source.lower(), outcome.references[0].lower()}
            if sides & seen:
                outcome = "the same first sentence or headline as an earlier story"
            seen |= sides
        yield split, outcome


def _pair_or_reason(story: str) -> Pair | str:
    title, _, body = story.partition("\n")
    headline = _clean(title)
    sentence = first_sentence(_clean(_NEXT_PARAGRAPH.split(body.strip(), maxsplit=1)[0]))
    # A story with no title opens with its text, and a news flash repeats its title.
    if not _is_in_capitals(headline) or not sentence or _is_in_capitals(sentence) or sentence == headline:
        return "no headline or no text"
    is_prose = len(sentence.split()) >= _MIN_WORDS and sentence.rstrip("\"')").endswith((".", "!", "?"))
    if _FIGURES.search(sentence) or not is_prose:
        return "a table of earnings or prices, with no prose"
    return Pair(sentence, (headline,))


def _is_in_capitals(text: str) -> bool:
    return sum(map(str.isupper, text)) > sum(map(str.islower, text))


def _clean(text: str) -> str:
    return " ".join(_TICKER.sub("", unwrap(text)).replace("<", "").replace(">", "").split())
