"""Describe a preset, a settings file or a run."""

from dataclasses import asdict
from typing import Any

from jaxsumm.config import Config, load_config, to_dict
from jaxsumm.config.loading import Overrides
from jaxsumm.data.in_memory import as_recorded
from jaxsumm.errors import UserError
from jaxsumm.generators import build_generator, count_parameters, origin_of, param_shapes
from jaxsumm.model.encoders import ENCODERS
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Location, Run


def describe(config_or_run: Config | Location, overrides: Overrides = ()) -> dict[str, Any]:
    """Resolved settings and the generator's parameter count; for a run, also its data, versions and progress."""
    found = config_or_run_at(config_or_run, overrides)
    if isinstance(found, Config):
        return {"parameters": count_parameters(param_shapes(build_generator(found))), "config": to_dict(found)}
    return _describe_run(found)


def config_or_run_at(source: Config | Location, overrides: Overrides) -> Config | Run:
    if isinstance(source, Config) or not (run := Run(source)).exists:
        return load_config(source, overrides)
    if overrides:
        raise UserError(f"{run.path} is a run, whose settings are fixed; leave out the key=value arguments")
    return run


def _describe_run(run: Run) -> dict[str, Any]:
    return {
        "parameters": _parameter_count(run),
        "vocabulary": len(run.vocabulary),
        **_origin(run),
        "data": as_recorded(run.record.data),
        "progress": asdict(Checkpoints(run).progress())["phases"],
        "versions": run.record.versions,
        "config": to_dict(run.config.fitted_to(run.vocabulary.long_headline)),
    }


def _origin(run: Run) -> dict[str, Any]:
    origin = origin_of(run.config, run.vocabulary)
    return {"pretrained": {key: getattr(origin, key) for key in ("name", "revision", "checksum")}} if origin else {}


def _parameter_count(run: Run) -> int | None:
    """A custom encoder is not imported, so its run's parameters are counted in the latest checkpoint, if any."""
    if run.config.model.encoder in ENCODERS:
        return count_parameters(param_shapes(build_generator(run.config, run.vocabulary)))
    latest = Checkpoints(run).latest(["generator"])
    return count_parameters(latest.parts["generator"]) if latest else None
