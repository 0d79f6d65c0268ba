"""Settings are data, so a Python function that is given as a setting becomes a name."""

import dis
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from jaxsumm.source_files import is_library

# No module can have this name, so it is never imported.
IN_MEMORY = "in-memory"
NAME = re.compile(rf"[\w.]+:[\w.]+|{IN_MEMORY}:\w+(-\w+)+")

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_MAX_DEPTH = 24

_in_memory: dict[str, Callable[..., Any]] = {}
# Callables with equal digests may differ in objects that the digest leaves out. This lists those objects.
_lookalikes: dict[str, list[list[object]]] = {}


def name_of(function: Callable[..., Any]) -> str:
    """Returns `module:name` if the function is found there, or else a name from a hash of its code and state."""
    name = f"{getattr(function, '__module__', None)}:{getattr(function, '__qualname__', None)}"
    if NAME.fullmatch(name) and already_loaded(name) is function:
        return name
    for name, known in _in_memory.items():
        if known is function:  # Its state may have changed with use.
            return name
    fingerprint = Fingerprint(function, with_globals=False)
    seen = _lookalikes.setdefault(fingerprint.digest, [])
    identities, own = [list(map(id, unread)) for unread in seen], list(map(id, fingerprint.unread))
    if own not in identities:
        seen.append(fingerprint.unread)
    number = [*identities, own].index(own)
    name = f"{IN_MEMORY}:{_label(function)}-{fingerprint.digest[:8]}" + (f"-{number + 1}" if number else "")
    _in_memory[name] = function
    return name


def short_name(name: str) -> str:
    """The function's own name, without its module."""
    module, colon, attribute = name.partition(":")
    return attribute.partition("-")[0].rpartition(".")[2] if colon else module


def already_loaded(name: str) -> Any:
    """What a name stands for, or None. Nothing is imported."""
    module, _, attributes = name.partition(":")
    if module == IN_MEMORY:
        return _in_memory.get(name)
    found: Any = sys.modules.get(module)
    for attribute in attributes.split("."):
        found = None if found is None else getattr(found, attribute, None)
    return found


def _label(function: Any) -> str:
    if isinstance(function, functools.partial):
        return _label(function.func)
    return re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__)) or "function"


def _in_library(code: FunctionType | type) -> bool:
    module = code.__globals__.get("__name__") if isinstance(code, FunctionType) else code.__module__
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return module != "__main__" and (is_library(file) if file else module in sys.builtin_module_names)


class Fingerprint:
    """A digest of a callable's code and state, free of addresses, file names and line numbers.

    `modules` names those that it uses. `unread` holds what lies inside other libraries' objects, and is left out.
    The names of stored runs and of a study's phases contain these digests, so the way to compute them must not change.
    """

    def __init__(self, function: object, with_globals: bool) -> None:
        self.modules: set[str] = set()
        self.unread: list[object] = []
        self._with_globals, self._seen = with_globals, dict[int, tuple[object, str]]()
        self.digest = self._of(function, 0)

    def _of(self, value: Any, depth: int) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            parts = self._parts(value) if depth < _MAX_DEPTH else self._left_out(value)
            digests = [self._of(part, depth + 1) for part in parts]
            text = repr(sorted(digests) if isinstance(value, set | frozenset) else digests)
            self._seen[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        match value:
            case list() | tuple() | set() | frozenset():
                return list(value)
            case Mapping():
                return list(value.items())
            case ModuleType():
                self.modules.add(value.__name__)
                return [value.__name__]
            case CodeType():
                self.modules |= {step.argval for step in dis.get_instructions(value) if step.opname == "IMPORT_NAME"}
                return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
            case functools.partial():
                return [value.func, value.args, value.keywords]
            case MethodType():
                return [value.__func__, value.__self__]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget]
            case FunctionType():
                return self._function_parts(value)
            case type():
                return self._class_parts(value)
        if hasattr(value, "dtype") and hasattr(value, "tobytes"):
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        state = getattr(value, "__dict__", None)
        if state is None:
            text = repr(value)
            return self._left_out(value) if " at 0x" in text or "..." in text else [text]
        if not _in_library(type(value)):
            return [type(value), state]
        plain = {name: part for name, part in state.items() if isinstance(part, _PLAIN)}
        return [*self._left_out(value), plain, state.get("__wrapped__")]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        self.modules.add(function.__module__ or "")
        if _in_library(function) and hasattr(function, "__wrapped__"):
            return [function.__code__.co_name, function.__wrapped__]
        closure = [cell.cell_contents for cell in function.__closure__ or () if cell != type(cell)()]
        parts = [function.__module__, function.__code__, function.__defaults__, function.__kwdefaults__, closure]
        if self._with_globals and not _in_library(function):
            known = function.__globals__
            parts.append({name: known[name] for name in sorted(_names_in(function.__code__)) if name in known})
        return parts

    def _class_parts(self, cls: type) -> list[Any]:
        self.modules.add(cls.__module__)
        if _in_library(cls):
            return [cls.__module__, cls.__qualname__]
        own = {name: part for name, part in vars(cls).items() if inspect.isfunction(part) or name[0] != "_"}
        return [cls.__qualname__, cls.__bases__, own]

    def _left_out(self, value: object) -> list[Any]:
        self.unread.append(value)
        return [type(value).__qualname__]


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(part) for part in code.co_consts if isinstance(part, CodeType)))
