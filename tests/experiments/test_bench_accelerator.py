"""`bin/bench-accelerator` saves as it goes, and a later call takes up what is left."""

import json
import runpy
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(Path(__file__).parents[2] / "bin" / "bench-accelerator"))


def test_a_call_that_runs_out_of_time_keeps_its_results_for_the_next(script, tmp_path, monkeypatch):
    tried, outcomes = [], iter([{}, None, None, {}])
    monkeypatch.setitem(script["run"].__globals__, "attempt", lambda case, _: tried.append(case.name) or next(outcomes))
    cases = [script["Case"](name, ()) for name in ("quick", "endless", "last")]
    assert script["run"](tmp_path, cases, 60) == script["UNFINISHED"]
    assert json.loads((tmp_path / "gpu.json").read_text())["others"] == {"quick": "passed"}
    assert script["run"](tmp_path, cases, 60) == 1
    assert tried == ["quick", "endless", "endless", "last"]
    assert "endless: did not end in 60 s\n\nlast: passed" in (tmp_path / "gpu.md").read_text()


def test_a_case_gives_its_row_its_failure_or_nothing_when_time_is_up(script):
    def attempt(code, seconds=60, **details):
        return script["attempt"](script["Case"]("case", ("-S", "-c", code), **details), seconds)

    row = "import json, os; print(json.dumps({'results': [{'given': os.environ['XLA_FLAGS'].split()[-1]}]}))"
    assert attempt(row, preset="tiny", flags="--mine") == {"given": "--mine"}
    assert attempt("raise SystemExit(5)", preset="tiny") == {"error": "exit status 5"}
    assert attempt("import time; time.sleep(600)", seconds=0.1) is None


def test_no_two_cases_share_a_file(script, tmp_path):
    names = [case.name for cases in script["parts"](tmp_path).values() for case in cases]
    assert len(set(names)) == len(names)
