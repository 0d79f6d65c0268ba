"""What changes from step to step. Schedules count examples, so a larger batch does not silently stretch them."""

import math

from jaxsumm.config import Config, PhaseConfig, RLConfig


def total_steps(config: Config, phase: str, steps_per_epoch: int) -> int:
    steps = config.phase(phase).steps
    return math.ceil(config.epochs(phase) * steps_per_epoch) if steps is None else steps


def steps_between_validations(config: Config, phase: str, steps_per_epoch: int) -> int:
    examples = config.phase(phase).validate_every_examples
    return steps_per_epoch if examples is None else math.ceil(examples / config.batch_size)


def learning_rate(config: PhaseConfig, step: int, total: int) -> float:
    """A linear rise over the `warmup` share of the phase; then constant, or half a cosine down to zero."""
    warmup_steps = config.warmup * total
    if step < warmup_steps:
        return config.learning_rate * step / warmup_steps
    if config.decay == "cosine":
        return config.learning_rate * (1 + math.cos(math.pi * (step - warmup_steps) / (total + 1 - warmup_steps))) / 2
    return config.learning_rate


def alpha(config: RLConfig, examples_seen: int) -> float:
    """Le: min(step / 100,000, cap) at batch 32, which is a ramp of 3,200,000 examples."""
    return min(examples_seen / config.alpha_ramp_examples, config.alpha) if config.alpha_ramp_examples else config.alpha
