"""A user's own encoder, objective, reward or metric: from its name to the object, its version and its errors.

`key` is the setting that gave the name, such as `rl.reward`. Messages start with it.
"""

import ast
import functools
import hashlib
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import inspect
import reprlib
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsumm.config import Config
from jaxsumm.config.callables import IN_MEMORY, NAME, Fingerprint, already_loaded, is_library, name_of, short_name
from jaxsumm.config.schema import BUILT_IN
from jaxsumm.errors import UserError
from jaxsumm.process import exit_quickly

__all__ = [
    "blamed",
    "check_arguments",
    "find",
    "is_outside",
    "load",
    "name_of",
    "numbers",
    "require_trusted",
    "short_name",
    "version",
    "versions",
]

Spec = str | Callable[..., Any]

ENCODER_GROUP = "jaxsumm.encoders"
# What a function is called with, before its own arguments.
_CALLED_WITH = {
    "rl.objective": ("batch",),
    "rl.reward": ("batch",),
    "validation.metric": ("outputs", "references", "sources"),
}
_GIVEN_TO = {"model.encoder": ("config", "dtype", "parent", "name")}  # By the model, and by Flax.


def is_outside(spec: Spec, key: str) -> bool:
    """Whether it stands for a user's code, and not for something built in."""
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
        exit_quickly(False)  # It may leave a file open.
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
    if inspect.isclass(found):
        with blamed(spec, key, "making it raised"):
            return found(**args)
    return functools.partial(found, **args) if args else found


def check_arguments(spec: Spec, key: str, args: Mapping[str, Any]) -> None:
    """Refuse, by key, an argument that it does not take, or one that it needs and lacks. Nothing is called."""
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
    """Turn an exception in a user's code into one message, with the last line that it passed there."""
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
    """What a reward or a metric returned, if that is a finite number for each output."""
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
    """A run is data: code that it names is imported only if the caller names it too, or has installed it for this."""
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
    if stored_name.startswith((f"{IN_MEMORY}:", "__main__:")):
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


def version(spec: Spec, key: str = "code") -> str:
    """A hash of the user's code, with the modules that it imports, unless those are other installed libraries."""
    found, module = find(spec, key), _full_name(_name(spec), key).partition(":")[0]
    with _current_folder_first():
        if module != "__main__" and (files := _source_files({module}, module)):
            return _joined(files.values())
        fingerprint = Fingerprint(found, with_globals=True)
        return _joined([fingerprint.digest, *_source_files(fingerprint.modules, "").values()])


def _joined(hashes: Iterable[str]) -> str:
    first, *rest = sorted(hashes)
    return hashlib.sha256(" ".join([first, *rest]).encode()).hexdigest() if rest else first


def _source_files(modules: set[str], own_module: str) -> dict[str, str]:
    """The hash of each file that these modules reach by imports, also inside functions. Nothing is imported."""
    hashes, seen, waiting = {}, {"__main__"}, set(modules)
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        file = _file_of(name)
        if file and (name.partition(".")[0] == own_module.partition(".")[0] or not is_library(str(file))):
            source = file.read_bytes()
            hashes[name] = hashlib.sha256(source).hexdigest()
            waiting |= _imports(source, name if file.stem == "__init__" else name.rpartition(".")[0])
    return hashes


def _file_of(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    if module and module not in sys.modules:
        top, *below = module.split(".")
        with suppress(ValueError):
            spec = importlib.util.find_spec(top)
            for part in below:
                folders = list(spec.submodule_search_locations or ()) if spec else []
                spec = importlib.machinery.PathFinder.find_spec(part, folders)
            file = spec and spec.origin
    return Path(file) if file and Path(file).is_file() else None


def _imports(source: bytes, package: str) -> set[str]:
    names: set[str] = set()
    with suppress(SyntaxError, ValueError):  # A compiled module has no source to read.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return names


@contextmanager
def _current_folder_first() -> Iterator[None]:
    """It comes last afterwards, so that it hides no library of ours."""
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
