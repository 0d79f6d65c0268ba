"""What tests of whole runs share. Runs with the same settings share their compiled programs too."""

import json
from collections import Counter
from contextlib import contextmanager

import jax

CLOCK_FIELDS = ("wall_seconds", "examples_per_second")  # Only these differ in the log of a resumed run.
SETTINGS = {
    "batch_size": 16,
    "data.min_count": 4,  # Names stay out of the vocabulary, so the model learns to copy.
    "model": {"embedding_size": 24, "encoder_size": 24, "decoder_size": 32},
    "ml": {"steps": 200, "learning_rate": 0.015, "validate_every_examples": 1600},
    "rl.steps": 0,
    "decode.batch_size": 8,
}


def json_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def write_json_lines(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


def logged(run, phase, name):
    """One column of a run's log, by step."""
    rows = json_lines(run / "metrics.jsonl")
    return {row["step"]: row[name] for row in rows if row["phase"] == phase and name in row}


def without_clock(rows):
    return [{name: value for name, value in row.items() if name not in CLOCK_FIELDS} for row in rows]


def same_weights(first, second):
    return jax.tree.all(jax.tree.map(lambda a, b: (a == b).all(), *jax.device_get((first, second))))


@contextmanager
def counting_compilations():
    """Count programs by their function's name, whether or not the cache on disk has them."""
    counts = Counter()

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            counts[fun_name] += 1

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield counts
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
