"""Line-aligned text: one file of sources and one or more of references, with a pair on each line."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import Pair, Part, names, without_blanks
from jaxsumm.data.formats.files import digest_files, plain_name, read_lines
from jaxsumm.errors import UserError
from jaxsumm.terminal import say

_DUC_RECALL_BYTES = 75


def aligned_parts(files: Sequence[str], split: str | None, config: DataConfig) -> list[Part]:
    """Match each file of sources with its files of references."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[names.parent(file)].append(file)
    if len(by_folder) > 1 and all(len(set(map(names.role_of_file, own))) == 2 for own in by_folder.values()):
        return [part for own in by_folder.values() for part in aligned_parts(own, split, config)]

    sources, targets = (
        _preferred_versions([file for file in files if names.role_of_file(file) == role]) for role in names.ROLES
    )
    if not sources or not targets:
        lacking = "references (such as .target or .title.txt)" if sources else "sources (such as .source or input.txt)"
        raise UserError(f"{names.listed(files)} has no line-aligned file of {lacking} beside it.")
    for side in (sources, targets):
        if len(set(map(names.shard_pattern, side))) > 1 or names.are_sizes(side):
            raise names.rivals_error(side, split)
    if others := [file for file in files if file not in (*sources, *targets)]:
        say(f"Not read, in favour of {names.listed([*sources, *targets])}: {names.listed(others)}.")
    # Numbered targets beside one source are its references, unless the source is itself a numbered shard.
    if len(sources) == 1 and (len(targets) == 1 or not names.shard_numbers(sources[0]) or all(map(_is_ref, targets))):
        return [_part([*sources, *targets], split, config)]
    if list(map(names.shard_numbers, sources)) != list(map(names.shard_numbers, targets)):
        raise UserError(f"The shards {names.listed(sources)} do not pair up with {names.listed(targets)}.")
    return [_part(shard, split, config) for shard in zip(sources, targets, strict=True)]


def set_of(file: str, siblings: Sequence[str]) -> list[str]:
    """The files to read when the user names one: itself, the other side, and any other numbered references."""
    role, split = names.role_of_file(file), names.split_of_file(file)
    related = [other for other in siblings if names.role_of_file(other) and names.split_of_file(other) == split]
    other_side = [other for other in related if names.role_of_file(other) != role]
    other_side = _preferring(other_side, lambda other: _is_filtered(other) == _is_filtered(file))
    alike = [other for other in related if names.shard_pattern(other) == names.shard_pattern(file)]
    if role == "target" and len(other_side) == 1 and len(alike) > 1:
        return [*alike, *other_side]
    return [file, *other_side]


def _preferred_versions(side: list[str]) -> list[str]:
    """Choose among several versions of one side.

    Rush's scripts leave unfiltered files beside the filtered ones, OpenNMT leaves tagged files beside the plain ones,
    and a system's outputs often lie among the references.
    """
    for is_preferred in (_is_filtered, _is_ref, lambda file: plain_name(file).suffix != ".tagged"):
        side = _preferring(side, is_preferred)
    return side


def _preferring(files: list[str], is_preferred: Callable[[str], bool]) -> list[str]:
    return list(filter(is_preferred, files)) or files


def _is_filtered(file: str) -> bool:
    return ".filter" in plain_name(file).suffixes


def _is_ref(file: str) -> bool:
    return names.role_of_file(file) == "target" and "ref" in plain_name(file).name


def _part(files: Sequence[str], split: str | None, config: DataConfig) -> Part:
    is_duc = sum(map(names.is_duc_reference, files)) > 1
    return Part(
        name=files[0],
        kind="duc" if is_duc else "lines",
        split=split,
        read=lambda _: _read_pairs(files, config.encoding),
        digest=partial(digest_files, files),
        recall_bytes=_DUC_RECALL_BYTES if is_duc else None,
    )


def _read_pairs(paths: Sequence[str], encoding: str) -> Iterator[Pair]:
    """Line n of the first file is a source, and line n of each other file is one of its references."""
    for row in zip_longest(*(read_lines(path, encoding) for path in paths)):
        if None in row:
            if any(line and line.strip() for line in row):
                raise _unequal_lengths(paths, encoding)
            continue
        source = row[0].strip()
        references = (row[1].strip(),) if len(row) == 2 else without_blanks(map(str.strip, row[1:]))
        if source or references[0]:
            yield Pair(source, references)


def _unequal_lengths(paths: Sequence[str], encoding: str) -> UserError:
    counts = ", ".join(f"{path} has {sum(1 for _ in read_lines(path, encoding)):,} lines" for path in paths)
    return UserError(f"Line-aligned files must be of equal length, but {counts}.")
