"""The files of a study. Several processes may write one at once, and a reader never sees half of it."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxsumm.errors import UserError

FORMAT_VERSION = 1


def write_file(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{uuid.uuid4().hex}.unfinished")
    try:
        with unfinished.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def write_json(path: Path, fields: Mapping[str, Any], indent: int | None = None) -> None:
    write_file(path, json.dumps({"format": FORMAT_VERSION, **fields}, indent=indent) + "\n")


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


def local_folder(location: str | os.PathLike[str]) -> Path:
    if "://" in str(location):
        raise UserError(f"{location}: this needs a local or mounted folder, not a bucket")
    return Path(location)
