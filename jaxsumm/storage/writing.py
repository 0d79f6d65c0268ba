"""Writing to a disk or to a bucket. A bucket cannot append, lock or rename, but each of its files appears whole."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from etils.epath.backend import fsspec_backend

from jaxsumm.errors import UserError
from jaxsumm.storage.paths import Location, files_in, in_bucket, listing, locate, reaching

UNFINISHED = ".unfinished"  # The end of the name of what a killed write leaves.


@contextmanager
def writing(location: Location) -> Iterator[None]:
    try:
        with reaching(location):
            yield
    except OSError as error:
        raise UserError(
            f"cannot write {location}: {error.strerror or error}. "
            "Earlier files are untouched; once that is mended, the same command goes on"
        ) from error


def write_whole(location: Location, content: str | bytes) -> None:
    """Leave the old content or the new, whenever this is killed and whoever else writes."""
    content = content.encode(errors="replace") if isinstance(content, str) else content
    with writing(location):
        if in_bucket(location):
            locate(location).write_bytes(content)
            return
        path = Path(location)
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
        try:
            unfinished.write_bytes(content)
            flush(unfinished)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


def flush(location: Location) -> None:
    """Without this, a machine that loses power could keep a rename and lose the content."""
    with Path(location).open("r+b") as file:  # Windows cannot sync a file that is open only for reading.
        os.fsync(file.fileno())


def remove(location: Location) -> None:
    """A file, or a folder with all that it holds, if it is there."""
    with writing(location):
        path = locate(location)
        (path.rmtree if path.is_dir() else path.unlink)(missing_ok=True)


def copy_file(origin: Location, target: Location, never_changes: bool = False) -> None:
    """Within one disk or one bucket. One that never changes needs no space where there are hard links."""
    with writing(target):
        if in_bucket(target):
            fsspec_backend.fs(target).cp_file(str(origin), str(target))  # The bytes stay on the server.
            return
        copy = Path(target)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        if never_changes:
            with suppress(OSError):
                copy.hardlink_to(origin)
        if not copy.exists():
            shutil.copy2(origin, copy)


def copy_folder(origin: Location, target: Location, leave_out: Iterable[str] = ()) -> None:
    """Between disks and buckets, either way."""
    folder = locate(target)
    if not in_bucket(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with reaching(origin):
        for path in listing(origin):
            if path.name in leave_out:
                continue
            if path.is_dir():
                copy_folder(path, folder / path.name)
            else:
                with path.open("rb") as content, (folder / path.name).open("wb") as copy:
                    shutil.copyfileobj(content, copy, 1 << 24)


def require_not_read(output: Location, inputs: Iterable[Location | None], option: str) -> None:
    """No command writes over a file that it, or its run, reads. An input is a file, or a folder with all its files."""
    if not (locate(output).exists() if in_bucket(output) else Path(output).is_file()):  # A terminal is both.
        return
    for place in inputs:
        if place and in_bucket(place) == in_bucket(output):
            for path in files_in(place):
                if path == locate(output) or (not in_bucket(path) and Path(path).samefile(Path(output))):
                    raise UserError(f"{option} would write over {path}, which this command or its run reads")
