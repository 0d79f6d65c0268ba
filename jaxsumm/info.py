"""What a preset, a settings file or a run amounts to."""

from dataclasses import asdict
from typing import Any

from jaxsumm.config import Config, load_config, to_dict
from jaxsumm.config.loading import Overrides
from jaxsumm.errors import UserError
from jaxsumm.model.generator import build_generator, count_parameters, sized_generator
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Location, Run
from jaxsumm.text.vocabulary import SPECIAL_COUNT

# Real tag sets come from the data. Without data, count as Le does.
_LE_TAG_COUNTS = {"pos": 40, "dep": 244}


def describe(config_or_run: Config | Location, overrides: Overrides = ()) -> dict[str, Any]:
    """Resolved settings and the generator's parameter count; for a run, also its data, versions and progress."""
    if isinstance(config_or_run, Config) or not (run := Run(config_or_run)).exists:
        config = load_config(config_or_run, overrides)
        generator = sized_generator(config, config.data.vocab_size + SPECIAL_COUNT, _LE_TAG_COUNTS)
        return {"parameters": count_parameters(generator.param_shapes()), "config": to_dict(config)}
    if overrides:
        raise UserError(f"{run.path} is a run, whose settings are fixed; leave out the key=value arguments")
    return {
        "parameters": count_parameters(build_generator(run.config, run.vocabulary).param_shapes()),
        "vocabulary": len(run.vocabulary),
        "data": run.record.data,
        "progress": asdict(Checkpoints(run).progress())["phases"],
        "versions": run.record.versions,
        "config": to_dict(run.config.fitted_to(run.vocabulary.long_headline)),
    }
