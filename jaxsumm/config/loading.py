"""Presets, YAML files and `key=value` overrides, merged into a checked `Config`."""

import dataclasses
import difflib
import functools
import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, cast, get_origin

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from jaxsumm.config.callables import name_of
from jaxsumm.config.checks import check
from jaxsumm.config.mappings import FrozenDict, frozen, with_entry
from jaxsumm.config.schema import ARGUMENT_KEYS, BUILT_IN, MAPPING_KEYS, PHASES, Config, DecodeConfig, room_for
from jaxsumm.errors import UserError

MAX_YAML_BYTES = 100_000
MAX_YAML_DEPTH = 16
MAX_YAML_VALUES = 10_000

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the presets inside the package; a checkout holds them beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

# Setting a key switches off those that would overrule or rescale it.
_SWITCHED_OFF: dict[str, dict[str, Any]] = {
    **{f"{phase}.epochs": {f"{phase}.steps": None, f"{phase}.epochs_for_pairs": None} for phase in PHASES},
    "decode.beam_size": {"decode.mbr_over_beam": False},
    "decode.samples": {"decode.beam_size": None},
    "decode.max_length": {"decode.fit_max_length": False},
}

_SIZED_KEYS = ("batch_size", "model.", "loss.", *(f"{phase}." for phase in PHASES))
_CHOSEN_BEFORE_READING = ("model.pretrained", "model.tags", "model.encoder", "model.encoder_args")

Overrides = Iterable[str] | Mapping[str, Any]


def load_config(source: str | PathLike[str] | Config, overrides: Overrides = ()) -> Config:
    """Resolve a preset's name, a YAML file or a `Config`, and apply `key=value` strings or a mapping on top."""
    settings = flatten(to_dict(source)) if isinstance(source, Config) else _read_with_bases(str(source), Path())
    settings = _layered(settings, parse_overrides(overrides))
    config = from_dict(settings)
    for least in config.from_pairs:  # A wrong value must not wait for a corpus of its size.
        _sized(config, int(least))
    return _sized(config, config.corpus_pairs) if config.corpus_pairs else config


def _sized(config: Config, pairs: int) -> Config:
    settings: dict[str, Any] = flatten(to_dict(config)) | {"from_pairs": {}}
    for least in sorted(map(int, config.from_pairs)):
        if least <= pairs:
            settings = _layered(settings, config.from_pairs[str(least)])
    if pairs < config.rl.min_pairs and config.runs("ml"):
        settings["rl.steps"] = 0
    return from_dict(settings | {"rl.min_pairs": 0})


def _layered(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys of `changes` on top of `base`."""
    settings = dict(base)
    for key, switched_off in _SWITCHED_OFF.items():
        if changes.get(key) is not None:
            settings |= switched_off
    if any(key.startswith("rl.") for key in changes):  # Whoever sets up the phase wants it.
        settings["rl.min_pairs"] = 0
    if "from_pairs" in changes:
        changes = {**changes, "from_pairs": _by_size(changes["from_pairs"])}
    elif by_size := base.get("from_pairs"):
        own = _layered({}, changes)
        left = {pairs: {key: each[key] for key in each.keys() - own.keys()} for pairs, each in by_size.items()}
        settings["from_pairs"] = {pairs: each for pairs, each in left.items() if each}
    for key, built_in in BUILT_IN.items():
        value = changes.get(key)
        if value and all(name in built_in for name in (value if isinstance(value, Mapping) else [value])):
            settings[f"{key}_args"] = {}
    words = max(_count(changes.get(f"decode.{key}")) for key in ("min_words", "max_words"))
    if room_for(words) > _count(base.get("decode.max_length", DecodeConfig.max_length)):
        settings["decode.max_length"] = room_for(words)
    for key, value in sorted(changes.items(), key=lambda item: bool(_arguments_of(item[0]))):
        if whole := _arguments_of(key):
            settings[whole] = with_entry(settings.get(whole), key.removeprefix(f"{whole}."), value)
        else:
            settings[key] = value
    return settings


def _by_size(given: Any) -> dict[str, dict[str, Any]]:
    """`from_pairs`, with text for its counts and dotted keys under them."""
    given = {} if given is None else given
    if not (isinstance(given, Mapping) and all(_count(n) and isinstance(each, Mapping) for n, each in given.items())):
        raise UserError("from_pairs must have settings under counts of pairs, such as {100000: {ml.dropout: 0.1}}")
    by_size = {str(_count(pairs)): flatten(each) for pairs, each in given.items()}
    for key in (key for each in by_size.values() for key in each):
        if not key.startswith(_SIZED_KEYS):
            raise UserError(f"from_pairs cannot set {key}, only batch_size and the keys of the model and the phases")
        if (_arguments_of(key) or key) in _CHOSEN_BEFORE_READING:
            raise UserError(f"from_pairs cannot set {key}, which is needed before the corpus is read")
    return by_size


def _count(value: Any) -> int:
    """A value that is no count is refused later, by its key."""
    return int(value) if str(value).isdecimal() else 0


def _arguments_of(key: str) -> str | None:
    """`model.encoder_args` for `model.encoder_args.layers`."""
    return next((whole for whole in ARGUMENT_KEYS if key.startswith(f"{whole}.")), None)


def override(config: Config, overrides: Overrides, only: tuple[str, ...]) -> Config:
    """Apply overrides to a trained run's settings, where only keys that start with one of `only` can still matter."""
    changes = parse_overrides(overrides)
    changed = load_config(config, changes)
    for key in changes:
        if not key.startswith(only):
            allowed = ", ".join(f"{prefix}*" if prefix.endswith(".") else prefix for prefix in only)
            raise UserError(f"{key} was fixed when the run was trained; here you can set {allowed}")
    return changed


def preset_names() -> list[str]:
    paths = (path.relative_to(PRESETS) for path in PRESETS.rglob("*.yaml"))
    return sorted(path.with_suffix("").as_posix() for path in paths if path.parts[0] != "suites")


def written_settings(name: str) -> dict[str, Any]:
    """What a preset or a file sets, with its bases, unchecked."""
    return _read_with_bases(name, Path())


def own_keys(source: str | PathLike[str] | Config, changes: Mapping[str, Any]) -> tuple[str | None, set[str]]:
    """The preset that a source which loads is based on, and the keys that its files and `changes` set on top."""
    name, folder, keys = None if isinstance(source, Config) else str(source), Path(), set(_layered({}, changes))
    while name is not None and name not in preset_names():
        settings, folder = flatten(read_yaml(folder / name)), (folder / name).parent
        name = None if (base := settings.pop("base", None)) is None else str(base)
        keys |= set(_layered({}, settings))
    return name, keys


def to_dict(config: Config) -> dict[str, Any]:
    """Nested dictionaries and lists, as JSON and YAML would give them back."""
    return json.loads(json.dumps(dataclasses.asdict(config)))


def flatten(settings: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested sections into dotted keys. Arguments and a sum of rewards each stay one value."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) and name not in MAPPING_KEYS else {name: value}
    return flat


def from_dict(settings: Mapping[str, Any]) -> Config:
    """Build a checked `Config` from nested or dotted keys. Values are data: nothing is interpolated."""
    defaults = flatten(dataclasses.asdict(Config()))
    typed, mappings = OmegaConf.structured(_without_mappings(Config)), dict[str, Any]()
    for key, value in flatten(settings).items():
        if whole := _arguments_of(key):
            key, value = whole, with_entry(mappings.get(whole), key.removeprefix(f"{whole}."), value)
        if key in MAPPING_KEYS:
            mappings[key] = _mapping_setting(key, value)
            continue
        if key not in defaults:
            raise UserError(_unknown_key_message(key, list(defaults)))
        if type(value) is type(defaults[key]) and value == defaults[key]:  # Most are, and OmegaConf is slow.
            continue
        if "${" in str(value) or "???" in str(value):
            raise UserError(f"{key}: {value!r} is not a value; settings are never interpolated")
        if isinstance(defaults[key], tuple) and not isinstance(value, list | tuple):
            value = [] if value is None else [part.strip() for part in str(value).split(",")]
        try:
            OmegaConf.update(typed, key, value, merge=False)
        except OmegaConfBaseException as error:
            raise UserError(f"{key}: {str(error).splitlines()[0]}") from None
    values: Any = OmegaConf.to_container(typed, resolve=False)
    config = _build(Config, defaults | flatten(values) | mappings)
    check(config)
    return config


@functools.cache
def _without_mappings(cls: Any, prefix: str = "") -> Any:
    """The settings that have a fixed type, as a class that OmegaConf can fill."""
    fields: list[Any] = []
    for field in dataclasses.fields(cls):
        if dataclasses.is_dataclass(field.type):
            section = _without_mappings(cast(Any, field.type), f"{prefix}{field.name}.")
            fields.append((field.name, section, dataclasses.field(default_factory=section)))
        elif prefix + field.name not in MAPPING_KEYS:
            fields.append((field.name, field.type, dataclasses.field(default=field.default)))
    return dataclasses.make_dataclass(cls.__name__, fields)


def _mapping_setting(key: str, value: Any) -> Any:
    value = frozen(_by_size(value) if key == "from_pairs" else {} if value is None else value, key)
    if key != "rl.reward" or not isinstance(value, Mapping):
        return value
    weights = FrozenDict({name: float(weight) if type(weight) is int else weight for name, weight in value.items()})
    return next(iter(weights)) if list(weights.values()) == [1] else weights


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return {key: _as_data(key, value) for key, value in flatten(overrides).items()}
    settings = {}
    for item in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = map(str.strip, item.partition("="))
        if not (equals and key):
            raise UserError(f"{item!r} is not a setting; write key=value, such as ml.steps=1000")
        # The key's type reads a plain value. To YAML, `010` is 8, `no` is False and `#1` is a comment.
        is_yaml = value in ("", "null", "~") or value.startswith(("[", "'", '"'))
        if _arguments_of(key):
            is_yaml = not value.startswith("#")
        elif key in MAPPING_KEYS:
            is_yaml |= value.startswith("{")
        settings[key] = _parse_yaml(value, key) if is_yaml else value
    return settings


def _as_data(key: str, value: Any) -> Any:
    if key in (*BUILT_IN, "log.callback") and callable(value):
        return name_of(value)
    if key == "rl.reward" and isinstance(value, list | tuple):  # Refused later, for its lack of weights.
        return [_as_data(key, part) for part in value]
    if key == "rl.reward" and isinstance(value, Mapping):
        weights = {_as_data(key, part): weight for part, weight in value.items()}
        if len(weights) < len(value):
            raise UserError(f"{key} has the same function twice; give it once, with the sum of its weights")
        return weights
    return value.tolist() if hasattr(value, "tolist") else value  # A sweep made with NumPy gives NumPy's numbers.


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping as plain data."""
    with path.open("rb") as file:
        content = file.read(MAX_YAML_BYTES + 1)
    if len(content) > MAX_YAML_BYTES:
        raise UserError(f"{path} is larger than {MAX_YAML_BYTES:,} bytes, the limit for a settings file")
    settings = _parse_yaml(content, str(path)) or {}
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold `key: value` lines")
    return settings


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML lets a second `ml:` section silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse_yaml(content: str | bytes, origin: str) -> Any:
    try:
        _refuse_endless_yaml(content, origin)
        return yaml.load(content, _UniqueKeyLoader)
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


def _read_with_bases(name: str, folder: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    path = PRESETS / f"{name}.yaml" if name in preset_names() else folder / name
    if not path.is_file():
        raise UserError(f"{name} is neither a YAML file nor a preset. The presets are: {', '.join(preset_names())}")
    if path.resolve() in children:
        raise UserError(f"{path} is its own base")
    settings = flatten(read_yaml(path))
    base = settings.pop("base", None)
    inherited = {} if base is None else _read_with_bases(str(base), path.parent, (*children, path.resolve()))
    return _layered(inherited, settings)


def _unknown_key_message(key: str, known: list[str]) -> str:
    if key.startswith("rl.reward."):
        return f"unknown key {key}; give a sum of rewards whole, as in rl.reward={{rouge-rp: 1, rouge-2: 0.5}}"
    in_section = [name for name in known if name.startswith(f"{key}.")]
    if in_section:
        return f"{key} is a section, not a setting; set one of its keys, such as {in_section[0]}"
    similar = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, n=1)
    return f"unknown key {key}" + (f"; did you mean {' or '.join(similar)}?" if similar else "")


def _build(cls: Any, values: Mapping[str, Any], key: str = "") -> Any:
    if dataclasses.is_dataclass(cls) and isinstance(cls, type):
        fields = dataclasses.fields(cls)
        return cls(**{field.name: _build(field.type, values, f"{key}.{field.name}".lstrip(".")) for field in fields})
    return tuple(values[key]) if get_origin(cls) is tuple else values[key]
