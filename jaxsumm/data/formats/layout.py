"""Find the files of a corpus in the path that a user names, and the split that each belongs to."""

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
    expand_home,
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

_FilesBySplit = dict[str | None, list[str]]

_MAX_DEPTH = 16
_DOCUMENTATION = ("docs", "dtd")
# What Hugging Face's `save_to_disk` and `map` leave beside the shards.
_METADATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")

_UNREADABLE = {".xls", ".xlsb", ".ods", ".numbers", ".avro", ".orc", ".tfrecord", ".tfrecords"}
_UNREADABLE |= {".7z", ".rar", ".lz4", ".br", ".sz", ".snappy", ".z", ".zip", ".tar"}  # Nested archives are not read.
_PICKLES = (".pkl", ".pickle")  # They hold vocabularies and features as often as pairs.
_REMEDY = "To leave it out, move it away or start its name with `_`."


def find_parts(location: str, config: DataConfig) -> list[Part]:
    """The parts of the corpus at `location`. Either every part has a split, or none has."""
    if location.lower().startswith("nltk:"):
        return reuters.parts(reuters.locate(location))
    with reading(location):
        located = locate(location).expanduser()
        if not location or not exists(path := str(located)):
            raise UserError(f"{location or repr(location)}: no such file or folder.")
        if reuters.is_reuters(located):
            return reuters.parts(located)
        is_one_file = len(archived_files(path)) == 1 if is_archive(path) else not is_folder(path)
        return _file_parts(only_file(path), config) if is_one_file else _search(path, config)


def paths_read(location: str) -> list[str]:
    """The files and folders that reading `location` may open. A line-aligned file brings the rest of its set."""
    path = expand_home(location)
    if archive := archive_of(path):
        return [archive]
    if is_folder(path) or is_table(path) or not names.role_of_file(path):
        return [path]
    return [archive_of(file) or file for file in set_of(path, listing(names.parent(path))[0])]


def _file_parts(file: str, config: DataConfig) -> list[Part]:
    if is_table(file):
        return file_parts(file, None, config)
    if is_ldc(file):
        return ldc_parts([file], None, config)
    if not names.role_of_file(file):
        raise UserError(f"{file}: its name does not say what it holds. {_EXPECTED}")
    return aligned_parts(set_of(file, listing(names.parent(file))[0]), None, config)


def _search(root: str, config: DataConfig) -> list[Part]:
    """Search breadth first for the corpus, since archives unpack into subfolders and Hugging Face uses `data/`."""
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
            return _corpus_parts(root, found, config)
        archives += filter(is_archive, below)  # Try these last: one may have been unpacked beside itself.
        level = [folder for folder in below if folder not in archives]
    if len(archives) > 1:
        raise UserError(f"{root} holds several archives. Name one of them: {names.listed(archives)}.")
    if not archives:
        raise UserError(f"{root} holds no corpus. {_EXPECTED}")
    return _search(archives[0], config)


def _corpus_parts(root: str, found: dict[str, _FilesBySplit], config: DataConfig) -> list[Part]:
    files = [file for grouped in found.values() for own in grouped.values() for file in own]
    if len(found) > 1:
        if all(None in grouped for grouped in found.values()) and all(map(is_ldc, files)):
            return ldc_parts(files, None, config)  # Gigaword has a folder for each agency.
        raise UserError(f"{root} holds several corpora. Name one of them: {names.listed(found)}.")
    ((folder, grouped),) = found.items()
    for split, own in grouped.items():
        _require_no_rivals(own, split)
    parts = [part for split, own in grouped.items() for part in _split_parts(own, split, config)]
    if len({part.split is None for part in parts}) > 1:
        lacking = names.listed(part.name for part in parts if part.split is None)
        raise UserError(f"Other shards have a split column, but not {lacking}.")
    _require_no_copies(parts)
    _check_unused_files(folder, set(files), parts, config)
    return parts


def _unilm_originals(files: list[str], subfolders: list[str]) -> str | None:
    """The folder with the plain text of UniLM's Gigaword, whose top folder holds WordPiece files."""
    for folder in subfolders:
        if PurePath(folder).name == "org_data" and any(plain_name(file).suffix == ".src" for file in files):
            return folder if any(map(names.role_of_file, listing(folder)[0])) else None
    return None


def _files_by_split(files: list[str], subfolders: list[str], config: DataConfig) -> _FilesBySplit:
    """Group data files by split. A file's own name gives its split, or else the name of its folder does."""
    labelled = [(names.split_of_file(file), file) for file in _data_files(files)]
    unpacked = {names.stem(path) for path in files + subfolders if not is_archive(path)}
    for folder in subfolders:
        if (split := names.split_of_folder(folder)) and not (is_archive(folder) and names.stem(folder) in unpacked):
            inside = _data_files(list(_walk(folder)))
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
    """The files that we can read, except a workbook or Arrow file that lies beside its export to another format."""
    kinds = {file: kind for file in files if (kind := _kind_of(file))}
    originals = {file for file, kind in kinds.items() if kind in ("workbook", "arrow")}
    exported = {(names.parent(file), names.stem(file)) for file in kinds if file not in originals}
    return [file for file in kinds if file not in originals or (names.parent(file), names.stem(file)) not in exported]


def _split_in_folder(file: str, folder: str, split: str, inside: list[str]) -> str:
    """The split of a file that lies in a folder named for `split`.

    Rush keeps `valid.title.txt` in `train/`, so the file's name wins. But `train/test-cricket.jsonl` may be training
    data about cricket, so a name that also has a topic of its own is refused.
    """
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
    """Refuse several files for one split, unless they are numbered shards or lie in a folder named for it."""
    kinds = {"table" if is_table(file) else _kind_of(file) for file in files}
    if kinds == {"table"}:
        in_split_folder = split and not any(map(names.split_of_file, files))
        has_twins = len({(names.parent(file), plain_name(file).stem) for file in files}) < len(files)
        if has_twins or names.are_sizes(files) or not (in_split_folder or names.are_shards(files)):
            raise names.rivals_error(files, split)
    elif len(kinds) > 1:
        raise names.rivals_error(files, split)


def _require_no_copies(parts: list[Part]) -> None:
    """Refuse a shard that is a copy of another, or of another's first rows."""
    shards = Counter(part.split for part in parts if part.kind != "ldc")
    by_first_pair: dict[tuple[str | None, Pair], Part] = {}
    for part in parts:
        if shards[part.split] > 1 and (first_pair := next(part.read(Counter()), None)):
            other = by_first_pair.setdefault((part.split, first_pair), part)
            if other is not part and all(map(eq, other.read(Counter()), part.read(Counter()))):
                raise names.rivals_error([other.name, part.name], part.split)


def _split_parts(files: list[str], split: str | None, config: DataConfig) -> list[Part]:
    """Pass files of one kind to their reader."""
    if is_table(files[0]):
        return [part for file in files for part in file_parts(file, split, config)]
    if _kind_of(files[0]) == "lines":
        return aligned_parts(files, split, config)
    return ldc_parts(files, split, config)


def listing(folder: str, is_in_split: bool = False) -> tuple[list[str], list[str]]:
    """Files and subfolders in reading order. `x.jsonl.zip` counts as a file, and `x` hides its compressed copies."""
    files, subfolders = entries(folder)
    for archive in [path for path in subfolders if is_archive(path) and path.lower().endswith(".zip")]:
        if len(inside := archived_files(archive)) == 1 and names.stem(inside[0]) == names.stem(archive):
            subfolders.remove(archive)
            files += inside
    by_name: dict[str, str] = {}
    for file in sorted(files, key=lambda file: (len(file), file)):
        by_name.setdefault(without_compression(PurePath(file).name), file)
    files = [file for name, file in by_name.items() if not _is_metadata(name)]
    not_data = ("lost+found", *(() if is_in_split else _DOCUMENTATION))
    return names.in_order(files), names.in_order(path for path in subfolders if plain_name(path).name not in not_data)


def _walk(folder: str, depth: int | None = None) -> Iterator[str]:
    """The files down to `depth` levels of subfolders. Without `depth`, all the files of a split's folder."""

    def below(path: str, level: int) -> Iterator[str]:
        if level > _MAX_DEPTH:
            raise UserError(f"{folder} has folders nested deeper than the limit of {_MAX_DEPTH}, or a link to itself.")
        files, subfolders = listing(path, is_in_split=depth is None)
        yield from files
        for subfolder in subfolders if level != depth else ():
            yield from below(subfolder, level + 1)

    return below(folder, 0)


def _kind_of(file: str) -> str | None:
    """The file's format, or None if it is not one that we read."""
    if is_table(file):
        return table_kind(file)
    if names.role_of_file(file):
        return "lines"
    return "ldc" if is_ldc(file) else None


def _is_metadata(name: str) -> bool:
    return name in _METADATA or (name.startswith("cache-") and name.endswith(".arrow"))


def _check_unused_files(folder: str, used: Collection[str], parts: Sequence[Part], config: DataConfig) -> None:
    """Make sure that no pair is lost silently. Unused data files are listed, and one with new pairs is refused."""
    has_splits = parts[0].split is not None
    unused, passed_over = _unused_files(folder, used, has_splits)

    file_of_source: dict[bytes, str] = {}
    for file, pairs in _pairs_by_file(unused, config):
        with suppress(UserError):  # The file holds something other than pairs.
            for pair in pairs:
                if pair.source and pair.references[0]:
                    file_of_source[text_digest(pair.source)] = file
    beside_corpus = [file for file in unused if names.parent(file) == folder]
    not_read = dict.fromkeys([*file_of_source.values(), *beside_corpus, *passed_over])

    corpus_pairs = (pair for part in parts for pair in part.read(Counter()))
    while file_of_source and (known := next(corpus_pairs, None)):
        file_of_source.pop(text_digest(known.source), None)
    if file_of_source:
        file = next(iter(file_of_source.values()))
        reason = "its name says neither train, valid nor test" if has_splits else "it lies apart from the others"
        raise UserError(
            f"{file} holds pairs that would not be read, since {reason}, or it is a second copy that differs. "
            f"Name it as a shard of the corpus in {folder}. {_REMEDY}"
        )
    if not_read:
        say(f"These files are not part of the corpus, and are not read: {names.listed(not_read)}.")


def _unused_files(folder: str, used: Collection[str], has_splits: bool) -> tuple[list[str], list[str]]:
    """The unused files whose pairs must be checked, and those that need only be listed.

    A file that looks like a shard of the corpus, but is in a format that cannot be read, is refused.
    """
    used_stems, used_series = set(map(names.stem, used)), set(map(_series, used))
    to_check, to_list = list[str](), list[str]()
    for file in _walk(folder, _SEARCH_DEPTH):
        suffix, subfolders = plain_name(file).suffix, PurePath(file).relative_to(folder).parts[:-1]
        is_in_split = bool(subfolders and names.split_of_folder(subfolders[0]))
        is_elsewhere = bool(subfolders) and not is_in_split
        names_a_split = bool(names.split_of_file(file) or any(map(names.split_of_folder, subfolders)))
        if file in used or (is_elsewhere and not suffix):  # Without a suffix, it could be anything.
            continue
        if _kind_of(file):
            is_other_corpus = has_splits and is_elsewhere and names_a_split
            (to_list if is_other_corpus else to_check).append(file)
        elif not is_elsewhere and names.stem(file) not in used_stems:
            is_opaque = suffix in _PICKLES or (not suffix and without_compression(file) != file)
            is_unreadable_data = suffix in _UNREADABLE and (names_a_split or not has_splits)
            if _series(file) in used_series or (is_in_split and is_opaque) or is_unreadable_data:
                raise UserError(
                    f"{file} looks like a part of the corpus, but its format cannot be read. "
                    f"Save it in the same format as the others. {_REMEDY}"
                )
            if names_a_split and suffix in (".txt", *_PICKLES):
                to_list.append(file)
    return to_check, to_list


def _series(file: str) -> tuple[str, str]:
    """What the shards of one split share, whatever their formats: a folder and a pattern of names."""
    return names.parent(file), names.shard_pattern(names.stem(file))


def _pairs_by_file(files: list[str], config: DataConfig) -> Iterator[tuple[str, Iterator[Pair]]]:
    """The pairs of each table or set of files. DUC's references are skipped, as a test set of their own."""
    sets = defaultdict(list)
    for file in files:
        kind = _kind_of(file)
        sets[kind, names.parent(file) if kind == "lines" else file].append(file)
    for (kind, _), group in sets.items():
        with suppress(UserError):
            if kind not in ("lines", "ldc"):
                yield group[0], read_pairs(open_table(group[0], pair_columns(config), config.encoding), config)
            elif not any(map(names.is_duc_reference, group)):
                for part in (aligned_parts if kind == "lines" else ldc_parts)(group, None, config):
                    yield part.name, part.read(Counter())
