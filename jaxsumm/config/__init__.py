"""Settings: `schema` declares them, `loading` reads them, and `checks` refuses those that contradict each other."""

from jaxsumm.config.loading import from_dict, load_config, override
from jaxsumm.config.schema import (
    PHASES,
    Config,
    DataConfig,
    DecodeConfig,
    DiscriminatorConfig,
    ModelConfig,
    PhaseConfig,
    RLConfig,
    flatten,
    to_dict,
)
from jaxsumm.config.yaml_files import read_yaml

__all__ = [
    "PHASES",
    "Config",
    "DataConfig",
    "DecodeConfig",
    "DiscriminatorConfig",
    "ModelConfig",
    "PhaseConfig",
    "RLConfig",
    "flatten",
    "from_dict",
    "load_config",
    "override",
    "read_yaml",
    "to_dict",
]
