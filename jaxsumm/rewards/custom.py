"""A user's own reward, named as `package.module:function`."""

import hashlib
import importlib
import reprlib
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
from jaxtyping import Float

from jaxsumm.errors import UserError


@dataclass(frozen=True)
class RewardBatch:
    """What a user's reward is given: each list has one entry for each output to score."""

    sources: list[str]
    outputs: list[str]
    references: list[str]
    source_tokens: list[list[str]]
    output_tokens: list[list[str]]
    reference_tokens: list[list[str]]


class CustomReward:
    """Imports the function, and checks all that it returns."""

    def __init__(self, name: str) -> None:
        self._name = name
        module_name, _, function_name = name.partition(":")
        try:
            module = _import_from_current_folder(module_name)
        except Exception as error:
            raise self._error(f"cannot import {module_name}: {_describe(error, module_name)}") from error
        file = getattr(module, "__file__", None)
        function = getattr(module, function_name, None)
        if not callable(function):
            raise self._error(f"{file or module_name} has no function {function_name!r}")
        self._function, self._module_name = function, module_name
        self.version = hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else None

    def __call__(self, batch: RewardBatch) -> Float[np.ndarray, " entries"]:
        outputs = list(batch.outputs)  # The function may change the lists that it is given.
        try:
            result = self._function(batch)
        except Exception as error:
            raise self._error(f"the function raised {_describe(error, self._module_name)}") from error
        rewards = self._numbers(result)
        if rewards.shape != (len(outputs),):
            raise self._error(
                f"the function must return one number for each of the {len(outputs)} outputs, "
                f"but returned shape {rewards.shape}"
            )
        # Training is in float32, where a larger number is infinite. NaN fails this comparison too.
        finite = np.abs(rewards) <= np.finfo(np.float32).max
        if not finite.all():
            first = finite.argmin()
            raise self._error(
                f"the function returned {rewards[first]} for the output {outputs[first]!r}; "
                "a reward must be a finite float32"
            )
        return rewards

    def _numbers(self, result: object) -> Float[np.ndarray, "..."]:
        try:
            return np.asarray(result).astype(np.float64, casting="same_kind")
        except (TypeError, ValueError, RuntimeError) as error:
            raise self._error(
                f"the function must return a list or array of numbers, but returned {reprlib.repr(result)}"
            ) from error

    def _error(self, problem: str) -> UserError:
        return UserError(f"rl.reward={self._name}: {problem}")


def _import_from_current_folder(name: str) -> ModuleType:
    """The current folder comes first for this import, and last afterwards, so that it hides no library of ours."""
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)


def _describe(error: Exception, module_name: str) -> str:
    """The exception, and the last line that it passed in the user's package, or else outside jaxsumm."""
    places = [
        (frame.f_globals.get("__name__", "").partition(".")[0], f" ({frame.f_code.co_filename}, line {line})")
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    own = [place for package, place in places if package == module_name.partition(".")[0]]
    other = [place for package, place in places if package not in ("jaxsumm", "importlib")]
    return f"{type(error).__name__}: {error}{(own or other or [''])[-1]}"
