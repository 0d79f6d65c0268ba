"""A study's files: JSON with a format version, and outputs that never overwrite what the user has edited."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxsumm.errors import UserError
from jaxsumm.storage.filesystem import Location, in_bucket, listing, locate, reaching, write_whole, writing
from jaxsumm.storage.lock import lock
from jaxsumm.terminal import say

FORMAT_VERSION = 1
_WRITTEN = ".written.json"


def write_json(path: Location, fields: Mapping[str, Any], indent: int | None = None) -> None:
    write_whole(path, json.dumps({"format": FORMAT_VERSION, **fields}, indent=indent) + "\n")


@contextmanager
def reading_json(path: Location) -> Iterator[dict[str, Any]]:
    """Yield the file's fields. If the block finds a field missing or malformed, the file is reported as damaged."""
    with reaching(path):
        content = locate(path).read_bytes()
    try:
        fields = json.loads(content)
        version = fields.pop("format")
        if version != FORMAT_VERSION:
            raise UserError(f"{path} has format {version}, and this jaxsumm reads {FORMAT_VERSION}: upgrade it")
        yield fields
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error!r}") from None


def renew_files(location: Location, files: Mapping[str, bytes]) -> None:
    """Replace the files of the last call with `files`. A file that the user wrote or edited is kept, renamed."""
    folder = locate(location)
    record = folder / _WRITTEN
    with lock(record.with_suffix(".lock"), folder, wait=True), writing(folder):  # Two shares may end together.
        written: dict[str, str] = {}
        if record.exists():
            with reading_json(record) as fields:
                written = dict(fields["files"])
        # The record may have come with someone else's run, so only names of files in this folder are trusted.
        earlier = [f"{part.name}/{path.name}" for part in listing(folder) for path in listing(part)]
        for name in {*files, *written.keys() & earlier}:
            path = folder / name
            if not path.is_file() or (content := path.read_bytes()) == files.get(name):
                continue
            if _digest(content) == written.get(name):
                if name not in files:
                    path.unlink()
            else:
                candidates = (path.with_stem(f"{path.stem}.kept-{number}") for number in itertools.count(1))
                kept = path.rename(next(candidate for candidate in candidates if not candidate.exists()))
                say(f"{path} was not written by jaxsumm or has been edited, so it is kept as {kept.name}")
        for name, content in files.items():
            write_whole(folder / name, content)
        write_json(record, {"files": {name: _digest(content) for name, content in files.items()}})


def local_folder(location: Location) -> Path:
    if in_bucket(location):
        raise UserError(f"{location}: this needs a local or mounted folder, not a bucket")
    return Path(location)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
