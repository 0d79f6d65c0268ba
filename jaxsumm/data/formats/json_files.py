"""Read and write JSON: either one object on each line, or one document that holds the whole table."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, islice
from typing import Any, BinaryIO

from jaxsumm.data.formats import SPLIT_NAMES
from jaxsumm.data.formats.columns import (
    Column,
    Table,
    TypedNumber,
    fold_name,
    records_of_columns,
    table_of_records,
    unused_names,
)
from jaxsumm.data.formats.files import plain_name, read_lines, read_text
from jaxsumm.errors import UserError

MAX_NESTING = 100
MAX_DOCUMENT_CHARACTERS = 500_000_000

_NOT_A_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^][{}"]++')
_AS_TYPED = json.JSONDecoder(parse_int=TypedNumber, parse_float=TypedNumber, strict=False)


def open_json(path: str, columns: Sequence[Column], encoding: str) -> Table:
    if _is_document(path, encoding):
        return table_of_records(path, lambda: enumerate(_read_document(path, columns, encoding), 1), "record")
    return table_of_records(path, partial(_read_objects, path, encoding), "line")


def write_with_columns(
    path: str, source: Column, encoding: str, names: Sequence[str], new_cells: Iterator[list[str]], output: BinaryIO
) -> None:
    if _is_document(path, encoding):
        records = _read_document(path, [source], encoding, json.JSONDecoder(strict=False))
        names = unused_names(names, chain.from_iterable(records))
        records = [record | dict(zip(names, new, strict=True)) for record, new in zip(records, new_cells, strict=True)]
        output.write(json.dumps(records, ensure_ascii=False, indent=2).encode(errors="backslashreplace") + b"\n")
        return
    names = unused_names(names, (key for _, record in _read_objects(path, encoding) for key in record))
    # The fields are added to each object's text, so that what it held comes back byte for byte.
    for line, new in zip(filter(None, map(str.strip, read_lines(path, encoding))), new_cells, strict=True):
        opening, fields = line[:-1].rstrip(), json.dumps(dict(zip(names, new, strict=True)), ensure_ascii=False)
        output.write(f"{opening}{'' if opening == '{' else ', '}{fields[1:]}\n".encode())


def _is_document(path: str, encoding: str) -> bool:
    """Whether the file is one document: an array, or a `.json` file whose first two lines are not an object each."""
    if next(read_text(path, encoding)).lstrip().startswith("["):
        return True
    if plain_name(path).suffix != ".json":
        return False
    objects = _read_objects(path, encoding)
    try:
        first = next(objects, None)
    except UserError:
        return True
    return bool(first) and not any(islice(objects, 1))


def _read_objects(path: str, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of a JSON Lines file, each with its line number."""
    decode = _AS_TYPED.raw_decode
    for number, line in enumerate(read_lines(path, encoding), 1):
        line = line.strip()
        if not line:
            continue
        if "[" in line or line.rfind("{") > 0:
            _require_shallow(line, path, number)
        try:
            record, end = decode(line)
            if end < len(line):
                raise json.JSONDecodeError("Extra data", line, end)
        except json.JSONDecodeError as error:
            raise _not_an_object(path, number, _malformed(error)) from None
        if type(record) is not dict:
            raise _not_an_object(path, number, "not a JSON object")
        yield number, record


def _read_document(
    path: str, columns: Sequence[Column], encoding: str, decoder: json.JSONDecoder = _AS_TYPED
) -> list[dict[str, Any]]:
    blocks, size = [], 0
    for block in read_text(path, encoding):
        blocks.append(block)
        if (size := size + len(block)) > MAX_DOCUMENT_CHARACTERS:
            raise UserError(
                f"{path} is one JSON document, longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters. "
                "Save it as JSON Lines, with one object on each line."
            )
    text = "".join(blocks)
    del blocks
    _require_shallow(text, path, 1)
    try:
        records = _records(path, decoder.decode(text), columns)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: {_malformed(error)}.") from None
    for number, record in enumerate(records, 1):
        if type(record) is not dict:
            raise UserError(f"{path}, record {number}: not a JSON object, {{...}}.")
    return records


def _records(path: str, document: Any, columns: Sequence[Column]) -> list[Any]:
    """The rows of a document, in any of the shapes that scripts and pandas write."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    if columns[0].matches(list(document)):
        if all(isinstance(value, list) for value in values):  # {column: [cells]}
            return records_of_columns(path, document)
        if all(isinstance(value, dict) for value in values):  # {column: {row: cell}}, the default of pandas
            index = dict.fromkeys(row for value in values for row in value)
            return records_of_columns(path, {key: list(map(value.get, index)) for key, value in document.items()})
        return [document]
    # pandas writes these two keys with orient="split".
    header, rows = document.get("columns"), document.get("data")
    if isinstance(header, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return [dict(zip(map(str, header), row, strict=False)) for row in rows]
    tables = {
        key: value
        for key, value in document.items()
        if value and isinstance(value, list) and all(isinstance(row, dict) for row in value)
    }
    if tables and all(fold_name(key) in SPLIT_NAMES for key in tables):  # {split: [rows]}
        return [row | {"split": key} for key, table in tables.items() for row in table]
    if len(tables) == 1:
        return tables.popitem()[1]
    return values if all(isinstance(value, dict) for value in values) else [document]


def _require_shallow(text: str, path: str, line: int) -> None:
    if text.count("[") + text.count("{") > MAX_NESTING:
        depths = accumulate(1 if bracket in "[{" else -1 for bracket in _NOT_A_BRACKET.sub("", text))
        if any(depth > MAX_NESTING for depth in depths):
            raise UserError(f"{path}, line {line}: the JSON is nested deeper than the limit of {MAX_NESTING} levels.")


def _malformed(error: json.JSONDecodeError) -> str:
    return f"malformed JSON at column {error.colno} ({error.msg})"


def _not_an_object(path: str, number: int, problem: str) -> UserError:
    return UserError(f"{path}, line {number}: {problem}. JSON Lines has one whole object, {{...}}, on each line.")
