import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "bin" / "time-commands"


def test_a_job_is_timed_through_both_interfaces_at_both_sizes(real_corpora, tmp_path):
    arguments = "--data", real_corpora / "reuters-lead", "--only", "score", "--out", tmp_path / "times.json"
    result = subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    (found,) = json.loads((tmp_path / "times.json").read_text())["results"]
    assert (found["sizes"], len(found["command"]), len(found["python"])) == ([100, 10_000], 2, 2)
    small, large = (f"{each['wall']:.1f}" for each in found["command"])
    assert result.stdout.splitlines()[2].startswith(f"| `score` | 100 lines | {small} / {large} |")
