"""`jaxsumm bench --target`: compile one case for a GPU that is not here, and count its kernel launches and memory.

The command runs this module as a child process for each case. Nothing runs on a device, so there are no times.
"""

import json
import math
import re
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import cache, partial
from typing import Any, cast

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh

from jaxsumm import platforms
from jaxsumm.config import Config, from_dict
from jaxsumm.data.bucketing import Shape, shapes_for_samples
from jaxsumm.decoding.search import search
from jaxsumm.run.folder import software_versions
from jaxsumm.timing.bench import PHASE_OF_WORK
from jaxsumm.timing.measure import config_for, generate_examples, lengths_for
from jaxsumm.training import devices, memory, steps
from jaxsumm.training.phases import PHASE_TYPES, PolicyPhase
from jaxsumm.training.preflight import blank_shards, state_shapes
from jaxsumm.training.seeds import over_seeds, repeated

# These HLO operations only name or regroup buffers.
_LAUNCH_NOTHING = frozenset(
    ["after-all", "bitcast", "constant", "get-tuple-element", "parameter", "partition-id", "tuple"]
)
_HEADING = re.compile(r"(?P<entry>ENTRY )?%?(?P<name>\S+) .*\{$")
_OPERATION = re.compile(r"\s+(?:ROOT )?\S+ = .*? (?P<name>[a-z][\w-]*)\(")
_CALLED = re.compile(r"\b(?:body|condition|to_apply|(?:true|false)_computation|branch_computations)=(\{.*?\}|[^,\s]+)")
_ITERATIONS = re.compile(r'"known_trip_count":\s*\{"n":\s*"(\d+)"')


_KIB = 1024
# The properties that XLA would read from the GPU, named as in its GpuDeviceInfoProto. This is the SXM model.
_GPUS = {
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
    """The figures for one batch whose lengths are those of the mean pair."""
    config, started = config_for(work, from_dict(settings)), time.process_time()
    launches, needs = {}, []
    with platforms.tuned_as(platforms.ACCELERATOR):
        for name, compiled in compiled_programs(work, config, source_length, target, seeds):
            launches[name] = count_launches(compiled.as_text(), while_iterations=config.decode.max_length + 1)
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
    phase = PHASE_TYPES[PHASE_OF_WORK.get(work, "ml")](config, examples)
    rows, length = phase.batches.shard_rows, config.decode.max_length + 1
    source, width = _widths(config, source_length)
    shape, mesh = Shape(source, width, rows * width), _mesh(target)

    def compile_for(step: Any, *arguments: Any, donate: bool = False) -> Any:
        return devices.lower_alone(step, *arguments, mesh=mesh, donate=donate).compile()

    state, scalars = state_shapes(phase), phase.scalars(1)
    params, shards = state.weights["generator"], blank_shards(phase, state, shape)
    if work not in PHASE_OF_WORK:
        best = config.decode.beam_size if config.decode.beam_size and config.decode.mbr_over_beam else 1
        batch = jax.tree.map(np.concatenate, shards.batch)
        decode = partial(search, phase.generator, config.decode, best)
        yield "search", compile_for(decode, phase.base | params, batch, np.zeros(len(batch.source), np.uint32))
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
        shape = shapes_for_samples([shape], rows, samples, phase.objective.needs.reference, length)[0]
        shards = blank_shards(phase, state, shape)
    yield (
        "update",
        compile_step(partial(phase.device_step, max_tokens=shape.tokens), state, scalars, shards, donate=True),
    )


def _widths(config: Config, source_length: int | None) -> tuple[int, int]:
    lengths = lengths_for(config, source_length)
    return min(math.ceil(lengths.source_mean), config.data.max_source_tokens), math.ceil(lengths.target_mean + 1)


def _mesh(target: str) -> Mesh:
    card = " ".join(f"{name}: {value}" for name, value in _GPUS[target].items())
    description = f'gpu_device_info {{ {card} }} platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }}'
    return devices.mesh_of(
        topologies.get_topology_desc("", "cuda", target_config=description, topology="1x1x1").devices
    )


def count_launches(hlo: str, while_iterations: int = 1) -> int:
    """The kernels and copies that a compiled GPU program launches, from its optimised HLO.

    A conditional counts as its most expensive branch, and a loop once per iteration. A loop whose length depends on
    the data counts `while_iterations` times.
    """
    computations: dict[str, list[str]] = {}
    for line in hlo.splitlines():
        if heading := _HEADING.match(line):
            lines = computations["ENTRY" if heading["entry"] else heading["name"]] = []
        elif computations:
            lines.append(line)

    @cache
    def of_computation(name: str) -> int:
        return sum(of_line(found["name"], line) for line in computations[name] if (found := _OPERATION.match(line)))

    def of_line(operation: str, line: str) -> int:
        if operation not in ("while", "conditional", "call"):
            return int(operation not in _LAUNCH_NOTHING)
        called = [of_computation(name) for names in _CALLED.findall(line) for name in re.findall(r"[\w.-]+", names)]
        if operation != "while":
            return max(called)
        return sum(called) * (int(known[1]) if (known := _ITERATIONS.search(line)) else while_iterations)

    return of_computation("ENTRY")


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        result = compile_case(**json.load(sys.stdin))
    print(json.dumps(result))
