"""Run every combination of work, batch size, precision and device count. This process leaves the devices alone."""

import itertools
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jaxsumm.config import Config, load_config, to_dict
from jaxsumm.data.threads import usable_cores
from jaxsumm.errors import UserError
from jaxsumm.process import CUDA_PLUGINS
from jaxsumm.terminal import say

_TRAINING = ("ml", "rl", "adversarial", "discriminator")
WORKS = (*_TRAINING, "greedy", "beam", "consensus")
TARGETS = ("h100",)


def bench(
    config: Config,
    works: Sequence[str] = (),
    batch_sizes: Sequence[int] = (),
    precisions: Sequence[str] = (),
    device_counts: Sequence[int] = (),
    source_length: int | None = None,
    rounds: int = 5,
    trace: Path | None = None,
    target: str | None = None,
    seeds: int = 1,
) -> dict[str, Any]:
    """An empty list means every work, the settings' own batch size and precision, and all devices.

    With a `target`, each case is compiled for that GPU, and nothing is timed. It may be for `seeds` side by side.
    """
    works = checked_works(works, target, seeds, bool(device_counts or trace))
    if target is not None:
        require_cuda_plugin()
    config, variants = swept_settings(config, batch_sizes, precisions, source_length)
    counts: Sequence[int | None] = device_counts or [None]
    results = []
    for work, variant, count in itertools.product(works, variants, counts):
        case = {"work": work, "batch_size": variant.batch_size, "precision": variant.precision, "devices": count}
        name = "-".join(str(value) for value in case.values() if value)
        say(f"{'Compiling' if target else 'Timing'} {name}")
        arguments = {"work": work, "settings": to_dict(variant), "source_length": source_length}
        if target:
            results.append(case | _apart("target", arguments | {"target": target, "seeds": seeds}, _without_a_gpu()))
        else:
            timing = {"rounds": rounds, "trace": trace and str(trace / name)}
            results.append(case | _apart("measure", arguments | timing, _narrowed_to(count)))
    if target:
        return {"target": target, "seeds": seeds, "settings": to_dict(config), "results": results}
    _add_shares_of_matrix_rate([result for result in results if "error" not in result])
    return {"host": describe_host(), "rounds": rounds, "settings": to_dict(config), "results": results}


def checked_works(works: Sequence[str], target: str | None, seeds: int, has_timing_options: bool) -> Sequence[str]:
    if seeds > 1:
        works = works or _TRAINING
        if target is None or not set(works) <= set(_TRAINING):
            raise UserError("--seeds counts training side by side: give --target, and no decoding --work")
    if target is not None:
        _require_target(target, has_timing_options)
    if unknown := set(works) - set(WORKS):
        raise UserError(f"--work must be one of {', '.join(WORKS)}, not {', '.join(sorted(unknown))}")
    return works or WORKS


def swept_settings(
    config: Config, batch_sizes: Sequence[int], precisions: Sequence[str], source_length: int | None
) -> tuple[Config, list[Config]]:
    """What all cases share, and that at each batch size and precision."""
    if source_length:
        config = load_config(config, {"data.max_source_tokens": source_length})
    sizes = itertools.product(batch_sizes or [config.batch_size], precisions or [config.precision])
    return config, [load_config(config, {"batch_size": size, "precision": precision}) for size, precision in sizes]


def describe_host() -> str:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return f"{usable_cores()} cores of {model[1] if model else platform.machine()}"


def _add_shares_of_matrix_rate(results: list[dict[str, Any]]) -> None:
    """Against the best rate that any case saw on the same devices: a slow reading would flatter its own case."""
    for result in results:
        alike = [other for other in results if all(other[key] == result[key] for key in ("precision", "device"))]
        rate = result["matrix_rate_flops"] = max(other["matrix_rate_flops"] for other in alike)
        result["share_of_matrix_rate"] = result["examples_per_second"] * result["example_flops"] / rate


def _require_target(target: str, has_timing_options: bool) -> None:
    if target not in TARGETS:
        raise UserError(f"--target must be {' or '.join(TARGETS)}, not {target!r}")
    if has_timing_options:
        raise UserError("--target compiles for one device and runs nothing, so it takes neither --devices nor --trace")


def require_cuda_plugin() -> None:
    if not any(map(find_spec, CUDA_PLUGINS)):
        raise UserError(
            "--target needs JAX's CUDA plugin, though no GPU. In a clone of jaxsumm, run: pip install '.[cuda]'"
        )


def _without_a_gpu() -> dict[str, str]:
    """Only a real card can choose among Triton's products, so all are left to cuBLAS."""
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_enable_triton_gemm=false"
    return {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": flags.strip()}


def _narrowed_to(device_count: int | None) -> dict[str, str]:
    if not device_count:
        return {}
    given = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(device_count))))
    return {"JAX_NUM_CPU_DEVICES": str(device_count), "CUDA_VISIBLE_DEVICES": ",".join(given.split(",")[:device_count])}


def _apart(module: str, arguments: dict[str, Any], variables: dict[str, str]) -> dict[str, Any]:
    command, environment = [sys.executable, "-m", f"jaxsumm.bench.{module}"], os.environ | variables
    child = subprocess.run(command, input=json.dumps(arguments), env=environment, capture_output=True, text=True)
    if child.returncode == 0:
        return json.loads(child.stdout)
    if child.returncode == -9 or re.search("RESOURCE_EXHAUSTED|MemoryError|[Oo]ut of memory", child.stderr):
        return {"error": "does not fit in memory"}
    return {"error": (child.stderr.strip() or f"exit status {child.returncode}").splitlines()[-1]}
