import tracemalloc

import numpy as np
import pytest

from jaxsumm.experiments.runs import shown_examples, thinned_log
from jaxsumm.run.folder import Run
from tests.support.runs import write_json_lines


def test_a_short_log_is_kept_as_it_is(tmp_path):
    rows = [
        {"phase": phase, "step": step, name: step / 7}
        for phase in ("ml", "discriminator", "rl")
        for step in range(1, 1001)
        for name in ("loss", "valid_rougeL")
    ]
    write_json_lines(tmp_path / "metrics.jsonl", rows)
    assert thinned_log(Run(tmp_path)) == rows


def test_a_long_log_becomes_the_means_of_its_stretches_in_little_memory(tmp_path):
    losses = np.random.default_rng(0).random(20_003)
    rows = [{"phase": "ml", "step": step, "loss": loss} for step, loss in enumerate(losses.tolist(), 1)]
    later = [{"phase": "ml", "step": len(rows), "valid_rougeL": 40}, {"phase": "rl", "step": 1, "loss": 2}]
    write_json_lines(tmp_path / "metrics.jsonl", rows + later)
    tracemalloc.start()
    *thinned, validation, first_of_rl = thinned_log(Run(tmp_path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "metrics.jsonl").stat().st_size
    assert [validation, first_of_rl] == later
    assert 500 <= len(thinned) <= 1000
    stretches = np.split(losses, [row["step"] for row in thinned[:-1]])
    assert [row["loss"] for row in thinned] == pytest.approx([stretch.mean() for stretch in stretches])


def test_each_phase_shows_its_first_and_last_examples_and_a_few_between(tmp_path):
    steps = [*(("ml", step) for step in range(10, 111, 10)), ("rl", 0), ("rl", 5)]
    write_json_lines(tmp_path / "examples.jsonl", [{"phase": phase, "step": step} for phase, step in steps])
    assert [row["step"] for row in shown_examples(Run(tmp_path))] == [10, 30, 50, 70, 90, 110, 0, 5]
