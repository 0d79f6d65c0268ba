"""The local folder that a study is written to, where no file that the user has edited is lost."""

import hashlib
import itertools
import os
from collections.abc import Mapping
from pathlib import Path

from jaxsumm.errors import UserError
from jaxsumm.experiments.json_files import reading_json, write_json
from jaxsumm.storage.lock import lock
from jaxsumm.storage.writing import write_whole
from jaxsumm.terminal import say

_WRITTEN = ".written.json"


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
