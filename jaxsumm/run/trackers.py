"""Trackers receive each row of the log as it is written: a user's callback, TensorBoard, and Weights & Biases."""

import atexit
import hashlib
import inspect
import json
import os
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

from jaxsumm import plugins
from jaxsumm.config import Config, to_dict
from jaxsumm.errors import UserError
from jaxsumm.run.folder import Run
from jaxsumm.storage.filesystem import copy_folder, in_bucket
from jaxsumm.terminal import say

Row = dict[str, Any]
_CALLBACK = "log.callback"
_SECONDS_BETWEEN_UPLOADS = 60


class TrackedRun(NamedTuple):
    """The argument with which a tracker class is constructed."""

    name: str
    group: str | None
    id: str  # It stays the same when the run resumes in the same folder.
    folder: str
    settings: dict[str, Any]


class TensorBoard:
    """A bucket cannot append, so its file grows in a local folder, and is uploaded whole now and then."""

    def __init__(self, run: TrackedRun) -> None:
        from tensorboard.plugins.text.summary_v2 import text_pb
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._folder, self._uploaded_at = f"{run.folder}/tensorboard", time.monotonic()
        self._local = tempfile.TemporaryDirectory() if in_bucket(run.folder) else None
        self._writer = EventFileWriter(self._local.name if self._local else self._folder)
        as_code = textwrap.indent(json.dumps(run.settings, indent=2), "    ")  # TensorBoard reads text as Markdown.
        self._add(text_pb(f"settings/{run.name}", as_code), 0)

    def __call__(self, row: Row) -> None:
        from tensorboard.plugins.scalar.summary_v2 import scalar_pb

        phase, step = row.pop("phase"), row.pop("step")
        for name, value in row.items():
            self._add(scalar_pb(f"{phase}/{name}", value), step)
        if self._local and time.monotonic() - self._uploaded_at >= _SECONDS_BETWEEN_UPLOADS:
            self._uploaded_at = time.monotonic()
            self._writer.flush()
            copy_folder(self._local.name, self._folder)

    def close(self) -> None:
        self._writer.close()
        if self._local:
            with self._local as local:
                copy_folder(local, self._folder)

    def _add(self, summary: Any, step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))


class WeightsAndBiases:
    """Each phase counts its steps from 1, and W&B's own step only rises, so each phase has an axis of its own.

    W&B sends rows through a service process. Slurm's SIGTERM ends that too, while training still has a step to log.
    So the rows are kept, and a new service gets those that W&B lacks.
    """

    def __init__(self, run: TrackedRun) -> None:
        self._tracked = run
        self._rows: list[Row] = []
        self._open()
        self._first_step = self._run.step

    def __call__(self, row: Row) -> None:
        self._rows.append(row)
        try:
            self._log(row)
        except _lost_service_errors():
            self._reopen()

    def close(self) -> None:
        try:
            self._run.finish()
        except _lost_service_errors():
            self._reopen()
            self._run.finish()

    def _open(self) -> None:
        import wandb

        starts_service = "WANDB_SERVICE" not in os.environ
        self._phases: set[str] = set()
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT") or "jaxsumm",
            name=self._tracked.name,
            group=self._tracked.group,
            id=self._tracked.id,
            config=self._tracked.settings,
            resume="allow",
            reinit="create_new",  # Several seeds may train in one process, as may a run of the caller's.
            settings=wandb.Settings(console="off"),
        )
        self._session = wandb.setup()
        if starts_service:  # This runs before W&B's own exit hook, which prints a traceback if the service is gone.
            atexit.register(_end_wandb_session)

    def _reopen(self) -> None:
        import wandb

        if wandb.setup() is self._session:  # Otherwise another seed's tracker has already replaced the service.
            _end_wandb_session()
        self._open()
        # A resumed run's step counts the rows that reached the server. An offline run starts again from 0.
        for row in self._rows[max(self._run.step - self._first_step, 0) :]:
            self._log(row)

    def _log(self, row: Row) -> None:
        phase = row["phase"]
        if phase not in self._phases:
            self._run.define_metric(f"{phase}/*", step_metric=f"{phase}/step")
            self._phases.add(phase)
        self._run.log({f"{phase}/{name}": value for name, value in row.items() if name != "phase"})


def _lost_service_errors() -> tuple[type[Exception], ...]:
    from wandb.sdk.mailbox import HandleAbandonedError, MailboxClosedError

    return ConnectionError, HandleAbandonedError, MailboxClosedError


def _end_wandb_session() -> None:
    import wandb

    with suppress(SystemExit, *_lost_service_errors()):  # W&B exits with the status of a service that failed.
        wandb.teardown()


_BUILT_IN = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}  # By the name of its key, module and extra.


def chosen_trackers(config: Config) -> dict[str, Callable[..., Any]]:
    """The trackers that the settings ask for, by key. One that is misnamed or not installed is refused."""
    chosen: dict[str, Callable[..., Any]] = {}
    for name, tracker in _BUILT_IN.items():
        if getattr(config.log, name):
            if not find_spec(name):
                raise UserError(f"log.{name} needs the extra of that name: pip install {name}")
            chosen[f"log.{name}"] = tracker
    if config.log.callback:
        chosen[_CALLBACK] = plugins.find(config.log.callback, _CALLBACK)
    return chosen


class Trackers:
    """Sends rows to the trackers. A failure is shown once and never raised. `config` must not be a stored run's."""

    def __init__(self, run: Run, config: Config) -> None:
        self._run, self._config, self._chosen = run, config, chosen_trackers(config)
        self._started: dict[str, Any] = {}
        self._failed: set[str] = set()

    def send(self, row: Row, first_row: bytes) -> None:
        """The log's first row holds a time, so it distinguishes this run from any earlier one in its folder."""
        for key, tracker in self._chosen.items():
            if key in self._started or key in self._failed:
                continue
            with self._warning_on_failure(key, "it could not start:", "without it"):
                self._started[key] = tracker(self._described(first_row)) if self._is_class(key) else tracker
        for key, tracker in self._started.items():
            with self._warning_on_failure(key, "it raised", "and it still gets each row; later failures are not shown"):
                tracker(dict(row))

    def close(self) -> None:
        for key, tracker in self._started.items():
            if self._is_class(key):
                with self._warning_on_failure(key, "closing it raised", "as if it had closed"):
                    getattr(tracker, "close", lambda: None)()

    def _is_class(self, key: str) -> bool:
        """We construct and close a class. An object that the caller made is left for the caller to close."""
        return inspect.isclass(self._chosen[key])

    def _described(self, first_row: bytes) -> TrackedRun:
        path, log = self._run.path, self._config.log
        folder = path if in_bucket(path) else path.resolve()
        digest = hashlib.sha256(os.fsencode(str(folder)) + first_row).hexdigest()
        return TrackedRun(log.name or folder.name, log.group, digest[:16], str(folder), to_dict(self._config))

    @contextmanager
    def _warning_on_failure(self, key: str, doing: str, how: str) -> Iterator[None]:
        try:
            with plugins.blamed(self._config.log.callback or "" if key == _CALLBACK else "true", key, doing):
                yield
        except UserError as error:
            if key not in self._failed:
                say(f"{error}. Training continues, {how}.")
            self._failed.add(key)
