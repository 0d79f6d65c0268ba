"""Read YAML settings. A file's size is limited, repeated keys are refused, and strings are not turned into numbers."""

import re
from pathlib import Path
from typing import Any

import yaml

from jaxsumm.config.schema import TEXT_KEYS
from jaxsumm.errors import UserError

MAX_YAML_BYTES = 100_000
MAX_YAML_DEPTH = 16
MAX_YAML_VALUES = 10_000

_TEXT, _NULL, _INT, _FLOAT, _BOOL, _MERGE = (
    f"tag:yaml.org,2002:{name}" for name in ("str", "null", "int", "float", "bool", "merge")
)
_EXPONENT = "!exponent"
# YAML 1.1 has no number such as 1e-3. Many digits around a bare `e` are more likely a hash, such as 83e1204.
_EXPONENT_FORM = re.compile(r"[-+]?((\d+\.\d*|\.\d+)[eE][-+]?\d+|\d+[eE][-+]\d+|\d{1,3}[eE]\d{1,2})\Z")
_DECIMAL_INTEGER = re.compile(r"[-+]?(0|[1-9][\d_]*)")


class ExponentNumber(str):
    """A number such as 1e-3, unquoted in YAML. It keeps its spelling for now, since a grid's rows are named by that."""


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping as plain data."""
    with path.open("rb") as file:
        content = file.read(MAX_YAML_BYTES + 1)
    if len(content) > MAX_YAML_BYTES:
        raise UserError(f"{path} is larger than {MAX_YAML_BYTES:,} bytes, the limit for a settings file")
    settings = _parse(content, str(path)) or {}
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold `key: value` lines")
    return settings


def parse_value(text: str, key: str) -> Any:
    """The value in `key=value`. Only brackets or quotes make it YAML, so a `#` or a colon is part of the text."""
    is_text = _Loader("", key).resolve(yaml.ScalarNode, text, (True, False)) in (_TEXT, _MERGE)
    openers = ("[", "'", '"') if key in TEXT_KEYS else ("[", "'", '"', "{")
    return text if is_text and not text.startswith(openers) else _parse(text, key, key)


def to_yaml(settings: dict[str, Any]) -> str:
    """YAML that `read_yaml` reads back as the same values."""
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False)


class _Loader(yaml.SafeLoader):
    def __init__(self, content: str | bytes, key: str = "") -> None:
        super().__init__(content)
        self._keys = [key]  # Those that lead to the node that is being read.

    def compose_node(self, parent: Any, index: Any) -> Any:
        if not isinstance(index, yaml.ScalarNode):
            return super().compose_node(parent, index)
        self._keys.append(index.value)
        node = super().compose_node(parent, index)
        self._keys.pop()
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        """YAML 1.1 also finds dates, octal numbers in `0123` and base 60 in `1:30`. Here those are text."""
        tag = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or tag in (_NULL, _MERGE):
            return tag
        if ".".join(self._keys[-2:]).endswith(TEXT_KEYS):
            return _TEXT
        is_number = (tag == _INT and _DECIMAL_INTEGER.fullmatch(value)) or (tag == _FLOAT and ":" not in value)
        return tag if is_number or tag in (_BOOL, _EXPONENT) else _TEXT

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML lets a second `ml:` section silently replace the first."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """It puts quotes around text that looks like a number with an exponent."""


_Loader.add_implicit_resolver(_EXPONENT, _EXPONENT_FORM, list("-+.0123456789"))
_Dumper.add_implicit_resolver(_EXPONENT, _EXPONENT_FORM, list("-+.0123456789"))
_Loader.add_constructor(_EXPONENT, lambda _, node: ExponentNumber(node.value))


def _parse(content: str | bytes, origin: str, key: str = "") -> Any:
    try:
        _refuse_endless_yaml(content, origin)
        return _Loader(content, key).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{origin}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}") from None


def _refuse_endless_yaml(content: str | bytes, origin: str) -> None:
    """Count values as if aliases were written out, before anything is built."""
    count, anchor_sizes = 0, dict[str | None, int]()
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
            anchor_sizes[event.anchor] = MAX_YAML_VALUES  # An alias inside its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_at_start = open_collections.pop()
            anchor_sizes[anchor] = count - count_at_start
        count += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_YAML_DEPTH or count > MAX_YAML_VALUES:
            raise UserError(f"{origin} goes past {MAX_YAML_DEPTH} levels or {MAX_YAML_VALUES:,} values of YAML")
