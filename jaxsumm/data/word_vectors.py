"""Word vectors in the text format of GloVe, word2vec and fastText: on each line a word, then its numbers."""

import codecs
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from jaxsumm.data.formats.files import MAX_RECORD_CHARACTERS, open_bytes, record_too_large
from jaxsumm.data.vocabulary import UNK, Vocabulary, word_of
from jaxsumm.errors import UserError


def require_width(path: str, width: int) -> None:
    """Reads no further than the first vector."""
    if next(_entries(path, width), None) is None:
        raise UserError(f"data.word_vectors: {path} holds no vectors")


def read_word_vectors(path: str, vocabulary: Vocabulary, width: int) -> dict[int, Float[np.ndarray, " width"]]:
    """The vectors of the vocabulary's words, by id. A word's first spelling wins, as files list by frequency."""
    vectors: dict[int, np.ndarray] = {}
    for place, word, numbers in _entries(path, width):
        # A form means one word when it stands free, and may mean another when glued to the last.
        for word_id in {vocabulary.id_of(word_of(form)) for form in (f" {word}", word)} - {UNK}:
            if word_id not in vectors:
                vectors[word_id] = _as_vector(numbers, place)
    if not any(vector.any() for vector in vectors.values()):
        raise UserError(f"data.word_vectors: {path} has a vector for none of the corpus's words")
    return vectors


def with_word_vectors(
    table: Float[np.ndarray, "vocabulary width"], vectors: dict[int, Float[np.ndarray, " width"]]
) -> Float[np.ndarray, "vocabulary width"]:
    """Put vectors in their rows at the table's own scale, since long ones would saturate a tied softmax."""
    rows, table = np.stack(list(vectors.values())), np.array(table)
    table[list(vectors)] = rows * np.sqrt(np.mean(table**2) / np.mean(rows**2))
    return table


def _entries(path: str, width: int) -> Iterator[tuple[str, str, list[bytes]]]:
    for count, (place, fields) in enumerate(_rows(path)):
        word, *numbers = fields
        if count == 0 and not (numbers and all(map(_is_number, numbers))):
            raise _not_a_vector(place, width)
        if (found := len(numbers)) == width:
            yield place, word.decode(errors="replace"), numbers  # word2vec may cut a word in mid-character.
        elif count == 0:
            raise UserError(
                f"data.word_vectors: {path} has vectors of {found} numbers; set model.embedding_size={found}"
            )
        elif found < width or _is_number(numbers[0]):  # Or else it is a phrase, which no token can match.
            raise _not_a_vector(place, width)


def _rows(path: str) -> Iterator[tuple[str, list[bytes]]]:
    """Each line's fields, without word2vec's header. Bytes split at ASCII spaces alone; a word may hold others."""
    with open_bytes(path) as stream:
        at_start = True
        for number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_CHARACTERS), b""), 1):
            place, fields = f"{path}, line {number}", line.removeprefix(codecs.BOM_UTF8).split()
            if len(line) == MAX_RECORD_CHARACTERS:
                raise record_too_large(place)
            if fields and not (at_start and len(fields) == 2 and all(map(bytes.isdigit, fields))):
                yield place, fields
            at_start = at_start and not fields


def _as_vector(numbers: list[bytes], place: str) -> Float[np.ndarray, " width"]:
    if not all(map(_is_number, numbers)):
        raise _not_a_vector(place, len(numbers))
    return np.array([float(number) for number in numbers])


def _is_number(field: bytes) -> bool:
    try:
        return abs(float(field)) < 1e30
    except ValueError:
        return False


def _not_a_vector(place: str, width: int) -> UserError:
    return UserError(
        f"data.word_vectors: {place} is not a word and {width} numbers with spaces or tabs between them. "
        "The file must be UTF-8 text, not word2vec's binary format"
    )
