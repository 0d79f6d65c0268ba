"""Finding the parts of a corpus in the file or folder that a user names."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import PurePath

from etils import epath

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import ldc, names, reuters
from jaxsumm.data.formats.lines import read_aligned_pairs
from jaxsumm.data.formats.opening import digest_files, plain_name, reading
from jaxsumm.data.formats.parts import SPLITS, Part
from jaxsumm.data.formats.tables import is_table, named_splits, read_table_pairs, table_kind
from jaxsumm.errors import UserError
from jaxsumm.terminal import say

_DUC_RECALL_BYTES = 75
_MAX_DEPTH = 3
_NOT_DATA = ("docs", "dtd")
_EXPECTED = (
    "Expected tables (.jsonl, .csv, .tsv, .parquet), line-aligned text (such as train.source with train.target), "
    "or LDC Gigaword files, gzipped or not."
)


def find_parts(location: str, config: DataConfig) -> list[Part]:
    """Either every part has a split, or none has."""
    if location.lower().startswith("nltk:"):
        return reuters.parts(reuters.locate(location))
    path = epath.Path(location)
    with reading(location):
        if not location or not path.exists():
            raise UserError(f"{location or repr(location)}: no such file or folder.")
        if reuters.is_reuters(path):
            return reuters.parts(path)
        return _search(path, config) if path.is_dir() else _file_parts(path, config)


def _file_parts(path: epath.Path, config: DataConfig) -> list[Part]:
    file = str(path)
    if is_table(file):
        return _unsplit_tables([file], config)
    if ldc.is_ldc(file):
        return _ldc_parts([file], None, config)
    role = names.role_of_file(file)
    if role is None:
        raise UserError(f"{file}: its name does not say what it holds. {_EXPECTED}")
    siblings = [
        other
        for other in _listing(path.parent)[0]
        if names.role_of_file(other) not in (None, role) and names.split_of_file(other) == names.split_of_file(file)
    ]
    return _aligned_parts([file, *siblings], None, config)


def _search(root: epath.Path, config: DataConfig) -> list[Part]:
    """The corpus nearest to `root`: archives unpack into folders of their own, and Hugging Face uses `data/`."""
    level = [root]
    for _ in range(_MAX_DEPTH + 1):
        found, below = {}, []
        for folder in level:
            files, subfolders = _listing(folder)
            if grouped := _files_by_split(files, subfolders):
                found[str(folder)] = grouped
            below += subfolders
        unsplit = [file for grouped in found.values() for file in grouped.get(None, [])]
        if len(found) > 1 and all(None in grouped for grouped in found.values()) and all(map(ldc.is_ldc, unsplit)):
            return _ldc_parts(unsplit, None, config)  # one folder an agency
        if len(found) > 1:
            raise UserError(f"{root} holds several corpora. Name one of them: {_listed(found)}.")
        for grouped in found.values():
            return [part for split, files in grouped.items() for part in _split_parts(files, split, config)]
        level = below
    raise UserError(f"{root} holds no corpus. {_EXPECTED}")


def _listing(folder: epath.Path) -> tuple[list[str], list[epath.Path]]:
    """Files and subfolders, less hidden ones, spreadsheets' lock files, and archives that lie beside their content."""
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "_", "~$"))]
    entries.sort(key=lambda entry: (names.shard_pattern(entry.name), names.shard_numbers(entry.name), entry.name))
    subfolders = [entry for entry in entries if entry.is_dir()]
    left_out = {str(entry) for entry in subfolders} | {f"{entry}.gz" for entry in entries}
    files = [str(entry) for entry in entries if str(entry) not in left_out]
    return files, [entry for entry in subfolders if entry.name.lower() not in _NOT_DATA]


def _files_by_split(files: list[str], subfolders: list[epath.Path]) -> dict[str | None, list[str]]:
    """A file's own name gives its split; failing that, its folder's. Beside splits, other files are not data."""
    labelled = [(names.split_of_file(file), file) for file in files]
    for folder in subfolders:
        if split := names.split_of_folder(folder.name):
            labelled += [(names.split_of_file(file) or split, file) for file in _listing(folder)[0]]
    grouped = defaultdict(list)
    for split, file in labelled:
        is_metadata = plain_name(file).suffix == ".json" and not split and not names.shard_numbers(file)
        if not is_metadata and _kind(file):
            grouped[split].append(file)
    if any(split in grouped for split in SPLITS):
        if None in grouped:
            say(f"Not read, since the name says neither train, valid nor test: {_listed(grouped[None])}.")
        return {split: grouped[split] for split in SPLITS if split in grouped}
    return dict(grouped)


def _kind(file: str) -> str | None:
    return table_kind(file) or ("lines" if names.role_of_file(file) else "ldc" if ldc.is_ldc(file) else None)


def _split_parts(files: list[str], split: str | None, config: DataConfig) -> list[Part]:
    kinds = set(map(_kind, files))
    if len(kinds) > 1:
        raise _ambiguous(files, split)
    if kinds == {"lines"}:
        return _aligned_parts(files, split, config)
    if kinds == {"ldc"}:
        return _ldc_parts(files, split, config)
    # Whatever a folder named for a split holds is that split. Elsewhere, only numbered files are shards.
    in_split_folder = split and not any(map(names.split_of_file, files))
    if not in_split_folder and len(set(map(names.shard_pattern, files))) > 1:
        raise _ambiguous(files, split)
    return [_table_part(file, split, None, config) for file in files] if split else _unsplit_tables(files, config)


def _unsplit_tables(files: list[str], config: DataConfig) -> list[Part]:
    named = {file: sorted(named_splits(file, config)) for file in files}
    if not any(named.values()):
        return [_table_part(file, None, None, config) for file in files]
    if not all(named.values()):
        raise UserError(f"Other shards have a split column, but not {_listed(f for f in files if not named[f])}.")
    return [_table_part(file, split, split, config) for file in files for split in named[file]]


def _table_part(file: str, split: str | None, rows_of: str | None, config: DataConfig) -> Part:
    kind = f"{table_kind(file)} by column" if rows_of else f"{table_kind(file)}"
    return Part(file, kind, split, lambda _: read_table_pairs(file, config, rows_of), partial(digest_files, [file]))


def _ldc_parts(files: list[str], split: str | None, config: DataConfig) -> list[Part]:
    wanted = [file for file in files if ldc.may_hold_agencies(file, config)]
    if not wanted:
        raise UserError(f"data.ldc_agencies={list(config.ldc_agencies)} matches none of {_listed(files)}.")
    return [
        Part(file, "ldc", split, partial(ldc.read_ldc_pairs, file, config), partial(digest_files, [file]))
        for file in wanted
    ]


def _aligned_parts(files: list[str], split: str | None, config: DataConfig) -> list[Part]:
    sources = [file for file in files if names.role_of_file(file) == "source"]
    targets = [file for file in files if names.role_of_file(file) == "target"]
    if not sources or not targets:
        lacking = "references (such as .target or .title.txt)" if sources else "sources (such as .source or input.txt)"
        raise UserError(f"{_listed(files)} has no line-aligned file of {lacking} beside it.")
    for side in (sources, targets):
        if len(set(map(names.shard_pattern, side))) > 1:
            raise _ambiguous(side, split)
    if len(sources) == 1 and (len(targets) == 1 or not names.shard_numbers(sources[0]) or _are_references(targets)):
        return [_aligned_part([*sources, *targets], split, config)]
    if list(map(names.shard_numbers, sources)) != list(map(names.shard_numbers, targets)):
        raise UserError(f"The shards {_listed(sources)} do not pair up with {_listed(targets)}.")
    return [_aligned_part(shard, split, config) for shard in zip(sources, targets, strict=True)]


def _are_references(targets: list[str]) -> bool:
    return all("ref" in plain_name(target).name for target in targets)


def _aligned_part(files: Sequence[str], split: str | None, config: DataConfig) -> Part:
    is_duc = sum(map(names.is_duc_reference, files)) > 1
    return Part(
        name=files[0],
        kind="duc" if is_duc else "lines",
        split=split,
        read=lambda _: read_aligned_pairs(files, config.encoding),
        digest=partial(digest_files, files),
        recall_bytes=_DUC_RECALL_BYTES if is_duc else None,
    )


def _ambiguous(files: list[str], split: str | None) -> UserError:
    role = f"the {split} split" if split else "the corpus"
    rivals = _listed(PurePath(file).name for file in files)
    return UserError(
        f"In {epath.Path(files[0]).parent}, several files could be {role}: {rivals}. "
        "Move the others away, or name one file. Shards have names that differ only by a number."
    )


def _listed(items: Iterable[str]) -> str:
    shown = list(items)
    return ", ".join(shown[:6]) + (", ..." if len(shown) > 6 else "")
