"""Settings that follow the size of the corpus: `from_pairs` and `rl.min_pairs`."""

from jaxsumm.config.comparing import as_overrides, by_key, differences
from jaxsumm.config.loading import load_config
from jaxsumm.config.schema import Config
from jaxsumm.terminal import say

RULES_OF_SIZING = ("corpus_pairs", "from_pairs", "rl.min_pairs")


def sized_for(config: Config, pairs: int | None, name: str | None = None) -> Config:
    """The settings for so many training pairs. With a `name` for them, it says what that changed."""
    if pairs is None or not (config.from_pairs or config.rl.min_pairs):
        return config
    sized = load_config(config, {"corpus_pairs": pairs})
    changed = differences(config, sized, ignoring=RULES_OF_SIZING)
    if name and config.runs("rl") and not sized.runs("rl"):
        changed = {key: values for key, values in changed.items() if not key.startswith("rl.")}
        say(f"{name} skips the rl phase, which needs a larger corpus to help; rl.min_pairs=0 would run it.")
    if name and changed:
        say(f"{name} takes, for {pairs:,} pairs: {as_overrides({key: now for key, (_, now) in changed.items()})}")
    return sized


def with_model_size_of(config: Config, trained: Config) -> Config:
    """For a run that goes on from another's weights, which no corpus can resize."""
    sizes = by_key(trained)
    keys = (key for each in config.from_pairs.values() for key in each if key.startswith("model."))
    return load_config(config, {key: sizes[key] for key in keys})
