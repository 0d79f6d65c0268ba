"""A study's JSON files, each with the version of its format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jaxsumm.errors import UserError
from jaxsumm.storage.paths import Location, locate, reaching
from jaxsumm.storage.writing import write_whole

FORMAT_VERSION = 1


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
