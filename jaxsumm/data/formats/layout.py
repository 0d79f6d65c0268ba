"""Finding the parts of a corpus in the file or folder that a user names."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from operator import eq
from pathlib import PurePath

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import SPLITS, Pair, Part, names, reuters, text_digest
from jaxsumm.data.formats.aligned import aligned_parts, set_of
from jaxsumm.data.formats.columns import pair_columns
from jaxsumm.data.formats.files import (
    archive_of,
    archived_files,
    entries,
    exists,
    is_archive,
    is_folder,
    only_file,
    plain_name,
    reading,
    without_compression,
)
from jaxsumm.data.formats.gigaword import is_ldc, ldc_parts
from jaxsumm.data.formats.tables import file_parts, has_pair_columns, is_table, open_table, read_pairs, table_kind
from jaxsumm.errors import UserError
from jaxsumm.storage.filesystem import locate
from jaxsumm.terminal import say

_SEARCH_DEPTH = 3
_EXPECTED = (
    "Expected tables (.jsonl, .json, .csv, .tsv, .xlsx, .parquet, .arrow), line-aligned text (such as train.source "
    "with train.target), or LDC Gigaword files; plain, compressed (.gz, .bz2, .xz, .zst), or in a .zip or .tar."
)

_Grouped = dict[str | None, list[str]]

_MAX_DEPTH = 16
_DOCUMENTATION = ("docs", "dtd")
# What Hugging Face's `save_to_disk` and `map` leave beside the shards.
_NOTES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")

_UNREADABLE = {".xls", ".xlsb", ".ods", ".numbers", ".avro", ".orc", ".tfrecord", ".tfrecords"}
_UNREADABLE |= {".7z", ".rar", ".lz4", ".br", ".sz", ".snappy", ".z", ".zip", ".tar"}  # The last two, in an archive.
_PICKLES = (".pkl", ".pickle")  # They hold vocabularies and features as often as pairs.
_REMEDY = "To leave it out, move it away or start its name with `_`."


def find_parts(location: str, config: DataConfig) -> list[Part]:
    """Either every part has a split, or none has."""
    if location.lower().startswith("nltk:"):
        return reuters.parts(reuters.locate(location))
    with reading(location):
        place = locate(location).expanduser()
        if not location or not exists(path := str(place)):
            raise UserError(f"{location or repr(location)}: no such file or folder.")
        if reuters.is_reuters(place):
            return reuters.parts(place)
        is_one_file = len(archived_files(path)) == 1 if is_archive(path) else not is_folder(path)
        return _file_parts(only_file(path), config) if is_one_file else _search(path, config)


def paths_read(location: str) -> list[str]:
    """The files and folders that reading `location` may open: a named file brings the others of its set."""
    path = os.path.expanduser(location)  # noqa: PTH111  (pathlib's raises for an unknown user)
    if archive := archive_of(path):
        return [archive]
    if is_folder(path) or is_table(path) or not names.role_of_file(path):
        return [path]
    return [archive_of(file) or file for file in set_of(path, listing(names.parent(path))[0])]


def _file_parts(file: str, config: DataConfig) -> list[Part]:
    if is_table(file) or is_ldc(file):
        return file_parts(file, None, config) if is_table(file) else ldc_parts([file], None, config)
    if not names.role_of_file(file):
        raise UserError(f"{file}: its name does not say what it holds. {_EXPECTED}")
    return aligned_parts(set_of(file, listing(names.parent(file))[0]), None, config)


def _search(root: str, config: DataConfig) -> list[Part]:
    """The corpus nearest to `root`: archives unpack into folders of their own, and Hugging Face uses `data/`."""
    level, archives = [root], list[str]()
    for _ in range(_SEARCH_DEPTH + 1):
        found, below = {}, []
        for folder in level:
            files, subfolders = listing(folder)
            if plain_text := _unilm_originals(files, subfolders):
                return _search(plain_text, config)
            if grouped := _files_by_split(files, subfolders, config):
                found[folder] = grouped
            below += subfolders
        if found:
            return _corpus(root, found, config)
        archives += filter(is_archive, below)  # One may be the download that was unpacked beside it.
        level = [folder for folder in below if folder not in archives]
    if len(archives) > 1:
        raise UserError(f"{root} holds several archives. Name one of them: {names.listed(archives)}.")
    if not archives:
        raise UserError(f"{root} holds no corpus. {_EXPECTED}")
    return _search(archives[0], config)


def _corpus(root: str, found: dict[str, _Grouped], config: DataConfig) -> list[Part]:
    files = [file for grouped in found.values() for own in grouped.values() for file in own]
    if len(found) > 1:
        if all(None in grouped for grouped in found.values()) and all(map(is_ldc, files)):
            return ldc_parts(files, None, config)  # one folder an agency
        raise UserError(f"{root} holds several corpora. Name one of them: {names.listed(found)}.")
    ((folder, grouped),) = found.items()
    for split, own in grouped.items():
        _require_no_rivals(own, split)
    parts = [part for split, own in grouped.items() for part in _split_parts(own, split, config)]
    if len({part.split is None for part in parts}) > 1:
        lacking = names.listed(part.name for part in parts if part.split is None)
        raise UserError(f"Other shards have a split column, but not {lacking}.")
    _require_no_cuts(parts)
    account_for_others(folder, set(files), parts, config)
    return parts


def _unilm_originals(files: list[str], subfolders: list[str]) -> str | None:
    """UniLM's Gigaword has WordPiece files on top, and their plain text in `org_data/`."""
    for folder in subfolders:
        if PurePath(folder).name == "org_data" and any(plain_name(file).suffix == ".src" for file in files):
            return folder if any(map(names.role_of_file, listing(folder)[0])) else None
    return None


def _files_by_split(files: list[str], subfolders: list[str], config: DataConfig) -> _Grouped:
    """A file's own name gives its split; failing that, its folder's."""
    labelled = [(names.split_of_file(file), file) for file in _data_files(files)]
    unpacked = {names.stem(path) for path in files + subfolders if not is_archive(path)}
    for folder in subfolders:
        if (split := names.split_of_folder(folder)) and not (is_archive(folder) and names.stem(folder) in unpacked):
            inside = _data_files(list(walk(folder)))
            labelled += [(_split_in_folder(file, folder, split, inside), file) for file in inside]
    grouped = defaultdict(list)
    for split, file in labelled:
        grouped[split].append(file)
    if any(split in grouped for split in SPLITS):
        return {split: grouped[split] for split in SPLITS if split in grouped}
    # JSON files and workbooks hold settings and notes as often as pairs.
    unsure = [file for file in grouped[None] if plain_name(file).suffix == ".json" or table_kind(file) == "workbook"]
    notes = {file for file in unsure if not (names.shard_numbers(file) or has_pair_columns(file, config))}
    unsplit = [file for file in grouped[None] if file not in notes]
    return {None: unsplit} if unsplit else {}


def _data_files(files: list[str]) -> list[str]:
    """Less the workbooks and Arrow files that lie beside their export, whose pairs are compared later."""
    kinds = {file: kind for file in files if (kind := kind_of(file))}
    originals = {file for file, kind in kinds.items() if kind in ("workbook", "arrow")}
    exported = {(names.parent(file), names.stem(file)) for file in kinds if file not in originals}
    return [file for file in kinds if file not in originals or (names.parent(file), names.stem(file)) not in exported]


def _split_in_folder(file: str, folder: str, split: str, inside: list[str]) -> str:
    """Rush keeps `valid.title.txt` in `train/`. But `test-cricket.jsonl` there may only be about cricket."""
    own = names.split_of_file(file) or split
    below = set(map(names.split_of_folder, PurePath(file).relative_to(folder).parts[:-1])) - {None, split}
    if own == split and not below:
        return split
    topics = [names.topic(other) for other in inside if names.split_of_file(other) == split]
    if below or names.topic(file) not in [[], *topics]:
        raise UserError(
            f"{file} lies in a folder of the {split} split, but its path also says {below.pop() if below else own}. "
            "Rename it, or move it out of that folder."
        )
    return own


def _require_no_rivals(files: list[str], split: str | None) -> None:
    """Whatever tables a folder named for a split holds are that split. Elsewhere, only numbered ones are shards."""
    kinds = {"table" if is_table(file) else kind_of(file) for file in files}
    if kinds == {"table"}:
        in_split_folder = split and not any(map(names.split_of_file, files))
        has_twins = len({(names.parent(file), plain_name(file).stem) for file in files}) < len(files)
        if has_twins or names.are_sizes(files) or not (in_split_folder or names.are_shards(files)):
            raise names.rivals_error(files, split)
    elif len(kinds) > 1:
        raise names.rivals_error(files, split)


def _require_no_cuts(parts: list[Part]) -> None:
    """Whatever its name, a copy of a shard or of its first rows is no shard."""
    shards, by_opening = Counter(part.split for part in parts if part.kind != "ldc"), dict[object, Part]()
    for part in parts:
        if shards[part.split] > 1 and (opening := next(part.read(Counter()), None)):
            other = by_opening.setdefault((part.split, opening), part)
            if other is not part and all(map(eq, other.read(Counter()), part.read(Counter()))):
                raise names.rivals_error([other.name, part.name], part.split)


def _split_parts(files: list[str], split: str | None, config: DataConfig) -> list[Part]:
    if is_table(files[0]):
        return [part for file in files for part in file_parts(file, split, config)]
    return (aligned_parts if kind_of(files[0]) == "lines" else ldc_parts)(files, split, config)


def listing(folder: str, is_in_split: bool = False) -> tuple[list[str], list[str]]:
    """Files and subfolders in reading order. `x.jsonl.zip` is a file, and of `x` and its packed copies, `x` is read."""
    files, subfolders = entries(folder)
    for archive in [path for path in subfolders if is_archive(path) and path.lower().endswith(".zip")]:
        if len(inside := archived_files(archive)) == 1 and names.stem(inside[0]) == names.stem(archive):
            subfolders.remove(archive)
            files += inside
    by_name: dict[str, str] = {}
    for file in sorted(files, key=lambda file: (len(file), file)):
        by_name.setdefault(without_compression(PurePath(file).name), file)
    files = [file for name, file in by_name.items() if not _is_note(name)]
    not_data = ("lost+found", *(() if is_in_split else _DOCUMENTATION))
    return names.in_order(files), names.in_order(path for path in subfolders if plain_name(path).name not in not_data)


def walk(folder: str, depth: int | None = None) -> Iterator[str]:
    """The files down to `depth` folders below or, of a split's folder, at any depth."""

    def below(path: str, level: int) -> Iterator[str]:
        if level > _MAX_DEPTH:
            raise UserError(f"{folder} has folders nested deeper than the limit of {_MAX_DEPTH}, or a link to itself.")
        files, subfolders = listing(path, is_in_split=depth is None)
        yield from files
        for subfolder in subfolders if level != depth else ():
            yield from below(subfolder, level + 1)

    return below(folder, 0)


def kind_of(file: str) -> str | None:
    return table_kind(file) or ("lines" if names.role_of_file(file) else "ldc" if is_ldc(file) else None)


def _is_note(name: str) -> bool:
    return name in _NOTES or (name.startswith("cache-") and name.endswith(".arrow"))


def account_for_others(folder: str, used: Collection[str], parts: Sequence[Part], config: DataConfig) -> None:
    """Name the data files under `folder` that are not `used`. Stop for one whose pairs the corpus would lack."""
    has_splits = parts[0].split is not None
    stems, series = set(map(names.stem, used)), {(names.parent(file), _series(file)) for file in used}
    passed_over, strays = list[str](), list[str]()
    for file in walk(folder, _SEARCH_DEPTH):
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
