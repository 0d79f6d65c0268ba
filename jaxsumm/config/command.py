"""What a command asked for itself, as against what it took from a preset or a default, which may since have changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from jaxsumm.config.comparing import Settings, by_key, differences
from jaxsumm.config.loading import implied_validation, load_config, own_keys, preset_names, written_settings
from jaxsumm.config.schema import Config


@dataclass(frozen=True)
class Command:
    preset: str | None  # The one that it named, or that its YAML is based on.
    keys: tuple[str, ...]  # Those that its overrides and its own YAML set.

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Command":
        return cls(fields["preset"] and str(fields["preset"]), tuple(map(str, fields["keys"])))


def command_of(
    source: str | PathLike[str] | Config, changes: Mapping[str, Any], like: Command | None = None
) -> Command:
    """A `Config` does not say where it came from. It is taken to share the preset of `like`, or else the nearest."""
    preset, keys = own_keys(source, changes)
    if isinstance(source, Config):
        if like and like.preset in (None, *preset_names()):
            preset = like.preset
        else:
            defaults = by_key(Config())
            preset = nearest(
                source, {None: defaults} | {name: defaults | written_settings(name) for name in preset_names()}
            )
        # Setting a key also takes it out of `from_pairs`.
        ignored = ("from_pairs", *implied_validation(source.chosen_by_user()))
        keys |= differences(source, load_config(preset) if preset else Config(), ignoring=ignored).keys()
    return Command(preset, tuple(sorted(keys)))


def nearest(settings: Settings, presets: Mapping[str | None, Settings]) -> str | None:
    flat = by_key(settings)
    return min(presets, key=lambda name: len(differences(flat, presets[name])))
