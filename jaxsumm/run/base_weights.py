"""The frozen base of a run with adapters. It is stored once, beside the checkpoints, which name it by its checksum.

The runs of an ablation share one copy, in the ablation's folder. On a disk each of them has hard links to it, so that
it still opens when it is moved elsewhere. A bucket has no links, so there the runs read the ablation's copy.
"""

from etils import epath

from jaxsumm.errors import UserError
from jaxsumm.interfaces import Params
from jaxsumm.run.checkpoints import Checkpoint, Checkpoints, DamagedCheckpoint, checksum, read_part, write_checkpoint
from jaxsumm.run.folder import Progress, Run
from jaxsumm.storage.filesystem import copy_file, exists, files_in, in_bucket, listing, remove
from jaxsumm.storage.lock import draft_of, lock, lock_of

_BASE = "base"


def save_base(run: Run, base: Params) -> str:
    """For a run that has no checkpoint yet, and by the holder of its lock. Gives the base's checksum."""
    name = checksum(base)
    own, shared = _folders(run, name)
    for path in listing(own.parent):
        if path.name.lstrip(".").startswith(_BASE):  # An earlier start may have left another base, or half of one.
            remove(path)
    if shared is None:
        write_checkpoint(own, Checkpoint(Progress(), {_BASE: base}))
        return name
    with lock(lock_of(shared), shared, wait=True):
        try:
            read_part(shared, _BASE, name)
        except DamagedCheckpoint:  # Or missing.
            for path in listing(shared.parent):
                if path.name.startswith((shared.name, draft_of(shared).name)):
                    remove(path)
            write_checkpoint(shared, Checkpoint(Progress(), {_BASE: base}))
    if not in_bucket(shared):
        for path in files_in(shared):
            copy_file(path, own / path.relative_to(shared), never_changes=True)
    return name


def load_base(run: Run) -> Params:
    """It is empty for a run without adapters."""
    if not (name := Checkpoints(run).progress().base):
        return {}
    own, shared = _folders(run, name)
    try:
        return read_part(own if shared is None or exists(own) else shared, _BASE, name)
    except DamagedCheckpoint as error:
        raise UserError(f"{error}. It held the frozen weights, which all others need: restore it from a copy") from None


def _folders(run: Run, name: str) -> tuple[epath.Path, epath.Path | None]:
    """The run's own folder for this base and, if the run is one of an ablation's, the ablation's folder for it."""
    own = Checkpoints(run).folder / f"{_BASE}-{name}"
    for folder in run.path.parent.parent, run.path.parent.parent.parent:
        if run.path.relative_to(folder).parts[:1] in [("phases",), ("runs",)] and exists(folder / "suite.json"):
            return own, folder / "bases" / own.name
    return own, None
