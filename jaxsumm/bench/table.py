"""Benchmark results as a Markdown table, which also reads well in a terminal."""

from collections.abc import Callable, Sequence
from typing import Any

_COLUMNS: dict[str, Callable[[dict[str, Any]], str]] = {
    "Devices": lambda result: result["device"],
    "Examples/s": lambda result: f"{result['examples_per_second']:,.{0 if result['examples_per_second'] > 99 else 1}f}",
    "Tokens/s": lambda result: f"{result['tokens_per_second']:,.0f}",
    "ms a batch (range)": lambda result: "{:,.1f} ({:,.1f}-{:,.1f})".format(
        result["batch_ms"], *result["batch_ms_range"]
    ),
    "Compile s": lambda result: f"{result['compile_seconds']:.0f}",
    "Peak GB": lambda result: f"{result['peak_memory_bytes'] / 1e9:.2f}",
    "Host wait": lambda result: f"{result['host_share']:.1%}",
    "Of matrix rate": lambda result: f"{result['share_of_matrix_rate']:.0%}",
    "Gigaword epoch": lambda result: _duration(result["gigaword_epoch_seconds"]),
}
_TARGET_COLUMNS: dict[str, Callable[[dict[str, Any]], str]] = {
    "Source x target": lambda result: "{} x {}".format(*result["widths"]),
    "Launches": lambda result: f"{result['launches']:,}",
    "Peak GB": lambda result: f"{result['peak_gb']:.2f}",
    "Compile s": _COLUMNS["Compile s"],
}


def results_table(report: dict[str, Any]) -> str:
    columns = _TARGET_COLUMNS if "target" in report else _COLUMNS
    rows = [["Work", "Batch", "Precision", *columns]]
    failures = []
    for result in report["results"]:
        case = [result["work"], f"{result['batch_size']:,}", result["precision"]]
        if "error" in result:
            rows.append([*case, f"{result['devices'] or ''} failed".strip(), *[""] * (len(columns) - 1)])
            failures.append(f"\n{' '.join(case)}: {result['error']}")
        else:
            rows.append([*case, *(column(result) for column in columns.values())])
    return "\n".join([markdown_table(rows), *failures])


def hardware_line(report: dict[str, Any]) -> str:
    measured = [result for result in report["results"] if "error" not in result]
    if "target" in report:
        seeds = f" with {report['seeds']} seeds side by side" if report["seeds"] > 1 else ""
        return f"Compiled for one {report['target'].upper()}{seeds}, and not run"
    if not measured:
        return report["host"]
    rates = {result["precision"]: f"{result['matrix_rate_flops'] / 1e9:,.0f} GFLOP/s" for result in measured}
    versions = [f"{name} {measured[0]['versions'][name]}" for name in ("jaxsumm", "jax", "flax", "python")]
    return "; ".join(
        [report["host"], *(f"{name} matrix rate {rate}" for name, rate in rates.items()), ", ".join(versions)]
    )


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def _duration(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
