"""Import a user's own encoder, objective, reward or metric by name, check it, and compute its version.

In this module, `key` is the setting that gave the name, such as `rl.reward`. Error messages start with it.

A result records the version of the code that made it. Another version may not use that result or add to it.
"""

import functools
import hashlib
import importlib
import importlib.metadata
import inspect
import reprlib
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsumm.config import Config
from jaxsumm.config.callables import IN_MEMORY, NAME, Fingerprint, already_loaded, name_of, short_name
from jaxsumm.config.schema import BUILT_IN
from jaxsumm.errors import UserError
from jaxsumm.process import exit_quickly
from jaxsumm.source_files import is_library, source_hashes

Spec = str | Callable[..., Any]
Versions = Mapping[str, str | None]

# Each kind of code, by the name under which its version is recorded.
KEYS = {"encoder": "model.encoder", "objective": "rl.objective", "reward": "rl.reward", "metric": "validation.metric"}
ENCODER_GROUP = "jaxsumm.encoders"
# What a function is called with, before its own arguments.
_CALLED_WITH = {
    "rl.objective": ("batch",),
    "rl.reward": ("batch",),
    "validation.metric": ("outputs", "references", "sources"),
}
_GIVEN_TO = {"model.encoder": ("config", "dtype", "parent", "name")}  # The model and Flax pass these arguments.
_WITHOUT_A_FILE = (f"{IN_MEMORY}:", "__main__:")
_SHORT_VERSION = 8

_command_versions: ContextVar[dict[str, str]] = ContextVar("command_versions")
_version_before_use: dict[str, str] = {}


def is_outside(spec: Spec, key: str) -> bool:
    """Whether `spec` names a user's code rather than something built in."""
    return callable(spec) or ":" in _full_name(spec, key)


def find(spec: Spec, key: str) -> Any:
    """The object that `module:name` stands for. The module can lie in the current folder or any installed package."""
    if callable(spec):
        return spec
    name = _full_name(spec, key) if isinstance(spec, str) else ""
    if not NAME.fullmatch(name):
        raise _error(spec, key, "name your own as package.module:name, or pass the function in Python")
    module, _, attribute = name.partition(":")
    if module != IN_MEMORY:
        exit_quickly(False)  # The user's module may leave a file open, which a quick exit would not flush.
        with blamed(spec, key, f"cannot import {module}:"), _current_folder_first():
            importlib.import_module(module)
    with blamed(spec, key, f"cannot import {attribute}:"):
        found = already_loaded(name)
    if callable(found):
        return found
    if module in (IN_MEMORY, "__main__"):
        raise _error(spec, key, f"this process has no function {short_name(name)!r}; pass it again, from Python")
    raise _error(spec, key, f"{getattr(sys.modules[module], '__file__', None) or module} has no function {attribute!r}")


def load(spec: Spec, key: str, args: Mapping[str, Any] | None = None) -> Any:
    """An instance of a class, made with `args`, or a function with `args` bound."""
    found, args = find(spec, key), args or {}
    check_arguments(spec, key, args)
    version(spec, key)  # It refuses code that no longer matches its file.
    if inspect.isclass(found):
        with blamed(spec, key, "making it raised"):
            return found(**args)
    return functools.partial(found, **args) if args else found


def check_arguments(spec: Spec, key: str, args: Mapping[str, Any]) -> None:
    """Refuse an argument that the user's code does not take, or a required one that is missing. Nothing is called."""
    found = find(spec, key)
    try:
        signature = inspect.signature(found)
    except ValueError:  # Compiled code need not say what it takes.
        return
    passed = () if inspect.isclass(found) else _CALLED_WITH.get(key, ())
    try:
        taken = signature.bind_partial(*passed).arguments
    except TypeError:
        raise _error(spec, key, f"it must take ({', '.join(passed)}), but takes {signature}") from None
    free = [parameter for name, parameter in signature.parameters.items() if name not in taken]
    named = {one.name: one for one in free if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)}
    takes_any = any(one.kind == one.VAR_KEYWORD for one in free)
    for name in args:
        if name in taken or not (name in named or takes_any):
            takes = ", ".join(one for one in named if one not in _GIVEN_TO.get(key, ())) or "none"
            raise UserError(f"{key}_args.{name}: {_name(spec)} has no such argument; it takes {takes}")
    if passed or inspect.isclass(found):
        for name, parameter in named.items():
            if parameter.default is parameter.empty and name not in (*args, *_GIVEN_TO.get(key, ())):
                given = f", and is called with ({', '.join(passed)}) alone" if passed else ""
                raise UserError(f"{key}_args.{name} must be set: {_name(spec)} has no default for it{given}")


@contextmanager
def blamed(spec: Spec, key: str, doing: str = "the function raised") -> Iterator[None]:
    """Turn an exception in a user's code into a `UserError` that names the file and the line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        package = _name(spec).partition(":")[0].partition(".")[0]
        own, other = [], []
        for frame, line in traceback.walk_tb(error.__traceback__):
            file, home = frame.f_code.co_filename, frame.f_globals.get("__name__", "").partition(".")[0]
            if home == package or not (is_library(file) or file.startswith("<frozen")):
                own.append(f" ({file}, line {line})")
            elif home not in ("jaxsumm", "importlib", "contextlib"):
                other.append(f" ({file}, line {line})")
        raise _error(spec, key, f"{doing} {type(error).__name__}: {error}{(own or other or [''])[-1]}") from error


def numbers(result: object, outputs: Sequence[object], spec: Spec, key: str) -> Float[np.ndarray, " outputs"]:
    """Convert the result of a reward or a metric to an array. It must be one finite number for each output."""
    try:
        values = np.asarray(result).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError, RuntimeError) as error:
        problem = f"the function must return a list or array of numbers, but returned {reprlib.repr(result)}"
        raise _error(spec, key, problem) from error
    if values.shape != (len(outputs),):
        problem = f"one number for each of the {len(outputs)} outputs, but returned shape {values.shape}"
        raise _error(spec, key, f"the function must return {problem}")
    # Training is in float32, where a larger number is infinite. NaN fails this comparison too.
    finite = np.abs(values) <= np.finfo(np.float32).max
    if not finite.all():
        first = int(finite.argmin())
        problem = f"the function returned {values[first]} for the output {outputs[first]!r}"
        raise _error(spec, key, f"{problem}; each number must be a finite float32")
    return values


def require_trusted(key: str, stored_name: str, named_again: Spec | None) -> None:
    """Refuse to import code that a run names, unless the caller names it too or installed it as an entry point."""
    if named_again is not None:
        name = _name(named_again)
        if name == stored_name:
            return
        if is_outside(name, key) and find(name, key) is already_loaded(_full_name(stored_name, key)):
            return
        raise UserError(f"this run was trained with {key}={stored_name}, not {name}")
    if ":" not in stored_name or stored_name in _entry_points(key).values():
        return
    problem = f"this run needs {key}={stored_name}, and loading a run imports nothing that it names."
    if stored_name.startswith(_WITHOUT_A_FILE):
        raise UserError(f'{problem} Pass the class again, as in overrides={{"{key}": {short_name(stored_name)}}}')
    raise UserError(
        f"{problem} If you trust that code, name it again with the setting {key}={stored_name}, "
        f"or install it as an entry point of the group {ENCODER_GROUP}"
    )


def versions(config: Config) -> dict[str, str | None]:
    """The versions of the outside code that training will use, or None. Wrong names and arguments are refused."""
    model, rl, validation, runs_rl = config.model, config.rl, config.validation, config.runs("rl")
    used: dict[str, dict[str, Any]] = {
        "model.encoder": {model.encoder: model.encoder_args},
        "rl.objective": {rl.objective: rl.objective_args} if runs_rl else {},
        "rl.reward": {name: rl.reward_args_of(name) for name in rl.reward_weights} if runs_rl else {},
        "validation.metric": {validation.metric: validation.metric_args},
    }
    found = {}
    for key, parts in used.items():
        outside = [name for name in parts if is_outside(name, key)]
        for name in outside:
            check_arguments(name, key, parts[name])
        found[key.partition(".")[2]] = _joined(version(name, key) for name in outside) if outside else None
    return found


def changed_code(recorded: Versions, now: Versions) -> list[str]:
    """The kinds of code whose version differs."""
    return [kind for kind in KEYS if now.get(kind) and recorded.get(kind) not in (None, now[kind])]


def require_same_code(result: object, recorded: Versions, now: Versions, accepted: Sequence[str]) -> None:
    """Refuse code of another version than `result` was made with, unless the user has accepted that version."""
    changed = {KEYS[kind]: str(now[kind])[:_SHORT_VERSION] for kind in changed_code(recorded, now)}
    if refused := [key for key, short in changed.items() if short not in accepted]:
        raise UserError(
            f"the code of {' and '.join(refused)} has changed since {result} was made. Put the old code back, or train "
            "again in another --out. If the edit is harmless, because it changes no result or only fixes a crash, add "
            f"the setting accept_code={','.join(sorted(set(changed.values())))}"
        )


def version(spec: Spec, key: str = "code") -> str:
    """A hash of the user's code, with the modules that it imports, unless those are other installed libraries."""
    name, known = _full_name(_name(spec), key), _command_versions.get({})
    if name not in known:
        current = _current_version(name, key)
        known[name] = _version_before_use.get(current, current)
    return known[name]


@contextmanager
def one_command() -> Iterator[None]:
    """Compute each version once in this block, since editing a file does not change code that is already running."""
    token = _command_versions.set(known := _command_versions.get({}))
    try:
        yield
    finally:
        _command_versions.reset(token)
        # What a function without a file does to its own state, such as filling a cache, is not an edit.
        for name in known:
            if name.startswith(_WITHOUT_A_FILE):
                with suppress(UserError):
                    _version_before_use[_current_version(name, "code")] = known[name]


def _current_version(name: str, key: str) -> str:
    found, module = find(name, key), name.partition(":")[0]
    with _current_folder_first():
        if hashes := source_hashes({module}, own_package=module.partition(".")[0]):
            return _joined(hashes)
        fingerprint = Fingerprint(found, with_globals=True)
        return _joined([fingerprint.digest, *source_hashes(fingerprint.modules)])


def _joined(hashes: Iterable[str]) -> str:
    first, *rest = sorted(hashes)
    return hashlib.sha256(" ".join([first, *rest]).encode()).hexdigest() if rest else first


@contextmanager
def _current_folder_first() -> Iterator[None]:
    """Search the current folder first in this block, and last afterwards, so that it hides none of our libraries."""
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)


def _entry_points(key: str) -> dict[str, str]:
    points = importlib.metadata.entry_points(group=ENCODER_GROUP) if key == "model.encoder" else ()
    return {point.name: f"{point.module}:{point.attr}" for point in points}


def _full_name(name: str, key: str) -> str:
    return name if ":" in name or name in BUILT_IN.get(key, ()) else _entry_points(key).get(name, name)


def _name(spec: Spec) -> str:
    return name_of(spec) if callable(spec) else spec


def _error(spec: Spec, key: str, problem: str) -> UserError:
    return UserError(f"{key}={_name(spec)}: {problem}")
