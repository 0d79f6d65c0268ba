"""Settings that follow the size of the corpus: `from_pairs` and `rl.min_pairs`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from jaxsumm.config.comparing import as_overrides, by_key, differences
from jaxsumm.config.loading import load_config
from jaxsumm.config.schema import Config
from jaxsumm.terminal import say

RULES_OF_SIZING = ("corpus_pairs", "from_pairs", "rl.min_pairs")


def sized_for(config: Config, pairs: int | None) -> Config:
    """The settings for so many training pairs."""
    if pairs is None or not (config.from_pairs or config.rl.min_pairs):
        return config
    return load_config(config, {"corpus_pairs": pairs})


def say_sizing_of_variants(asked: Mapping[str, Config], sized: Mapping[str, Config]) -> None:
    """A change that several share is said once."""
    names_by_change = defaultdict(list)
    for name, config in sized.items():
        for change in changes_by_sizing(asked[name], config):
            names_by_change[change].append(name)
    for change, names in names_by_change.items():
        subject = "Each of the variants" if len(names) > 1 else "The variant"
        say(f"{subject} {', '.join(names)} {change}")


def skipped_on_a_small_corpus(config: Config) -> set[str]:
    """The phases that need `rl.min_pairs`. Settings that are sized already have none."""
    return {*config.phases} - {*load_config(config, {"corpus_pairs": 1}).phases} if config.rl.min_pairs else set()


def with_model_size_of(config: Config, trained: Config) -> Config:
    """For a run that goes on from another's weights, which no corpus can resize."""
    sizes = by_key(trained)
    keys = (key for each in config.from_pairs.values() for key in each if key.startswith("model."))
    return load_config(config, {key: sizes[key] for key in keys})


def changes_by_sizing(asked: Config, sized: Config) -> Iterator[str]:
    """Each as the rest of a sentence about a run."""
    changed = {key: now for key, (_, now) in differences(asked, sized, ignoring=RULES_OF_SIZING).items()}
    if asked.runs("rl") and not sized.runs("rl"):
        changed = {key: now for key, now in changed.items() if not key.startswith("rl.")}
        yield "skips the rl phase, which needs a larger corpus to help; rl.min_pairs=0 and a new --out would run it."
    if changed:
        yield f"takes, for {sized.corpus_pairs:,} pairs: {as_overrides(changed)}"
