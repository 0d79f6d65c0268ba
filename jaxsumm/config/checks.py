"""Refuse settings that contradict each other, and warn about those that have no effect."""

import math
import operator
from collections.abc import Collection, Mapping
from typing import Any

from jaxsumm.config.callables import NAME
from jaxsumm.config.schema import ADVERSARIAL_REWARD, BUILT_IN, PHASES, Config
from jaxsumm.errors import UserError
from jaxsumm.terminal import say

_POINTER_KEYS = (
    *(f"model.{key}" for key in vars(Config().model) if key not in ("pretrained", "frozen_tables", "lora_rank")),
    *(f"loss.{name}_weight" for name in ("coverage", "keyword", "denoising")),
    "ml.word_dropout",
    "data.word_vectors",
)
_ORDERED_LENGTHS = (
    ("min_length", "max_length"),
    ("min_words", "max_words"),
    ("min_words", "max_length"),
    ("max_words", "max_length"),
    ("min_length", "max_words"),
    ("min_length", "max_chars"),
    ("min_words", "max_chars"),
)


def check(config: Config) -> None:
    _check_kind_of_generator(config)
    rl = config.rl
    _check_reward_weights(rl.reward_weights)
    for key in BUILT_IN:
        _check_named_code(config, key)
    for lower, upper in _ORDERED_LENGTHS:
        low, high = getattr(config.decode, lower), getattr(config.decode, upper)
        if None not in (low, high) and low > high:
            raise UserError(f"decode.{lower} ({low}) is above decode.{upper} ({high})")
    if config.micro_batches > config.batch_size:
        raise UserError(f"micro_batches ({config.micro_batches}) is above batch_size ({config.batch_size})")
    if rl.baseline == "leave-one-out" and rl.sample_count < 2:
        raise UserError("rl.baseline=leave-one-out compares samples with each other: rl.samples must be 2 or more")
    if rl.fluency_weight and rl.baseline != "leave-one-out":
        raise UserError("rl.fluency_weight scores only the samples, so it needs rl.baseline=leave-one-out")
    if config.adversarial and not config.runs("discriminator"):
        raise UserError(
            f"rl.reward={ADVERSARIAL_REWARD} needs a pretrained discriminator: discriminator.steps must be above 0"
        )


def _check_kind_of_generator(config: Config) -> None:
    if config.model.pretrained is None:
        if config.model.frozen_tables:
            raise UserError("model.frozen_tables keeps the word tables of a pretrained T5: it needs model.pretrained")
        if config.model.lora_rank:
            raise UserError("model.lora_rank trains adapters on a frozen pretrained T5: it needs model.pretrained")
    elif changed := [key for key in _POINTER_KEYS if (get := operator.attrgetter(key))(config) != get(Config())]:
        raise UserError(
            f"only the pointer-generator has {', '.join(changed)}, and model.pretrained chooses a T5. "
            "Leave that out or, if your preset sets it, start from t5/small instead"
        )


def _check_reward_weights(weights: Mapping[str, Any]) -> None:
    if not isinstance(weights, Mapping) or not weights:
        raise UserError("rl.reward must be a name, or names with weights, such as {rouge-rp: 1, rouge-2: 0.5}")
    for name, weight in weights.items():
        if type(weight) not in (int, float) or not math.isfinite(weight):
            raise UserError(f"rl.reward: {name} needs a number for its weight, after a colon and a space")
    if not any(weights.values()):
        raise UserError("rl.reward: every weight is 0, so there is nothing to learn from")


def _check_named_code(config: Config, key: str) -> None:
    value, args = operator.attrgetter(key, f"{key}_args")(config)
    outside = [name for name in ([value] if isinstance(value, str) else value) if name not in BUILT_IN[key]]
    for name in outside:
        # An encoder's short name may be an entry point's, which only the machine that uses it can know.
        if not NAME.fullmatch(name) and (key != "model.encoder" or ":" in name):
            raise UserError(f"{key} must be one of {', '.join(BUILT_IN[key])}, or package.module:name, not {name!r}")
    if not isinstance(args, Mapping) or any(entry is None and ":" in name for name, entry in args.items()):
        raise UserError(f"{key}_args must be a mapping, such as {{size: 3}}, with a space after each colon")
    if args and not outside:
        raise UserError(f"{key}_args.{next(iter(args))} is for your own code; the built-in {key} takes no arguments")


def idle_keys(config: Config, keys: Collection[str]) -> dict[str, str]:
    """Those of `keys` that have no effect under the other settings, each with what it would need to have one."""
    decode = config.decode
    needs = {f"{phase}.": f"{phase}.epochs or {phase}.steps above 0" for phase in PHASES if not config.runs(phase)}
    needs |= {f"{name}.epochs_for_pairs": f"no {name}.steps" for name in config.phases if config.phase(name).steps}
    if not config.model.coverage:
        needs["loss.coverage_weight"] = "model.coverage"
    if not (config.model.keywords and config.runs("ml")):
        needs["loss.keyword_weight"] = "model.keywords, and an ml phase"
    if not (config.model.denoising and config.ml.word_dropout and config.runs("ml")):
        needs["loss.denoising_weight"] = "model.denoising, and an ml phase with ml.word_dropout above 0"
    if config.model.pretrained:
        needs |= dict.fromkeys(_POINTER_KEYS, "the pointer-generator, and not model.pretrained")
    if config.model.lora_rank:  # The word tables are always frozen, and Muon leaves such thin matrices to Adam.
        needs |= dict.fromkeys(("model.frozen_tables", "ml.optimizer", "rl.optimizer"), "model.lora_rank=0")
    if not config.adversarial:
        needs["rl.beta"] = "the reward rouge-rp-adv"
    if config.rl.baseline != "learned" and config.rl.objective in BUILT_IN["rl.objective"]:
        needs["rl.baseline_learning_rate"] = "rl.baseline=learned"
    if config.model.members == 1:
        needs["clip_each_member"] = "model.members above 1"
    if config.validation.metric == "reward" and "rl." in needs:
        needs["validation.metric"] = needs["rl."]
    if (decode.beam_size or 1) == 1:
        needs["decode.length_penalty"] = needs["decode.mbr_over_beam"] = "decode.beam_size above 1"
    if decode.beam_size == 1:
        needs["decode.judge_weight"] = "decode.beam_size above 1"
    if decode.beam_size or decode.samples < 2:
        needs["decode.temperature"] = "decode.samples above 1, and no decode.beam_size"
    return {
        key: need
        for start, need in reversed(needs.items())
        for key in keys
        if key.startswith(start) and not key.endswith((".steps", ".epochs"))
    }


def say_idle_keys(config: Config, keys: Collection[str], said: Collection[str] = ()) -> set[str]:
    """Warn about each of `keys` that has no effect, unless it is in `said`. Returns all that have no effect."""
    idle = idle_keys(config, keys)
    if config.corpus_pairs:
        idle.pop("rl.min_pairs", None)  # It may be the very reason that there is no phase.
    hides_words = config.ml.word_dropout and config.runs("ml")
    if config.model.denoising and not hides_words and {"model.denoising", "ml.word_dropout"} & set(keys):
        idle["model.denoising"] = "an ml phase with ml.word_dropout above 0"
    for key, need in sorted(idle.items()):
        if key not in said:
            say(f"{key} has no effect: it needs {need}.")
    return set(idle)
