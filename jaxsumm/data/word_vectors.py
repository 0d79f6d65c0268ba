"""Word vectors in the text format of GloVe, word2vec and fastText: on each line a word, then its numbers."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxsumm.data.formats.files import expand_home, read_lines
from jaxsumm.errors import UserError
from jaxsumm.terminal import say
from jaxsumm.text.vocabulary import UNK, Vocabulary, word_of


def require_width(path: str, width: int) -> None:
    """Check that the file's vectors have `width` numbers. Only the first vector is read."""
    if next(_entries(path, width), None) is None:
        raise UserError(f"data.word_vectors: {path} holds no vectors")


def read_word_vectors(path: str, vocabulary: Vocabulary, width: int) -> dict[int, Float[np.ndarray, " width"]]:
    """The vectors of the vocabulary's words, by id. Files list words by frequency, so a word's first line wins."""
    vectors: dict[int, np.ndarray] = {}
    for where, word, numbers in _entries(path, width):
        # A token such as "-" is one word after a space, and may be another when it is attached to the word before.
        for word_id in {vocabulary.id_of(word_of(form)) for form in (f" {word}", word)} - {UNK}:
            if word_id not in vectors:
                vectors[word_id] = _as_vector(numbers, where)
    if not any(vector.any() for vector in vectors.values()):
        raise UserError(f"data.word_vectors: {path} has a vector for none of the corpus's words")
    return vectors


def with_word_vectors(
    table: Float[np.ndarray, "*members vocabulary width"], vectors: dict[int, Float[np.ndarray, " width"]]
) -> Float[np.ndarray, "*members vocabulary width"]:
    """Put the vectors into an embedding table, scaled to match it, since long ones would saturate a tied softmax."""
    rows, table = np.stack(list(vectors.values())), np.array(table)
    table[..., list(vectors), :] = rows * np.sqrt(np.mean(table**2) / np.mean(rows**2))
    return table


def _entries(path: str, width: int) -> Iterator[tuple[str, str, list[bytes]]]:
    """For each single word: its file and line, the word, and its numbers."""
    width_is_known = False
    for where, fields in _rows(path):
        if len(fields) == width and all(map(_is_number, fields)):  # Column numbers, or the vector of a space.
            continue
        if not width_is_known:
            found = len([*takewhile(_is_number, reversed(fields[1:]))])
            if found not in (0, width):
                advice = f"set model.embedding_size={found}"
                raise UserError(f"data.word_vectors: {path} has vectors of {found} numbers; {advice}")
            width_is_known = found == width
        if len(fields) <= width or not width_is_known:
            raise _not_a_vector(where, width)
        if len(fields) == width + 1:  # More fields make a phrase, which no token can match.
            yield where, fields[0].decode(), fields[1:]


def _rows(path: str) -> Iterator[tuple[str, list[bytes]]]:
    """Each line's fields, without word2vec's header. They are bytes, since only ASCII spaces separate fields."""
    if path == "-" or Path(expand_home(path)).is_fifo():
        raise UserError(f"data.word_vectors is read more than once, so it needs a file, not a pipe: save {path}")
    promised, count = None, 0
    for number, line in enumerate(read_lines(path, errors="replace"), 1):  # word2vec may cut a word in mid-character.
        fields = line.encode().split()
        if not count and len(fields) == 2 and all(field.isdigit() and len(field) < 20 for field in fields):
            promised = int(fields[0])
        elif fields:
            count += 1
            yield f"{path}, line {number}", fields
    if promised and count < promised:  # People cut these files on purpose, with `head`.
        say(f"{path} has {count:,} of the {promised:,} vectors that its first line promises.")


def _as_vector(numbers: list[bytes], where: str) -> Float[np.ndarray, " width"]:
    if not all(map(_is_number, numbers)):
        raise _not_a_vector(where, len(numbers))
    return np.array([float(number) for number in numbers])


def _is_number(field: bytes) -> bool:
    try:
        return abs(float(field)) < 1e30
    except ValueError:
        return False


def _not_a_vector(where: str, width: int) -> UserError:
    return UserError(
        f"data.word_vectors: {where} is not a word and {width} numbers with spaces or tabs between them. "
        "The file must be UTF-8 text, not word2vec's binary format"
    )
