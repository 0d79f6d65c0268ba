"""No pair in a corpus's folder is lost without a word: a file that holds others stops the command."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import names
from jaxsumm.data.formats.aligned import aligned_parts
from jaxsumm.data.formats.columns import pair_columns
from jaxsumm.data.formats.folders import kind_of, walk
from jaxsumm.data.formats.ldc import ldc_parts
from jaxsumm.data.formats.opening import plain_name, without_compression
from jaxsumm.data.formats.parts import Pair, Part
from jaxsumm.data.formats.splitting import text_digest
from jaxsumm.data.formats.tables import open_table, read_pairs
from jaxsumm.errors import UserError
from jaxsumm.terminal import say

_DEPTH = 3
_UNREADABLE = {".xls", ".xlsb", ".ods", ".numbers", ".avro", ".orc", ".tfrecord", ".tfrecords"}
_UNREADABLE |= {".7z", ".rar", ".lz4", ".br", ".sz", ".snappy", ".z", ".zip", ".tar"}  # The last two, in an archive.
_PICKLES = (".pkl", ".pickle")  # They hold vocabularies and features as often as pairs.
_REMEDY = "To leave it out, move it away or start its name with `_`."


def account_for_others(folder: str, used: Collection[str], parts: Sequence[Part], config: DataConfig) -> None:
    """Name the data files under `folder` that are not `used`. Stop for one whose pairs the corpus would lack."""
    has_splits = parts[0].split is not None
    stems, series = set(map(names.stem, used)), {(names.parent(file), _series(file)) for file in used}
    passed_over, strays = list[str](), list[str]()
    for file in walk(folder, _DEPTH):
        if file in used:
            continue
        *folders, _ = PurePath(file).relative_to(folder).parts
        is_in_split = bool(folders and names.split_of_folder(folders[0]))
        has_split = bool(names.split_of_file(file) or any(map(names.split_of_folder, folders)))
        is_apart = bool(folders) and not is_in_split
        if is_apart and not plain_name(file).suffix:  # Only opening it would tell, and it may be anything.
            continue
        if kind_of(file):
            is_other_corpus = has_splits and is_apart and has_split
            (passed_over if is_other_corpus else strays).append(file)
        elif not is_apart and names.stem(file) not in stems:
            is_shard = (names.parent(file), _series(file)) in series
            suffix, is_packed = plain_name(file).suffix, without_compression(file) != file
            may_be_shard = is_in_split and (suffix in _PICKLES or (is_packed and not suffix))
            if is_shard or may_be_shard or (suffix in _UNREADABLE and (has_split or not has_splits)):
                raise UserError(
                    f"{file} looks like a part of the corpus, but its format cannot be read. "
                    f"Save it as the others are. {_REMEDY}"
                )
            if has_split and suffix in (".txt", *_PICKLES):
                passed_over.append(file)

    holders: dict[bytes, str] = {}
    for name, pairs in _readable(strays, config):
        with suppress(UserError):  # Then it holds something other than pairs.
            holders.update((text_digest(pair.source), name) for pair in pairs if pair.source and pair.references[0])
    if passed_over := [*dict.fromkeys(holders.values()), *_beside(strays, folder), *passed_over]:
        pairs = (pair for part in parts for pair in part.read(Counter()))
        while holders and (pair := next(pairs, None)):
            holders.pop(text_digest(pair.source), None)
        if holders:
            reason = "its name says neither train, valid nor test" if has_splits else "it lies apart from the others"
            raise UserError(
                f"{next(iter(holders.values()))} holds pairs that would not be read, since {reason}, or it is a second "
                f"copy that differs. Name it as a shard of the corpus in {folder}. {_REMEDY}"
            )
        say(f"Not read, as no part of this corpus: {names.listed(dict.fromkeys(passed_over))}.")


def _series(file: str) -> str:
    return names.shard_pattern(names.stem(file))


def _beside(files: list[str], folder: str) -> list[str]:
    return [file for file in files if names.parent(file) == folder]


def _readable(files: list[str], config: DataConfig) -> Iterator[tuple[str, Iterator[Pair]]]:
    """Each table, and each set of other files, with its pairs. DUC's folders are test sets of their own."""
    sets = defaultdict(list)
    for file in files:
        kind = kind_of(file)
        sets[kind, names.parent(file) if kind == "lines" else file].append(file)
    for (kind, _), group in sets.items():
        with suppress(UserError):
            if kind not in ("lines", "ldc"):
                yield group[0], read_pairs(open_table(group[0], pair_columns(config), config.encoding), config)
            elif not any(map(names.is_duc_reference, group)):
                for part in (aligned_parts if kind == "lines" else ldc_parts)(group, None, config):
                    yield part.name, part.read(Counter())
