"""JSON Lines: one object a line."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any

from jaxsumm.data.formats.columns import Column, find_columns, fold_name
from jaxsumm.data.formats.lines import read_lines
from jaxsumm.errors import UserError

MAX_NESTING = 100

_KEY_SEARCH_LINES = 1000
_NOT_A_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^][{}"]++')
# Numbers stay as they were typed, since a headline may be 2020 or 1.50.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).raw_decode


def read_objects(path: str, encoding: str) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each object with its line's number and text."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        line = line.strip()
        if not line:
            continue
        if ("[" in line or line.rfind("{") > 0) and _too_deep(line):
            raise UserError(f"{path}, line {number}: the JSON is nested deeper than the limit of {MAX_NESTING} levels.")
        try:
            record, end = _decode(line)
            if end < len(line):
                raise json.JSONDecodeError("Extra data", line, end)
        except json.JSONDecodeError as error:
            raise _not_an_object(path, number, f"malformed JSON at column {error.colno} ({error.msg})") from None
        if type(record) is not dict:
            raise _not_an_object(path, number, "not a JSON object")
        yield number, line, record


def first_keys(path: str, encoding: str) -> list[str]:
    """The table's header. One line does not give it, because writers leave out a key whose value is null."""
    keys: dict[str, list[str]] = {}
    for _, _, record in islice(read_objects(path, encoding), _KEY_SEARCH_LINES):
        spellings: dict[str, list[str]] = {}
        for key in record:
            spellings.setdefault(fold_name(key), []).append(key)
        for folded, spelled in spellings.items():
            keys.setdefault(folded, spelled)
    if not keys:
        raise UserError(f"{path} is empty.")
    return [key for spelled in keys.values() for key in spelled]


def read_cells(path: str, columns: Sequence[Column], encoding: str) -> Iterator[tuple[int, str, list[Any]]]:
    """Each line's number and text, and its values for `columns`; None where it lacks one."""
    header = first_keys(path, encoding)
    keys = [header[index] for index in find_columns(path, header, columns)]
    for number, line, record in read_objects(path, encoding):
        try:
            cells = [record[key] for key in keys]
        except KeyError:
            folded = {fold_name(key): value for key, value in record.items()}
            cells = [folded.get(fold_name(key)) for key in keys]
        yield number, line, cells


def with_fields(line: str, fields: dict[str, str]) -> str:
    """Add to an object's text, so that what it held comes back byte for byte."""
    opening = line[:-1].rstrip()
    return opening + ("" if opening == "{" else ", ") + json.dumps(fields, ensure_ascii=False)[1:]


def _too_deep(line: str) -> bool:
    if line.count("[") + line.count("{") <= MAX_NESTING:
        return False
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in _NOT_A_BRACKET.sub("", line))
    return any(depth > MAX_NESTING for depth in depths)


def _not_an_object(path: str, number: int, fault: str) -> UserError:
    return UserError(f"{path}, line {number}: {fault}. JSON Lines has one whole object, {{...}}, on each line.")
