"""The files of a study. Several processes may write one at once, and a reader never sees half of it."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxsumm.errors import UserError
from jaxsumm.storage.lock import lock
from jaxsumm.storage.writing import write_whole
from jaxsumm.terminal import say

FORMAT_VERSION = 1
_WRITTEN = ".written.json"


def write_json(path: Path, fields: Mapping[str, Any], indent: int | None = None) -> None:
    write_whole(path, json.dumps({"format": FORMAT_VERSION, **fields}, indent=indent) + "\n")


@contextmanager
def reading_json(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the file's fields. If the block finds one missing or of the wrong kind, the file is named as damaged."""
    try:
        fields = json.loads(path.read_bytes())
        version = fields.pop("format")
        if version != FORMAT_VERSION:
            raise UserError(f"{path} has format {version}, and this jaxsumm reads {FORMAT_VERSION}: upgrade it")
        yield fields
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error!r}") from None


def renew_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Put `files` in place of those of the last call. One that the user has written or edited is kept, renamed."""
    record = folder / _WRITTEN
    with lock(record.with_suffix(".lock"), folder, wait=True):  # Two shares may end together.
        written: dict[str, str] = {}
        if record.exists():
            with reading_json(record) as fields:
                written = dict(fields["files"])
        # The record may have come with someone else's run, so it only chooses among files that are here.
        earlier = [path.relative_to(folder).as_posix() for path in folder.glob("*/*")]
        for name in {*files, *written.keys() & earlier}:
            path = folder / name
            if not path.is_file() or (content := path.read_bytes()) == files.get(name):
                continue
            if _digest(content) == written.get(name):
                if name not in files:
                    path.unlink()
            else:
                places = (path.with_stem(f"{path.stem}.kept-{number}") for number in itertools.count(1))
                kept = path.rename(next(place for place in places if not place.exists()))
                say(f"{path} is not as jaxsumm wrote it, so it is kept as {kept.name}")
        for name, content in files.items():
            write_whole(folder / name, content)
        write_json(record, {"files": {name: _digest(content) for name, content in files.items()}})


def local_folder(location: str | os.PathLike[str]) -> Path:
    if "://" in str(location):
        raise UserError(f"{location}: this needs a local or mounted folder, not a bucket")
    return Path(location)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
