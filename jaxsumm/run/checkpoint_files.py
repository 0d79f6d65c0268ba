"""One checkpoint's folder: an Orbax tree for each part, and `checkpoint.json` with the progress and the checksums.

On a disk the folder appears and disappears by a rename. In a bucket it counts only while it has `checkpoint.json`,
which is written last and deleted first. Orbax itself sees only local folders with plain names.
"""

import errno
import json
import logging
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from jaxsumm.config import flatten
from jaxsumm.errors import UserError
from jaxsumm.run.progress import Progress
from jaxsumm.storage.filesystem import Location, copy_folder, in_bucket, reaching, write_whole, writing
from jaxsumm.storage.lock import drafting

_NOTES = "checkpoint.json"
_PART_NAME = re.compile(r"[a-z][a-z0-9_]*")  # It names a folder, and the notes may be a stranger's.
_PLAIN_PATH = re.compile(r"[\w /\\:.,=+@~-]*")  # Orbax searches its own path as a pattern.

# Trees of arrays, by name: "generator", "optimizers", and whatever else a phase needs to go on.
Parts = dict[str, Any]


class DamagedCheckpoint(UserError):
    pass


class Checkpoint(NamedTuple):
    progress: Progress
    parts: Parts


def write(folder: epath.Path, checkpoint: Checkpoint) -> None:
    checksums = {name: checksum(part) for name, part in checkpoint.parts.items()}
    notes = {"progress": asdict(checkpoint.progress), "checksums": checksums}
    text = json.dumps(notes | {"checksum": _notes_checksum(notes)}, indent=2) + "\n"
    if _holds(folder, checksums):  # It was saved before its validation could end.
        write_whole(folder / _NOTES, text)
        return
    with writing(folder), nullcontext(folder) if in_bucket(folder) else drafting(Path(folder).resolve()) as target:
        if _suits_orbax(target):
            _write_parts(Path(target), checkpoint.parts)
        else:
            with tempfile.TemporaryDirectory() as staging:
                _write_parts(Path(staging).resolve(), checkpoint.parts)
                copy_folder(staging, target)
        (target / _NOTES).write_text(text)


def read(folder: epath.Path, names: Iterable[str] | None = None) -> Checkpoint:
    """Those of the named parts that the checkpoint has; by default, all of them."""
    try:
        notes = json.loads(_read_notes(folder))
        if notes.pop("checksum") != _notes_checksum(notes):
            raise ValueError("wrong checksum")
        progress, checksums = Progress.from_dict(notes["progress"]), dict(notes["checksums"])
        if not all(map(_PART_NAME.fullmatch, checksums)):
            raise ValueError("not the name of a part")
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedCheckpoint(f"the checkpoint {folder} is damaged: its {_NOTES} is missing or altered") from None
    wanted = checksums if names is None else [name for name in names if name in checksums]
    return Checkpoint(progress, {name: _read_part(folder, name, checksums[name]) for name in wanted})


def is_whole(folder: epath.Path) -> bool:
    return not in_bucket(folder) or (folder / _NOTES).exists()


def delete(folder: epath.Path) -> None:
    if in_bucket(folder):
        (folder / _NOTES).unlink()
    else:
        folder = folder.rename(folder.with_name(f".{folder.name}.deleted"))
    folder.rmtree(missing_ok=True)


def checksum(tree: Mapping[str, Any]) -> str:
    value = 0
    for name, leaf in sorted(flatten(tree).items()):
        array = np.asarray(leaf, order="C")
        value = zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), value))
    return f"{value:08x}"


def _holds(folder: epath.Path, checksums: dict[str, str]) -> bool:
    with writing(folder):
        return (folder / _NOTES).exists() and json.loads(_read_notes(folder))["checksums"] == checksums


def _read_notes(folder: epath.Path) -> bytes:
    with reaching(folder):
        return (folder / _NOTES).read_bytes()


def _notes_checksum(notes: Mapping[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(notes, sort_keys=True).encode()):08x}"


def _suits_orbax(folder: Location) -> bool:
    return not in_bucket(folder) and bool(_PLAIN_PATH.fullmatch(str(Path(folder).resolve())))


def _write_parts(folder: Path, parts: Parts) -> None:
    assert all(map(_PART_NAME.fullmatch, parts)), list(parts)
    if not _suits_orbax(folder):
        raise UserError(f"Orbax cannot save in {folder}: set TMPDIR to a folder with a plain name")
    orbax = _orbax()
    _hush_abandoned_writes()
    try:
        for name, part in parts.items():
            orbax.save(folder / name, part)
    except ValueError as error:  # TensorStore's way of reporting a system error.
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(number) in str(error):
                raise OSError(number, os.strerror(number)) from error
        raise OSError(str(error).partition(" [")[0]) from error


@cache
def _hush_abandoned_writes() -> None:
    """Orbax closes its event loop at the first failed write, and each of the others would print a traceback.

    One that had failed too does so through asyncio's log, and one still under way when it finds the loop closed.
    """
    logging.getLogger("asyncio").addFilter(lambda record: "orbax" not in record.getMessage())
    report = sys.unraisablehook

    def report_others(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = report_others


def _read_part(folder: epath.Path, name: str, expected: str) -> Any:
    orbax = _orbax()
    with tempfile.TemporaryDirectory() as staging:
        if not _suits_orbax(folder):  # A failed download is not damage, so it is left to raise.
            copy_folder(folder / name, Path(staging, name))
        try:
            part = orbax.restore(Path(folder if _suits_orbax(folder) else staging).resolve() / name)
            intact = checksum(part) == expected
        except (MemoryError, PermissionError):
            raise
        except Exception as error:  # Orbax and TensorStore report a damaged file in many ways.
            raise DamagedCheckpoint(f"the checkpoint {folder} is damaged: its {name} cannot be read") from error
    if not intact:
        raise DamagedCheckpoint(f"the checkpoint {folder} is damaged: its {name} does not match its checksum")
    return part


def _orbax() -> Any:
    """A checkpointer that waits for no other process, and whose handler is our choice rather than the folder's.

    Orbax's v1 functions do neither: their save is a collective, which hangs the rest if the writer's disk fills.
    """
    import orbax.checkpoint as ocp

    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs, at length, the errors that it also raises.
    alone = ocp.options.MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})
    # Nothing changes the arrays while they are written, so Orbax need not copy them first.
    types = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False))
    )
    handler = ocp.PyTreeCheckpointHandler(
        use_compression=False, multiprocessing_options=alone, type_handler_registry=types
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
