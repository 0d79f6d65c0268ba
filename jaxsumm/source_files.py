"""The source files behind a user's module, and whether Python still runs what they hold."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from jaxsumm.errors import UserError

_LIBRARY_FOLDERS = [
    Path(folder).resolve()
    for folder in (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
] + [Path(__file__).resolve().parent]

_as_imported: dict[str, str] = {}  # By module, the hash that its file had then.


@cache
def is_library(path: str) -> bool:
    return any(Path(path).resolve().is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


def source_hashes(modules: set[str], own_package: str = "") -> list[str]:
    """The hash of each file that these modules reach by imports, also inside functions. Nothing is imported.

    Installed libraries other than `own_package` are left out. A file that was edited after its import is refused.
    """
    hashes, seen, waiting = [], {"__main__"}, set(modules)
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        file = _file_of(name)
        if file and (name.partition(".")[0] == own_package or not is_library(str(file))):
            hashes.append(_hash(file))
            if name in sys.modules and _as_imported.setdefault(name, hashes[-1]) != hashes[-1]:
                raise UserError(
                    f"{file} was edited after this process imported it, so its old code would run. Restart Python, "
                    f"or call importlib.reload on {name} and then on each module that imports from it"
                )
            waiting |= _imports(file.read_bytes(), name if file.stem == "__init__" else name.rpartition(".")[0])
    return hashes


class ImportWatcher:
    """Python does not remember what a module's file held when it ran, so this notes that. It finds no module."""

    @classmethod
    def install(cls) -> None:
        for name, module in list(sys.modules.items()):
            cls._note(name, getattr(module, "__dict__", {}).get("__file__"))
        sys.meta_path.insert(0, cls)

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        _as_imported.pop(name, None)
        if not (path and all(map(is_library, path))) and (spec := PathFinder.find_spec(name, path)):
            cls._note(name, spec.origin)

    @staticmethod
    def _note(name: str, file: object) -> None:
        if isinstance(file, str) and not is_library(str(Path(file).parent)):
            with suppress(OSError):
                _as_imported[name] = _hash(Path(file))


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _file_of(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    if module and module not in sys.modules:
        top, *below = module.split(".")
        with suppress(ValueError):
            spec = importlib.util.find_spec(top)
            for part in below:
                folders = list(spec.submodule_search_locations or ()) if spec else []
                spec = PathFinder.find_spec(part, folders)
            file = spec and spec.origin
    return Path(file) if file and Path(file).is_file() else None


@cache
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
