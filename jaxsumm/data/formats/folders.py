"""The files in a folder, and the kind of data that each holds."""

from collections.abc import Iterator
from pathlib import PurePath

from jaxsumm.data.formats import ldc, names
from jaxsumm.data.formats.opening import archived_files, entries, is_archive, plain_name, without_compression
from jaxsumm.data.formats.tables import table_kind
from jaxsumm.errors import UserError

_MAX_DEPTH = 16
_DOCUMENTATION = ("docs", "dtd")
# What Hugging Face's `save_to_disk` and `map` leave beside the shards.
_NOTES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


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
    return table_kind(file) or ("lines" if names.role_of_file(file) else "ldc" if ldc.is_ldc(file) else None)


def _is_note(name: str) -> bool:
    return name in _NOTES or (name.startswith("cache-") and name.endswith(".arrow"))
