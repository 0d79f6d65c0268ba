"""jaxsumm's side of the twin: hand it our weights and batches, and compare its step with ours."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from jaxsumm.config import Config, load_config
from jaxsumm.generators import build_generator, param_shapes
from jaxsumm.interfaces import PAD, Params
from jaxsumm.timing.harness import with_fixed_lengths
from jaxsumm.timing.measure import GIGAWORD_SENTENCES, generate_examples, output_lengths
from jaxsumm.training import devices
from jaxsumm.training.phases import PHASE_TYPES, Phase

TOLERANCE = 1e-3
_ADAM_B1 = 0.9


def write_job(phase: Phase, params: Params, steps: Sequence[int], folder: Path) -> dict[str, Any]:
    """Save the weights and the batches of `steps`. Gives the arguments of the twin's `prepare` and `check`."""
    arrays = {}
    for index, step in enumerate(steps):
        batch = phase.load(step)[2].batch
        order = _longest_first(batch.source)
        for name in ("source", "target"):
            ids = getattr(batch, name)
            ids = ids.reshape(-1, ids.shape[-1])[order]
            arrays[f"{name}{index}"] = ids[:, (ids != PAD).any(0)].astype(np.int64, order="C")
        rows = batch.source.shape[-2]
        arrays[f"ends{index}"] = output_lengths(rows, 2)[order % rows].astype(np.int64)
    np.savez(folder / "batches.npz", **arrays)
    np.savez(folder / "weights.npz", **flatten_dict(params, sep="/"))
    settings = phase.config.phase(phase.name)
    return {
        "work": phase.name,
        "folder": str(folder),
        "device": "cuda" if jax.default_backend() == "gpu" else "cpu",
        "learning_rate": settings.learning_rate,
        "clip_norm": settings.clip_norm,
        "alpha": phase.schedule(steps[0]).get("alpha", 0.0),
    }


def differences(work: str, config: Config, folder: Path, check: Callable[..., dict[str, float]]) -> dict[str, float]:
    """How far one step of the twin's `check` lies from ours, with the same weights, batch and samples.

    All are relative. For the gradients it is the worst weight's largest difference, over that weight's largest entry.
    """
    # Alpha starts at its cap, or the policy's term would be too small to see.
    config = load_config(config, {"precision": "float32", "rl.alpha_ramp_examples": 0})
    examples = generate_examples(config, GIGAWORD_SENTENCES, config.batch_size)
    generator = with_fixed_lengths(build_generator(config, examples.vocabulary), output_lengths)
    phase = PHASE_TYPES[work](config, examples, generator)
    state = devices.replicate(phase.initial_state({"generator": _random_weights(phase)}))
    job = write_job(phase, state.weights["generator"], [1], folder)
    with jax.default_matmul_precision("highest"):
        if work == "rl":
            shards = phase.load(1)[2]
            tokens = phase.sample(state.weights, 1, shards, "rl", greedy=True)[0]
            outputs = tokens.reshape(-1, *tokens.shape[-2:])[_longest_first(shards.batch.source)]
            np.save(folder / "outputs.npy", outputs.astype(np.int64))
        state, ours = jax.device_get(phase.update(state, 1, phase.prepare_step(state, 1)))
    theirs = check(**job)
    # After one step, Adam's first moment is a fixed share of the clipped gradient.
    moments = flatten_dict(state.moments["generator"].mu, sep="/")
    with np.load(folder / "gradients.npz") as gradients:
        found = {"gradients": np.max([_gap(gradients[name], moments[name] / (1 - _ADAM_B1)) for name in moments])}
    found |= {name: _gap(theirs.pop(name), ours[name]) for name in ("loss", "gradient_norm")}
    return {name: float(value) for name, value in found.items()} | theirs


def agrees(found: dict[str, float]) -> bool:
    return all(found[name] < TOLERANCE for name in ("loss", "gradient_norm", "gradients"))


def _random_weights(phase: Phase) -> Params:
    """Unlike fresh weights, these have no zeros that would hide a missing term."""
    random = np.random.default_rng(0)
    shapes = param_shapes(phase.generator)
    scale = phase.config.model.decoder_size**-0.5
    return jax.tree.map(lambda leaf: random.normal(0, scale, leaf.shape).astype(np.float32), shapes)


def _longest_first(source: np.ndarray) -> np.ndarray:
    """The real rows of all shards, in the order that a packed sequence needs."""
    lengths = (source != PAD).sum(-1).ravel()
    return np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]


def _gap(theirs: Any, ours: Any) -> float:
    return np.abs(theirs - ours).max() / np.abs(ours).max()
