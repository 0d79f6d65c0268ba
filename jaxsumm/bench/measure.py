"""Time one case, in a process of its own, so that its peak memory is its own and its failure stops no other."""

import contextlib
import json
import resource
import statistics
import sys
from dataclasses import asdict
from typing import Any

import jax

from jaxsumm.bench.arithmetic import example_flops, matrix_rate
from jaxsumm.bench.workload import lengths_for
from jaxsumm.bench.works import (
    BATCHES_IN_THE_CORPUS,
    TRAINING_WORKS,
    Round,
    config_for,
    hypotheses_of,
    prepare_work,
)
from jaxsumm.config import from_dict
from jaxsumm.process import tune_process
from jaxsumm.run.folder import software_versions
from jaxsumm.training.stopwatch import compile_seconds

GIGAWORD_PAIRS = 3_803_957
_ROUND_SECONDS_AT_THE_MATRIX_RATE = 0.7


def measure(
    work: str, settings: dict[str, Any], source_length: int | None, rounds: int, trace: str | None
) -> dict[str, Any]:
    config = config_for(work, from_dict(settings))
    lengths, hypotheses = lengths_for(config, source_length), hypotheses_of(work, config)
    # The peak of a process only grows, so the large product for the matrix rate comes last. A guess sizes the rounds.
    guessed_rate = 3e11 if jax.default_backend() == "cpu" else 1e14
    batch_flops = config.batch_size * example_flops(config, work, lengths.source_mean, lengths.target_mean, hypotheses)
    batches = min(max(round(_ROUND_SECONDS_AT_THE_MATRIX_RATE * guessed_rate / batch_flops), 2), BATCHES_IN_THE_CORPUS)

    compile_seconds()
    one_round = prepare_work(work, config, lengths, batches)
    one_round()
    compiling = compile_seconds()
    timed = [one_round() for _ in range(rounds)]
    memory = _peak_memory()
    if trace:
        with jax.profiler.trace(trace):
            one_round()

    # Training spreads over all devices; decoding uses the first.
    device_count = jax.device_count() if work in TRAINING_WORKS else 1
    size, rate = timed[0], matrix_rate(config.precision, device_count)
    means = size.source_tokens / size.examples, size.target_tokens / size.examples
    flops = example_flops(config, work, *means, hypotheses)
    figures = summarize_rounds(timed)
    return figures | {
        "compile_seconds": compiling,
        "peak_memory_bytes": memory,
        "matrix_rate_flops": rate,
        "example_flops": flops,
        "lengths": asdict(lengths),
        "device": f"{device_count} x {jax.devices()[0].device_kind}",
        "versions": software_versions(),
    }


def summarize_rounds(rounds: list[Round]) -> dict[str, Any]:
    size, seconds = rounds[0], [timed.seconds for timed in rounds]
    median = statistics.median(seconds)
    waits = {
        cause: sum(timed.host_seconds.get(cause, 0.0) for timed in rounds) / sum(seconds)
        for cause in sorted({cause for timed in rounds for cause in timed.host_seconds})
    }
    return {
        "examples_per_second": size.examples / median,
        "tokens_per_second": (size.source_tokens + size.target_tokens) / median,
        "batch_ms": 1000 * median / size.batches,
        "batch_ms_range": [1000 * min(seconds) / size.batches, 1000 * max(seconds) / size.batches],
        "batches_per_round": size.batches,
        "host_share": sum(waits.values()),
        "host_shares": waits,
        "gigaword_epoch_seconds": GIGAWORD_PAIRS * median / size.examples,
    }


def _peak_memory() -> int:
    """An accelerator's own peak; on a CPU, the whole process's."""
    if on_device := jax.local_devices()[0].memory_stats():
        return on_device["peak_bytes_in_use"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    tune_process()
    with contextlib.redirect_stdout(sys.stderr):
        result = measure(**json.load(sys.stdin))
    print(json.dumps(result))
