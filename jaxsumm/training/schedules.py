"""What changes from step to step. Schedules count examples, so a larger batch does not silently stretch them."""

import math

from jaxsumm.config import Config, PhaseConfig, RLConfig


def total_steps(config: Config, phase: str, steps_per_epoch: int) -> int:
    """With `epochs_for_pairs`, eight times the pairs get half the epochs, and so four times the steps."""
    settings, epochs = config.phase(phase), config.epochs(phase)
    if settings.steps is not None:
        return settings.steps
    if settings.epochs_for_pairs:
        epochs *= math.cbrt(settings.epochs_for_pairs / (steps_per_epoch * config.batch_size))
    return math.ceil(epochs * steps_per_epoch)


def steps_between_validations(config: Config, phase: str, steps_per_epoch: int) -> int:
    examples = config.phase(phase).validate_every_examples
    return steps_per_epoch if examples is None else math.ceil(examples / config.batch_size)


def validates_start(config: Config, phase: str, has_init: bool) -> bool:
    """Whether the phase validates before its first step: it does if what it trains has been trained before."""
    return phase != "discriminator" and (has_init or phase != config.phases[0])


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
