"""Compile one case for a GPU that is not here, in a process of its own. Nothing runs, so there are no times."""

import json
import math
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from typing import Any, cast

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh

from jaxsumm import platforms
from jaxsumm.bench.launches import count_launches
from jaxsumm.bench.workload import generate_examples, lengths_for
from jaxsumm.bench.works import TRAINING_WORKS, config_for
from jaxsumm.config import Config, from_dict
from jaxsumm.data.ladder import Shape, ladder_for_samples
from jaxsumm.decoding.search import search
from jaxsumm.run.folder import software_versions
from jaxsumm.training import devices, memory, steps
from jaxsumm.training.phases import PHASE_TYPES, PolicyPhase
from jaxsumm.training.preflight import blank_shards, state_shapes
from jaxsumm.training.seeds import over_seeds, repeated

_KIB = 1024
# What XLA would ask of the card itself, under the names of its GpuDeviceInfoProto. This is the SXM model.
_CARDS = {
    "h100": {
        "cuda_compute_capability": "{ major: 9 minor: 0 }",
        "core_count": 132,
        "fpus_per_core": 128,
        "clock_rate_ghz": 1.98,
        "device_memory_size": 81_008 * _KIB**2,
        "memory_bandwidth": 3_352 * 10**9,
        "l2_cache_size": 50 * _KIB**2,
        "shared_memory_per_core": 228 * _KIB,
        "shared_memory_per_block_optin": 227 * _KIB,
        "shared_memory_per_block": 48 * _KIB,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": 2048,
        "registers_per_block_limit": 2**16,
        "registers_per_core_limit": 2**16,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
    }
}


def compile_case(
    work: str, settings: dict[str, Any], source_length: int | None, target: str, seeds: int = 1
) -> dict[str, Any]:
    """One batch, as wide as the mean pair."""
    config, started = config_for(work, from_dict(settings)), time.process_time()
    launches, needs = {}, []
    with platforms.tuned_as(platforms.ACCELERATOR):
        for name, compiled in compiled_programs(work, config, source_length, target, seeds):
            launches[name] = count_launches(compiled.as_text(), open_trips=config.decode.max_length + 1)
            needs.append(memory.needed_by(compiled))
    return {
        "launches": sum(launches.values()),
        "launches_by_program": launches,
        "peak_gb": max(needs) / 1e9,
        "widths": list(_widths(config, source_length)),
        "compile_seconds": time.process_time() - started,
        "versions": software_versions(),
    }


def compiled_programs(
    work: str, config: Config, source_length: int | None, target: str, seeds: int = 1
) -> Iterator[tuple[str, Any]]:
    examples = generate_examples(config, lengths_for(config, source_length), config.batch_size)
    phase = PHASE_TYPES[TRAINING_WORKS.get(work, "ml")](config, examples)
    rows, length = phase.batches.shard_rows, config.decode.max_length + 1
    source, width = _widths(config, source_length)
    shape, mesh = Shape(source, width, rows * width), _mesh(target)

    def compile_for(step: Any, *arguments: Any, donate: bool = False) -> Any:
        return devices.lower_alone(step, *arguments, mesh=mesh, donate=donate).compile()

    state, scalars = state_shapes(phase), phase.scalars(1)
    params, shards = state.weights["generator"], blank_shards(phase, state, shape)
    if work not in TRAINING_WORKS:
        best = config.decode.beam_size if config.decode.beam_size and config.decode.mbr_over_beam else 1
        batch = jax.tree.map(np.concatenate, shards.batch)
        decode = partial(search, phase.generator, config.decode, best)
        yield "search", compile_for(decode, params, batch, np.zeros(len(batch.source), np.uint32))
        return

    def compile_step(step: Any, weights: Any, scalars: Any, shards: Any, donate: bool = False) -> Any:
        if seeds > 1:
            step, (weights, shards) = over_seeds(step), repeated.eval_shape((weights, shards), seeds)
            scalars = scalars and scalars._replace(seed=np.arange(seeds, dtype=np.uint32))
        return compile_for(step, weights, scalars, shards, donate=donate)

    if work != "ml":
        samples, greedy = phase.objective.needs[:2] if isinstance(phase, PolicyPhase) else (1, False)
        sample = partial(steps.sample_step, phase.generator, phase.name, samples, greedy, length)
        yield "rollout", compile_step(sample, params, scalars, shards)
    if isinstance(phase, PolicyPhase):
        if config.adversarial:
            headlines: Any = np.zeros((*shards.rows.shape, samples + greedy, length), np.int32)
            pairs = steps.WordPairs(cast(Any, shards.batch.source), headlines)
            logits = partial(steps.discriminator_logits, phase.discriminator)
            yield "rewards", compile_step(logits, state.weights["discriminator"], None, pairs)
        shape = ladder_for_samples([shape], rows, samples, phase.objective.needs.reference, length)[0]
        shards = blank_shards(phase, state, shape)
    yield "update", compile_step(partial(phase.device_step, capacity=shape.tokens), state, scalars, shards, donate=True)


def _widths(config: Config, source_length: int | None) -> tuple[int, int]:
    lengths = lengths_for(config, source_length)
    return min(math.ceil(lengths.source_mean), config.data.max_source_tokens), math.ceil(lengths.target_mean + 1)


def _mesh(target: str) -> Mesh:
    card = " ".join(f"{name}: {value}" for name, value in _CARDS[target].items())
    description = f'gpu_device_info {{ {card} }} platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }}'
    return devices.mesh_of(
        topologies.get_topology_desc("", "cuda", target_config=description, topology="1x1x1").devices
    )


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        result = compile_case(**json.load(sys.stdin))
    print(json.dumps(result))
