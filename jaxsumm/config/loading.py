"""Load a checked `Config`, and record where its settings came from.

Each of these sources overrides the ones before it: the defaults, a preset, the user's YAML files, and `key=value`
overrides. The corpus's size then chooses values (`from_pairs`, `rl.min_pairs`) for keys that the user left alone.
"""

import difflib
import functools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, get_origin

from pydantic import TypeAdapter, ValidationError

from jaxsumm.config.callables import name_of
from jaxsumm.config.checks import check
from jaxsumm.config.comparing import Settings, as_overrides, by_key, differences
from jaxsumm.config.schema import (
    ARGUMENT_KEYS,
    BUILT_IN,
    MAPPING_KEYS,
    PHASES,
    SELECTION_KEYS,
    TYPES,
    Config,
    DecodeConfig,
    FrozenDict,
    flatten,
    room_for,
    to_dict,
)
from jaxsumm.config.yaml_files import ExponentNumber, parse_value, read_yaml
from jaxsumm.errors import UserError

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

# Setting one of these keys runs the RL phase on a corpus of any size. Other `rl.*` keys do not.
_ASKING_FOR_RL = ("rl.steps", "rl.epochs", "rl.reward", "rl.objective")

_SIZED_KEYS = ("batch_size", "model.", "loss.", *(f"{phase}." for phase in PHASES))
_CHOSEN_BEFORE_READING = ("model.pretrained", "model.tags", "model.encoder", "model.encoder_args")

Overrides = Iterable[str] | Mapping[str, Any]
RULES_OF_SIZING = ("corpus_pairs", "from_pairs", "rl.min_pairs")


@dataclass(frozen=True)
class Command:
    """Where settings came from. A run records this, to separate its user's choices from a preset's values."""

    preset: str | None  # The preset that the command named, or that its YAML file is based on.
    keys: tuple[str, ...]  # The keys that the user set, in overrides or in their own YAML files.

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Command":
        return cls(fields["preset"] and str(fields["preset"]), tuple(map(str, fields["keys"])))

    def with_changes(self, changes: Mapping[str, Any]) -> "Command":
        """The keys that `changes` switch off count as chosen too."""
        return Command(self.preset, tuple(sorted({*self.keys, *_layered({}, changes)})))


def load_config(source: str | PathLike[str] | Config, overrides: Overrides = ()) -> Config:
    """Resolve a preset's name, a YAML file or a `Config`, and apply `key=value` strings or a mapping on top."""
    if isinstance(source, Config):
        settings, chosen = flatten(to_dict(source)), source.chosen_by_user()
    else:
        settings, command = _read_with_bases(str(source))
        chosen = set(command.keys)
    changes = parse_overrides(overrides)
    chosen |= changes.keys()

    config = from_dict(_layered(settings, changes))
    if config.runs("rl"):
        config = config.with_validation(implied_validation(chosen))
    for pairs in config.from_pairs:  # Refuse a wrong value now, and not only when a corpus reaches that size.
        _sized(config, int(pairs))
    if config.corpus_pairs:
        config = _sized(config, config.corpus_pairs)
    return config.marked_as_loaded(chosen)


def override(config: Config, overrides: Overrides, only: tuple[str, ...]) -> Config:
    """Apply overrides to a trained run's settings, where only keys that start with one of `only` can still matter."""
    changes = parse_overrides(overrides)
    changed = load_config(config, changes)
    for key in changes:
        if not key.startswith(only):
            allowed = ", ".join(f"{prefix}*" if prefix.endswith(".") else prefix for prefix in only)
            raise UserError(f"{key} was fixed when the run was trained; here you can set {allowed}")
    return changed


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return {key: _as_data(key, value) for key, value in flatten(overrides).items()}
    settings = {}
    for item in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = map(str.strip, item.partition("="))
        if not (equals and key):
            raise UserError(f"{item!r} is not a setting; write key=value, such as ml.steps=1000")
        settings[key] = parse_value(value, key)
    return settings


def preset_names() -> list[str]:
    paths = (path.relative_to(PRESETS) for path in PRESETS.rglob("*.yaml"))
    return sorted(path.with_suffix("").as_posix() for path in paths if path.parts[0] != "suites")


def command_of(
    source: str | PathLike[str] | Config, changes: Mapping[str, Any], like: Command | None = None
) -> Command:
    """Find the preset behind `source`, and the keys that the user set on top of it.

    A `Config` does not name its preset. We assume that of `like`, or else the one that it differs from least.
    """
    if not isinstance(source, Config):
        return _read_with_bases(str(source))[1].with_changes(changes)
    if like and like.preset in (None, *preset_names()):
        preset = like.preset
    else:
        defaults = by_key(Config())
        presets = {name: defaults | _read_with_bases(name)[0] if name else defaults for name in (None, *preset_names())}
        preset = nearest_preset(source, presets)
    # These change as a result of other keys, so a difference in them was not the user's choice.
    implied = ("from_pairs", *implied_validation(source.chosen_by_user()))
    changed = differences(source, load_config(preset) if preset else Config(), ignoring=implied)
    return Command(preset, tuple(changed)).with_changes(changes)


def nearest_preset(config: Config, presets: Mapping[str | None, Settings]) -> str | None:
    settings = by_key(config)
    return min(presets, key=lambda name: len(differences(settings, presets[name])))


def _read_with_bases(
    name: str, folder: Path = Path(), children: tuple[Path, ...] = ()
) -> tuple[dict[str, Any], Command]:
    """Read a preset or a YAML file on top of its chain of `base` files. The settings are not checked yet."""
    is_preset = name in preset_names()
    path = PRESETS / f"{name}.yaml" if is_preset else folder / name
    if not path.is_file():
        raise UserError(f"{name} is neither a YAML file nor a preset. The presets are: {', '.join(preset_names())}")
    if path.resolve() in children:
        raise UserError(f"{path} is its own base")
    settings, inherited, command = flatten(read_yaml(path)), dict[str, Any](), Command(None, ())
    if (base := settings.pop("base", None)) is not None:
        inherited, command = _read_with_bases(str(base), path.parent, (*children, path.resolve()))
    return _layered(inherited, settings), Command(name, ()) if is_preset else command.with_changes(settings)


def asks_for_rl(changes: Mapping[str, Any]) -> bool:
    return any(changes.get(key) is not None for key in _ASKING_FOR_RL)


def implied_validation(chosen: Collection[str]) -> dict[str, Any]:
    """The validation settings that follow from the keys that the user chose, unless they chose those too.

    If the user set a reward, it picks the RL phase's best checkpoint. If they set an objective, there is no score for
    it, so the weights from before the phase are ruled out as the best.
    """
    implied: dict[str, Any] = {}
    if not any(key in chosen for key in SELECTION_KEYS):
        if "rl.reward" in chosen:
            implied["validation.metric"] = "reward"
        if "rl.objective" in chosen:
            implied["validation.start_is_candidate"] = False
    return implied


def sized_for(config: Config, pairs: int | None) -> Config:
    """Apply `from_pairs` and `rl.min_pairs` for a corpus with this many training pairs."""
    if pairs is None or not (config.from_pairs or config.rl.min_pairs):
        return config
    return load_config(config, {"corpus_pairs": pairs})


def _sized(config: Config, pairs: int) -> Config:
    settings: dict[str, Any] = flatten(to_dict(config)) | {"from_pairs": {}}
    for least in sorted(map(int, config.from_pairs)):
        if least <= pairs:
            settings = _layered(settings, config.from_pairs[str(least)])
    if pairs < config.rl.min_pairs and config.runs("ml"):
        settings["rl.steps"] = 0
    return from_dict(settings | {"rl.min_pairs": 0})


def skipped_on_a_small_corpus(config: Config) -> set[str]:
    """The phases that a corpus below `rl.min_pairs` would skip. There are none once the settings are sized."""
    return {*config.phases} - {*load_config(config, {"corpus_pairs": 1}).phases} if config.rl.min_pairs else set()


def with_model_size_of(config: Config, trained: Config) -> Config:
    """Fix the model's size to that of a trained run, whose weights must fit whatever the corpus's size."""
    sizes = by_key(trained)
    keys = (key for each in config.from_pairs.values() for key in each if key.startswith("model."))
    return load_config(config, {key: sizes[key] for key in keys})


def describe_sizing(asked: Config, sized: Config) -> Iterator[str]:
    """Yield sentences that say which settings the corpus's size has changed."""
    changed = {key: now for key, (_, now) in differences(asked, sized, ignoring=RULES_OF_SIZING).items()}
    if asked.runs("rl") and not sized.runs("rl"):
        changed = {key: now for key, now in changed.items() if not key.startswith("rl.")}
        yield "The RL phase is skipped, since it only helps on a larger corpus. rl.min_pairs=0 and a new --out run it."
    if changed:
        yield f"Settings chosen for {sized.corpus_pairs:,} pairs: {as_overrides(changed)}"


def _layered(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Put the dotted keys of `changes` on top of `base`, and reset the keys that would override them."""
    settings = dict(base)
    for key, switched_off in _SWITCHED_OFF.items():
        if changes.get(key) is not None:
            settings |= switched_off
    if asks_for_rl(changes):
        settings["rl.min_pairs"] = 0
    if "from_pairs" in changes:
        changes = {**changes, "from_pairs": _by_size(changes["from_pairs"])}
    elif by_size := base.get("from_pairs"):
        own = _layered({}, changes)
        left = {pairs: {key: each[key] for key in each.keys() - own.keys()} for pairs, each in by_size.items()}
        settings["from_pairs"] = {pairs: each for pairs, each in left.items() if each}
    for key, built_in in BUILT_IN.items():
        if not (value := changes.get(key)):
            continue
        names = list(value) if isinstance(value, Mapping) else [value]
        is_built_in = all(name in built_in for name in names)
        if is_built_in:
            settings[f"{key}_args"] = {}
        if key == "rl.reward" and ("length-ratio" in names or not is_built_in):
            settings["rl.hold_length"] = False  # It would cancel a reward that aims at another length.
    words = max(_count(changes.get(f"decode.{key}")) for key in ("min_words", "max_words"))
    if room_for(words) > _count(base.get("decode.max_length", DecodeConfig.max_length)):
        settings["decode.max_length"] = room_for(words)
    return _with_arguments(settings, changes)


def _with_arguments(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A key such as `model.encoder_args.layers` becomes an entry of its mapping, after any change to the whole."""
    settings = dict(base)
    for key, value in sorted(changes.items(), key=lambda item: bool(_arguments_of(item[0]))):
        if whole := _arguments_of(key):
            settings[whole] = _with_entry(settings.get(whole), key.removeprefix(f"{whole}."), value)
        else:
            settings[key] = value
    return settings


def _with_entry(mapping: Any, path: str, value: Any) -> dict[str, Any]:
    """A copy of `mapping`, with `value` at a dotted path."""
    entries = dict(mapping) if isinstance(mapping, Mapping) else {}
    name, dot, rest = path.partition(".")
    return entries | {name: _with_entry(entries.get(name), rest, value) if dot else value}


def _by_size(given: Any) -> dict[str, dict[str, Any]]:
    """Normalise `from_pairs`: the numbers of pairs become strings, and the settings under them get dotted keys."""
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
    """Returns 0 for a value that is not a count. Validation refuses it later, and names its key."""
    return int(value) if str(value).isdecimal() else 0


def _arguments_of(key: str) -> str | None:
    """`model.encoder_args` for `model.encoder_args.layers`."""
    return next((whole for whole in ARGUMENT_KEYS if key.startswith(f"{whole}.")), None)


def from_dict(settings: Mapping[str, Any]) -> Config:
    """Build a checked `Config` from nested or dotted keys."""
    given, nested = flatten(settings), dict[str, Any]()
    for key, value in _with_arguments({}, given).items():
        if key not in TYPES:
            raise UserError(_unknown_key_message(key))
        nested = _with_entry(nested, key, _mapping_setting(key, value) if key in MAPPING_KEYS else _setting(key, value))
    try:
        config = _validator().validate_python(nested)
    except ValidationError as error:
        raise UserError(_wrong_value_message(error, given)) from None
    check(config)
    # Stored settings do not say who chose them, but any other metric than these was asked for.
    return config.marked_as_loaded([] if config.validation.metric in ("rougeL", "reward") else ["validation.metric"])


@functools.cache
def _validator() -> TypeAdapter[Config]:
    return TypeAdapter(Config)


def _wrong_value_message(error: ValidationError, given: Mapping[str, Any]) -> str:
    first = error.errors()[0]
    key = ".".join(part for part in first["loc"] if isinstance(part, str))
    expected = re.sub("^(Input should be|Value error,) |, (unable to|got a) .*", "", first["msg"])
    return f"{key} must be {expected}, not {'null' if given[key] is None else repr(given[key])}"


def _setting(key: str, value: Any) -> Any:
    """Prepare a value for pydantic. A scalar is passed as a string, since pydantic would accept `true` as 1."""
    if "${" in str(value):
        raise UserError(f"{key}: {value!r} is not a value; settings are never interpolated")
    if get_origin(TYPES[key]) is tuple and not isinstance(value, list | tuple):
        return [] if value is None else [part.strip() for part in str(value).split(",")]
    return str(value) if isinstance(value, str | int | float | PathLike) else value


def _mapping_setting(key: str, value: Any) -> Any:
    value = _frozen(_by_size(value) if key == "from_pairs" else {} if value is None else value, key)
    if key != "rl.reward" or not isinstance(value, Mapping):
        return value
    weights = FrozenDict({name: float(weight) if type(weight) is int else weight for name, weight in value.items()})
    return next(iter(weights)) if list(weights.values()) == [1] else weights


def _frozen(value: Any, key: str) -> Any:
    """Plain data in one form, whichever way it was written: keys are sorted, and lists are tuples."""
    if isinstance(value, Mapping):
        for name in value:
            if not isinstance(name, str):
                raise UserError(f"{key}: the key {name!r} must be text; put quotes around it")
        return FrozenDict({name: _frozen(value[name], f"{key}.{name}") for name in sorted(value)})
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(_frozen(part, key) for part in value)
    if isinstance(value, str):
        return float(value) if isinstance(value, ExponentNumber) else value
    if value is None or (isinstance(value, int | float) and not math.isnan(value)):
        return value
    raise UserError(f"{key} must be a number, text, true, false, null, or a list or mapping of those, not {value!r}")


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


def _unknown_key_message(key: str) -> str:
    known = list(TYPES)
    if key.startswith("rl.reward."):
        return f"unknown key {key}; give a sum of rewards whole, as in rl.reward={{rouge-rp: 1, rouge-2: 0.5}}"
    in_section = [name for name in known if name.startswith(f"{key}.")]
    if in_section:
        return f"{key} is a section, not a setting; set one of its keys, such as {in_section[0]}"
    similar = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, n=1)
    return f"unknown key {key}" + (f"; did you mean {' or '.join(similar)}?" if similar else "")
