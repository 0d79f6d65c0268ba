"""`jaxsumm bench`: run each case in a child process, and tabulate the results. This process never opens a device."""

import itertools
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jaxsumm.config import Config, load_config, to_dict
from jaxsumm.data.parallel import usable_cores
from jaxsumm.errors import UserError
from jaxsumm.process import CUDA_PLUGINS
from jaxsumm.terminal import duration, say

PHASE_OF_WORK = {"ml": "ml", "rl": "rl", "adversarial": "rl", "discriminator": "discriminator"}
WORKS = (*PHASE_OF_WORK, "greedy", "beam", "consensus")
TARGETS = ("h100",)

Figures = dict[str, Any]


@dataclass(frozen=True)
class Sweep:
    """Every combination of a work, a batch size, a precision and a device count."""

    config: Config
    works: Sequence[str] | None = None  # By default, all.
    batch_sizes: Sequence[int] | None = None  # By default, that of `config`.
    precisions: Sequence[str] | None = None  # By default, that of `config`.
    device_counts: Sequence[int] | None = None  # By default, all devices.
    source_length: int | None = None
    rounds: int = 5
    trace: Path | None = None
    target: str | None = None  # A GPU to compile each case for, instead of timing it.
    seeds: int = 1  # With a target, how many train in one program.

    def check(self, here: bool = True) -> None:
        works = set(self.works or ())
        if unknown := works - set(WORKS):
            raise UserError(f"--work must be one of {', '.join(WORKS)}, not {', '.join(sorted(unknown))}")
        if self.seeds > 1 and (self.target is None or works - set(PHASE_OF_WORK)):
            raise UserError("--seeds applies only to compiling a training step: give --target, and no decoding --work")
        self.cases()  # This checks each batch size and precision.
        if self.target is None:
            return
        if self.target not in TARGETS:
            raise UserError(f"--target must be {' or '.join(TARGETS)}, not {self.target!r}")
        if self.device_counts or self.trace:
            raise UserError("--target only compiles, for one device, so it takes neither --devices nor --trace")
        if here and not any(map(find_spec, CUDA_PLUGINS)):
            raise UserError(
                "--target needs JAX's CUDA plugin, though no GPU. In a clone of jaxsumm, run: pip install '.[cuda]'"
            )

    def cases(self) -> list[tuple[str, Config, int | None]]:
        works = self.works or (list(PHASE_OF_WORK) if self.seeds > 1 else WORKS)
        configs = [
            load_config(self.config, {"batch_size": size, "precision": precision})
            for size in self.batch_sizes or [self.config.batch_size]
            for precision in self.precisions or [self.config.precision]
        ]
        counts: Sequence[int | None] = self.device_counts or [None]
        return list(itertools.product(works, configs, counts))

    def run(self) -> Figures:
        results = [self._run_case(*case) for case in self.cases()]
        if self.target:
            return {"target": self.target, "seeds": self.seeds, "settings": to_dict(self.config), "results": results}
        _add_shares_of_matmul_rate([result for result in results if "error" not in result])
        return {"host": describe_host(), "rounds": self.rounds, "settings": to_dict(self.config), "results": results}

    def _run_case(self, work: str, config: Config, device_count: int | None) -> Figures:
        case = {"work": work, "batch_size": config.batch_size, "precision": config.precision, "devices": device_count}
        name = "-".join(str(value) for value in case.values() if value)
        arguments = {"work": work, "settings": to_dict(config), "source_length": self.source_length}
        say(f"{'Compiling' if self.target else 'Timing'} {_describe_case(case)}")
        if self.target:
            options: Figures = {"target": self.target, "seeds": self.seeds}
            return case | _run_child("gpu_target", arguments | options, _without_a_gpu())
        options = {"rounds": self.rounds, "trace": self.trace and str(self.trace / name)}
        return case | _run_child("measure", arguments | options, _limited_to(device_count))


def _run_child(module: str, arguments: dict[str, Any], variables: dict[str, str]) -> Figures:
    """In its own process, a case has its own peak memory, and its failure stops no other case."""
    command, environment = [sys.executable, "-m", f"jaxsumm.timing.{module}"], os.environ | variables
    child = subprocess.run(command, input=json.dumps(arguments), env=environment, capture_output=True, text=True)
    if child.returncode == 0:
        return json.loads(child.stdout)
    if child.returncode == -9 or re.search("RESOURCE_EXHAUSTED|MemoryError|[Oo]ut of memory", child.stderr):
        return {"error": "does not fit in memory"}
    return {"error": (child.stderr.strip() or f"exit status {child.returncode}").splitlines()[-1]}


def _without_a_gpu() -> dict[str, str]:
    """Choosing among Triton's matmul kernels needs a real GPU, so all matmuls are left to cuBLAS."""
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_enable_triton_gemm=false"
    return {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": flags.strip()}


def _limited_to(device_count: int | None) -> dict[str, str]:
    if not device_count:
        return {}
    given = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(device_count))))
    return {"JAX_NUM_CPU_DEVICES": str(device_count), "CUDA_VISIBLE_DEVICES": ",".join(given.split(",")[:device_count])}


def _add_shares_of_matmul_rate(results: list[Figures]) -> None:
    """Use the best rate that any case saw on the same devices, since a slow reading would flatter its own case."""
    for result in results:
        alike = [other for other in results if all(other[key] == result[key] for key in ("precision", "device"))]
        rate = result["matrix_rate_flops"] = max(other["matrix_rate_flops"] for other in alike)
        result["share_of_matrix_rate"] = result["examples_per_second"] * result["example_flops"] / rate


def describe_host() -> str:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return f"{usable_cores()} cores of {model[1] if model else platform.machine()}"


def _describe_case(case: Figures) -> str:
    devices = f", {case['devices']} device(s)" if case["devices"] else ""
    return f"{case['work']} (batch size {case['batch_size']:,}, {case['precision']}{devices})"


_COLUMNS: dict[str, Callable[[Figures], str]] = {
    "Devices": lambda row: row["device"],
    "Examples/s": lambda row: f"{row['examples_per_second']:,.{0 if row['examples_per_second'] > 99 else 1}f}",
    "Tokens/s": lambda row: f"{row['tokens_per_second']:,.0f}",
    "ms/batch (range)": lambda row: "{:,.1f} ({:,.1f}-{:,.1f})".format(row["batch_ms"], *row["batch_ms_range"]),
    "Compile s": lambda row: f"{row['compile_seconds']:.0f}",
    "Peak GB": lambda row: f"{row['peak_memory_bytes'] / 1e9:.2f}",
    "Host wait": lambda row: f"{row['host_share']:.1%}",
    "Of matmul peak": lambda row: f"{row['share_of_matrix_rate']:.0%}",
    "Gigaword epoch": lambda row: duration(row["gigaword_epoch_seconds"]),
}
_TARGET_COLUMNS: dict[str, Callable[[Figures], str]] = {
    "Source x target tokens": lambda row: "{} x {}".format(*row["widths"]),
    "Kernel launches": lambda row: f"{row['launches']:,}",
    "Peak GB": lambda row: f"{row['peak_gb']:.2f}",
    "Compile s": _COLUMNS["Compile s"],
}


def results_table(report: Figures) -> str:
    columns = _TARGET_COLUMNS if "target" in report else _COLUMNS
    rows = [["Work", "Batch", "Precision", *columns]]
    failures = []
    for result in report["results"]:
        case = [result["work"], f"{result['batch_size']:,}", result["precision"]]
        if "error" in result:
            rows.append([*case, "failed", *[""] * (len(columns) - 1)])
            failures.append(f"\n{_describe_case(result)}: {result['error']}")
        else:
            rows.append([*case, *(column(result) for column in columns.values())])
    return "\n".join([markdown_table(rows), *failures])


def hardware_line(report: Figures) -> str:
    if "target" in report:
        seeds = f" with {report['seeds']} seeds in one program" if report["seeds"] > 1 else ""
        return f"Compiled for one {report['target'].upper()}{seeds}, and not run"
    measured = [result for result in report["results"] if "error" not in result]
    if not measured:
        return report["host"]
    rates = {result["precision"]: result["matrix_rate_flops"] for result in measured}
    peaks = [f"{precision} matmul peak {rate / 1e9:,.0f} GFLOP/s" for precision, rate in rates.items()]
    versions = [f"{name} {measured[0]['versions'][name]}" for name in ("jaxsumm", "jax", "flax", "python")]
    return "; ".join([report["host"], *peaks, ", ".join(versions)])


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
