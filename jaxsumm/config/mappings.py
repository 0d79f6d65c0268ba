"""The settings whose value is a mapping with keys of the user's choice: arguments, and the weights of rewards."""

import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from jaxsumm.errors import UserError

# YAML 1.1 reads a number such as 1e-3 as text.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


class FrozenDict(dict[str, Any]):
    """Hashable, as a static argument of `jit` must be, and still a dictionary to JSON."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("settings cannot be changed; make new ones with load_config(config, overrides)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


def frozen(value: Any, key: str) -> Any:
    """Plain data in one form, whichever way it was written: keys are sorted, and lists are tuples."""
    if isinstance(value, Mapping):
        for name in value:
            if not isinstance(name, str):
                raise UserError(f"{key}: the key {name!r} must be text; put quotes around it")
        return FrozenDict({name: frozen(value[name], f"{key}.{name}") for name in sorted(value)})
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(frozen(part, key) for part in value)
    if isinstance(value, str):
        return float(value) if _EXPONENT.fullmatch(value) else value
    if value is None or (isinstance(value, int | float) and not math.isnan(value)):
        return value
    raise UserError(f"{key} must be a number, text, true, false, null, or a list or mapping of those, not {value!r}")


def with_entry(mapping: Any, path: str, value: Any) -> dict[str, Any]:
    """A copy of `mapping`, with `value` at a dotted path."""
    entries = dict(mapping) if isinstance(mapping, Mapping) else {}
    name, dot, rest = path.partition(".")
    return entries | {name: with_entry(entries.get(name), rest, value) if dot else value}
