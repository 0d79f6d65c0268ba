"""A suite's YAML, resolved into one checked `Config` for each variant."""

import difflib
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from jaxsumm.config import PHASES, Config, flatten, load_config, read_yaml
from jaxsumm.config.callables import name_of
from jaxsumm.config.checks import idle_keys
from jaxsumm.config.loading import (
    PRESETS,
    Command,
    Overrides,
    asks_for_rl,
    command_of,
    describe_sizing,
    implied_validation,
    parse_overrides,
    preset_names,
    sized_for,
)
from jaxsumm.config.schema import ARGUMENT_KEYS, BUILT_IN, PHASE_LENGTH_KEYS, SELECTION_KEYS
from jaxsumm.errors import UserError
from jaxsumm.experiments.study import GridPoint
from jaxsumm.terminal import say

MAX_RUNS = 1000
_LONGEST_NAME = 200
_SUITES = PRESETS / "suites"
_KEYS = ("base", "settings", "variants", "grid", "seeds", "reference", "metrics", "systems", "first_words")
_MODELS = ("data.spacy_model", "model.pretrained")
_PHASE_LENGTHS = {f"{phase}.{key}": phase for phase in PHASES for key in PHASE_LENGTH_KEYS}

Settings = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """One run of a study: a variant with one seed."""

    variant: str
    config: Config
    inputs: Mapping[str, str | None] = field(compare=False)

    @property
    def word_vectors(self) -> str | None:
        return self.inputs.get("word_vectors")

    def __str__(self) -> str:
        return f"{self.variant}, seed {self.config.seed}"


@dataclass(frozen=True)
class Suite:
    name: str
    variants: dict[str, Config]
    seeds: list[int]
    reference: str
    systems: dict[str, str] = field(default_factory=dict)  # The files with other systems' headlines.
    first_words: int | None = None
    metrics: tuple[str, ...] = ()
    commands: dict[str, Command] = field(default_factory=dict)  # What each variant asks for itself.
    # For each variant, the versions of the user's code and the digest of the word vectors, once they are checked.
    inputs: dict[str, dict[str, str | None]] = field(default_factory=dict)
    grid: list[GridPoint] = field(default_factory=list)
    given_rl: tuple[str, ...] = ()  # These run RL on a small corpus only to be compared with another variant.

    @property
    def jobs(self) -> list[Job]:
        """The runs, ordered by seed, so that the table fills early and neighbouring runs share phases."""
        return [
            Job(name, replace(config, seed=seed), self.inputs.get(name, {}))
            for seed in self.seeds
            for name, config in self.variants.items()
        ]

    def sized_for(self, pairs: Mapping[str, int]) -> "Suite":
        """Choose the settings that depend on each variant's number of training pairs, and say each change once."""
        sized = {name: sized_for(config, pairs[name]) for name, config in self.variants.items()}
        names_by_change = defaultdict(list)
        for name, config in sized.items():
            for change in describe_sizing(self.variants[name], config):
                names_by_change[change].append(name)
        for change, names in names_by_change.items():
            say(f"{'Variants' if len(names) > 1 else 'Variant'} {', '.join(names)}: {change}")
        return replace(self, variants=sized)


class _Variant(NamedTuple):
    config: Config
    command: Command
    is_given_rl: bool


def suite_names() -> list[str]:
    return sorted(path.stem for path in _SUITES.glob("*.yaml"))


def load_suite(source: str | Path | Settings, overrides: Overrides = ()) -> Suite:
    """Settings apply in this order: a variant's base, the suite's `settings`, its own settings, `overrides`."""
    if isinstance(source, Mapping):
        fields, source, path = _as_written(source), "suite", Path("suite")
    elif (path := _SUITES / f"{source}.yaml" if source in suite_names() else Path(str(source))).is_file():
        fields = read_yaml(path)
    else:
        raise UserError(f"{source} is neither a YAML file nor a suite. The suites are: {', '.join(suite_names())}")
    changes = parse_overrides(overrides)
    if "seed" in changes:
        changes["seeds"] = [changes.pop("seed")]
    with blamed_on(str(source)):
        _refuse_unknown_keys(fields)
        seeds = _seeds(changes.pop("seeds", fields.get("seeds", 3)))
        variants, grid = _rows(fields, len(seeds), partial(_resolve, fields, changes, path.parent))
        reference = str(fields.get("reference", next(iter(variants))))
        reference = next((row for name, values, row in grid if _label(name, values) == reference), reference)
        if reference not in variants:
            raise UserError(f"reference: {reference} is not one of the variants, which are: {', '.join(variants)}")
        systems = {str(name): _beside(path.parent, str(file)) for name, file in _mapping(fields, "systems").items()}
        first_words = fields.get("first_words")
        if first_words is not None and not (type(first_words) is int and 1 <= first_words <= 1000):
            raise UserError(f"first_words must be a number of words from 1 to 1,000, not {first_words!r}")
        metrics = _metrics(fields.get("metrics"))
    configs = {name: variant.config for name, variant in variants.items()}
    commands = {name: variant.command for name, variant in variants.items()}
    given_rl = tuple(name for name, variant in variants.items() if variant.is_given_rl)
    return Suite(path.stem, configs, seeds, reference, systems, first_words, metrics, commands, {}, grid, given_rl)


def check_names(names: list[str]) -> None:
    for name in names:
        if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
            raise UserError(
                f"{name[:_LONGEST_NAME]!r} cannot name a row: use 1 to {_LONGEST_NAME} printable characters"
            )
        if names.count(name) > 1:
            raise UserError(f"two rows are named {name}")


@contextmanager
def blamed_on(source: str) -> Iterator[None]:
    """Start the message of any `UserError` in this block with `source`."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def _as_written(value: Any) -> Any:
    """Convert a suite that was given in Python to plain data, as in YAML. Each function becomes its name."""
    if isinstance(value, Mapping):
        return {_as_written(key): _as_written(part) for key, part in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_as_written, value))
    return name_of(value) if callable(value) else value


def _refuse_unknown_keys(fields: Settings) -> None:
    for key in map(str, fields):
        if key not in _KEYS:
            similar = difflib.get_close_matches(key.lower(), _KEYS, n=1)
            advice = f"did you mean {similar[0]}?" if similar else "settings for all variants go under `settings:`"
            raise UserError(f"unknown key {key}; {advice} (a suite has: {', '.join(_KEYS)})")


def _mapping(fields: Settings, key: str) -> dict[Any, Any]:
    value = {} if fields.get(key) is None else fields[key]
    if not isinstance(value, dict):
        raise UserError(f"{key} must hold `name: value` lines, not {value!r}")
    return value


def _metrics(given: Any) -> tuple[str, ...]:
    """A list with or without its brackets."""
    names = given.split(",") if isinstance(given, str) else [] if given is None else given
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise UserError(f"metrics must be a list of names, such as [chrf, lab:brevity], not {given!r}")
    return tuple(map(str.strip, names))


def _seeds(given: Any) -> list[int]:
    """A count, or a list with or without its brackets."""
    parts = [str(part).strip() for part in (given if isinstance(given, list) else str(given).split(","))]
    seeds = [int(part) for part in parts if re.fullmatch(r"\d{1,10}", part) and int(part) < 2**32]
    if not parts or len(set(seeds)) < len(parts) or given in (0, "0"):
        raise UserError(f"seeds must be a count, such as 3, or a list of different seeds, such as [0, 1], not {given}")
    if isinstance(given, list) or len(seeds) > 1:
        return seeds
    if seeds[0] > MAX_RUNS:
        raise UserError(f"seeds is a count, and {seeds[0]:,} is past the limit of {MAX_RUNS:,} runs for a suite")
    return list(range(seeds[0]))


def _rows(
    fields: Settings, seed_count: int, resolve: Callable[[dict[str, Settings]], dict[str, _Variant]]
) -> tuple[dict[str, _Variant], list[GridPoint]]:
    """Cross each named variant with those keys of the grid that have an effect on it.

    Also returns, for each cell of the full grid, the row that stands for it.
    """
    named, grid = _named_variants(fields), _grid(fields)
    if not named and not grid:
        raise UserError("a suite needs `variants` or a `grid`")
    # If the variants leave a key of the grid without effect, they are its controls, and it is run on the base too.
    base: dict[str, Settings] = {"": {}}
    for crossed in [named, named | base] if named else [base]:
        runs = len(crossed) * math.prod(map(len, grid.values())) * seed_count
        if runs > MAX_RUNS:
            raise UserError(f"that is {runs:,} runs, and the limit for a suite is {MAX_RUNS:,}")
        points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        check_names([_label(name, point) for name in crossed for point in points])
        full = {_label(name, point): (name, _unset_by(crossed[name], point)) for name in crossed for point in points}
        variants = resolve({label: crossed[name] | point for label, (name, point) in full.items()})
        # Whether `validation.metric` has an effect depends on its own value, so it always stays in the row.
        idle = {label: idle_keys(each.config, grid.keys() - {"validation.metric"}) for label, each in variants.items()}
        rows = {
            label: (name, {key: value for key, value in point.items() if key not in idle[label]})
            for label, (name, point) in full.items()
        }
        unused = [key for key in grid if not any(key in point for _, point in rows.values())]
        if not unused:
            row_of = {label: _label(*row) for label, row in rows.items()}
            own = {row_of[label]: crossed[name] | point for label, (name, point) in rows.items()}
            shown = [{key: _shown(value) for key, value in point.items()} for point in points if point]
            cells = [GridPoint(name, point, row_of[_label(name, point)]) for name in crossed for point in shown]
            return variants if own.keys() == variants.keys() else resolve(own), cells
    need = [*idle.values()][-1].get(unused[0], "code of your own to take it")
    raise UserError(f"grid: {unused[0]} has no effect on any row: it needs {need}")


def _grid(fields: Settings) -> dict[str, list[Any]]:
    grid: Settings = {}
    for key, values in flatten(_mapping(fields, "grid")).items():
        grid |= flatten(values, f"{key}.") if key in ARGUMENT_KEYS and isinstance(values, Mapping) else {key: values}
    for key, values in grid.items():
        if not (isinstance(values, list) and values):
            raise UserError(f"grid: {key} must have a list of values, such as [1, 3], not {values!r}")
    return grid


def _named_variants(fields: Settings) -> dict[str, Settings]:
    named = _mapping(fields, "variants")
    for name, settings in named.items():
        if isinstance(name, bool) or name is None:
            raise UserError(f"variants: YAML reads a name as {json.dumps(name)}; put quotes around it")
        if not isinstance(settings, Mapping | None):
            raise UserError(f"variant {name} must hold `key: value` settings or {{}}, not {settings!r}")
    check_names(list(map(str, named)))
    return {str(name): flatten(settings or {}) for name, settings in named.items()}


def _unset_by(own: Settings, point: Settings) -> Settings:
    """A variant keeps what it sets itself. A phase's `steps` and `epochs` count as one setting."""
    taken = {*own, *(f"{phase}.{key}" for phase in PHASES if _sets_length(own, phase) for key in ("steps", "epochs"))}
    return {key: value for key, value in _without_spare_arguments(point, own).items() if key not in taken}


def _without_spare_arguments(shared: Settings, own: Settings) -> Settings:
    """Drop the shared `*_args` settings for a variant that has its own, or whose part is built in and takes none."""
    spare = []
    for key, built_in in BUILT_IN.items():
        value = (shared | own).get(key)
        names = value if isinstance(value, Mapping) else [value]
        if f"{key}_args" in own or all(name in built_in for name in names):
            spare.append(f"{key}_args")
    return {key: value for key, value in shared.items() if not key.startswith(tuple(spare))}


def _sets_length(settings: Settings, phase: str) -> bool:
    return f"{phase}.steps" in settings or f"{phase}.epochs" in settings


def _label(name: str, point: Settings) -> str:
    return " ".join([name, *(f"{key}={_shown(value)}" for key, value in point.items())]).strip()


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")


def _resolve(fields: Settings, changes: Settings, folder: Path, own: dict[str, Settings]) -> dict[str, _Variant]:
    """Resolve each variant's own settings, with the suite's `settings` under them and `changes` on top."""
    common = _with_paths_from(folder, flatten(_mapping(fields, "settings")))
    bases, commands, gains_rl = {}, {}, {}
    keeps_rl = any(map(_takes_rl_for_granted, own.values()))
    own = {name: _with_paths_from(folder, settings) for name, settings in own.items()}
    for name, settings in own.items():
        with blamed_on(f"variant {name}"):
            if "seed" in settings | common:
                raise UserError("give seeds with the suite's `seeds`, not with `seed`")
            base = str(settings.pop("base", fields.get("base")) or "")
            if not base:
                raise UserError("it has no `base`: name a preset or a YAML file, for the suite or for the variant")
            source = base if base in preset_names() else folder / base
            bases[name] = load_config(source, {"seed": 0})
            commands[name] = command_of(source, common | settings | changes)
            for_all = common | changes
            asks = asks_for_rl(for_all) or "rl.min_pairs" in for_all or any(key.startswith("rl.") for key in settings)
            gains_rl[name] = keeps_rl and not asks and bases[name].rl.min_pairs > 0
    if keeps_rl:  # This is left out of `commands`, so that a variant that began without RL stays without.
        common = {"rl.min_pairs": 0} | common
    written = _layered(bases, common, own)
    variants = _layered(written, changes, {name: {} for name in own})
    first_with: dict[Config, str] = {}
    for name, config in variants.items():
        twin = first_with.setdefault(config, name)
        if written[twin] != written[name]:
            raise UserError(f"with {', '.join(changes)} set for all, the variants {twin} and {name} are identical")
    alike = _validated_alike(variants)
    return {name: _Variant(config, commands[name], gains_rl[name]) for name, config in alike.items()}


def _validated_alike(variants: dict[str, Config]) -> dict[str, Config]:
    """Give all variants the validation that any one's reward or objective implies, so they can share an `ml` phase."""
    implied: Settings = {}
    for config in variants.values():
        implied |= implied_validation(config.chosen_by_user()) if config.runs("rl") else {}
    alike = {}
    for name, config in variants.items():
        changes = {} if config.chosen_by_user().intersection(SELECTION_KEYS) else dict(implied)
        if "validation.metric" in changes and config.validation.metric != "reward":
            changes["validation.metric"] = "rougeL"  # The likelihood phase uses this instead of the reward.
        alike[name] = config.with_validation(changes)
    return alike


def _takes_rl_for_granted(settings: Settings) -> bool:
    """Whether a variant changes the RL phase or turns it off, which implies that the other variants have one."""
    return any(key.startswith("rl.") for key in settings) and not (
        settings.get("rl.steps") or settings.get("rl.epochs")
    )


def _with_paths_from(folder: Path, settings: Settings) -> Settings:
    """A model's name is a path only if there is such a folder beside the suite."""
    return settings | {
        key: _beside(folder, value)
        for key, value in settings.items()
        if isinstance(value, str) and (key == "data.word_vectors" or (key in _MODELS and (folder / value).is_dir()))
    }


def _beside(folder: Path, file: str) -> str:
    return file if "://" in file or file.startswith("~") else str(folder / file)


def _layered(configs: dict[str, Config], common: Settings, own: dict[str, Settings]) -> dict[str, Config]:
    """Apply the common settings, and then each variant's own.

    A common length such as `rl.steps=100` neither gives RL to a variant without it, nor overrides its own `rl.epochs`.
    """
    lengths = {key: value for key, value in common.items() if key in _PHASE_LENGTHS}
    others = {key: value for key, value in common.items() if key not in lengths}
    configs = {
        name: _changed(name, config, (_without_spare_arguments(others, own[name]) if own[name] else others) | own[name])
        for name, config in configs.items()
    }
    fitting: dict[str, Settings] = {name: {} for name in configs}
    for key, value in lengths.items():
        phase = _PHASE_LENGTHS[key]
        free = [name for name in configs if not _sets_length(own[name], phase)]
        with_phase = [name for name in free if configs[name].runs(phase)]
        # If none has the phase, all are meant to get it. A discriminator is of use only to the reward that brings it.
        for name in with_phase or (free if phase != "discriminator" else []):
            fitting[name][key] = value
    for name in configs:  # A variant's own `epochs_for_pairs` rescales the common `epochs`.
        fitting[name] |= {key: value for key, value in own[name].items() if key in _PHASE_LENGTHS}
    return {name: _changed(name, config, fitting[name]) for name, config in configs.items()}


def _changed(name: str, config: Config, changes: Settings) -> Config:
    with blamed_on(f"variant {name}"):
        return load_config(config, changes) if changes else config
