"""Rows whose headlines come from a file. A folder keeps them, each for the split that it was given for."""

from collections.abc import Mapping

from jaxsumm.data.formats.files import read_lines
from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.study import SPLIT_NAMES
from jaxsumm.storage.filesystem import require_not_read


def outside_headlines(folder: Folder, files: Mapping[str, str], split: str, count: int) -> dict[str, list[str]]:
    """The rows that the folder has for `split`, with those of `files`. A name with no file drops its row."""
    rows = {name: lines for name, lines in folder.outside_headlines(split).items() if files.get(name) != ""}
    other_split = next(name for name in SPLIT_NAMES if name != split)
    for name, file in files.items():
        if file:
            listed_sources = folder.path / "outputs" / split / "sources.txt"
            require_not_read(listed_sources, [file.replace("{split}", split)], "listing the sources")
            rows[name] = _read(file.replace("{split}", split), split, count)
            for other, lines in folder.outside_headlines(other_split).items():
                if lines == rows[name] and "{split}" not in file:
                    raise UserError(
                        f"{file} was given for the {SPLIT_NAMES[other_split]} examples, so it cannot be scored on "
                        f"{split}. Give a file for outputs/{split}/sources.txt or, if the mistake was the earlier one, "
                        f"drop that row with --split {other_split} --system {other}="
                    )
    return rows


def _read(path: str, split: str, count: int) -> list[str]:
    try:
        lines = [line.strip() for line in read_lines(path)]
    except UserError as error:
        if isinstance(error.__context__, UnicodeError):
            raise UserError(f"{path} is not UTF-8: save it as that, since --encoding is the corpus's alone") from None
        raise
    if len(lines) < count or any(lines[count:]):
        raise UserError(
            f"{path} has {len(lines):,} lines, and needs one for each of the {count:,} {SPLIT_NAMES[split]} examples. "
            f"An ablation lists their sources in outputs/{split}/sources.txt"
        )
    return lines[:count]
