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

UNFINISHED = ".unfinished"  # The suffix of the temporary file that a killed write leaves behind.


@contextmanager
def writing(location: Location) -> Iterator[None]:
    try:
        with reaching(location):
            yield
    except OSError as error:
        raise UserError(
            f"cannot write {location}: {error.strerror or error}. "
            "Earlier files are untouched. Once that is fixed, run the same command to continue"
        ) from error


def write_whole(location: Location, content: str | bytes) -> None:
    """Write atomically: a reader sees the old content or the new, even if this process is killed."""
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
    """Remove a file or a whole folder, if it exists."""
    with writing(location):
        path = locate(location)
        (path.rmtree if path.is_dir() else path.unlink)(missing_ok=True)


def copy_file(origin: Location, target: Location, never_changes: bool = False) -> None:
    """Copy within one disk or one bucket. A file that never changes is hard-linked where that is possible."""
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
    """Copy between a disk and a bucket, in either direction."""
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
    """Refuse an output that would overwrite an input. An input is a file, or a folder with all its files."""
    # A terminal is not a file, so it may be both input and output.
    if not (locate(output).exists() if in_bucket(output) else Path(output).is_file()):
        return
    for location in inputs:
        if location and in_bucket(location) == in_bucket(output):
            for path in files_in(location):
                if path == locate(output) or (not in_bucket(path) and Path(path).samefile(Path(output))):
                    raise UserError(f"{option} would write over {path}, which this command or its run reads")
