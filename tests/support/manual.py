"""Follow a page of the manual: Bash runs each `sh` block, and hands its `jaxsumm` commands to this process."""

import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
import traceback
from contextlib import chdir
from pathlib import Path

from tests.support import command
from tests.support.loopback import environment_without_proxies, reserved_port
from tests.support.shrunk import shrunk

ROOT = Path(__file__).parents[2]
# Every other program that a page names is run, and must succeed.
NOT_RUN = {
    "pip": "installs; .ci/run installs the wheel, and test_extending.py the example",
    "bin/setup": "installs; .ci/run calls it",
    "bin/demo": "installs, and then is `jaxsumm demo`, which .ci/run calls",
    "bin/test": "is this suite",
    "source": "activates an install",
    "gcloud": "needs a TPU",
    "bin/bench-accelerator": "needs a GPU",
    "bin/time-commands": "is a benchmark that takes minutes, and needs a large corpus",
} | ({} if shutil.which("pdflatex") else {"pdflatex": "is not installed"})

JAXSUMM = r"""#!/usr/bin/env bash
trap '(($? == 0)) || echo "jaxsumm $*" >> "$CALLS/failed"' EXIT  # `wait` hides the status of a job.
if [[ $1 == launch && $2 != check ]]; then  # There is no cluster.
    "$ROOT/bin/launch-$2" --dry-run "${@:3}"
elif [[ $JAX_NUM_CPU_DEVICES$JAXSUMM_COORDINATOR ]]; then  # A process takes its devices once.
    JAXSUMM_COORDINATOR=${JAXSUMM_COORDINATOR:+127.0.0.1:$FREE_PORT} PYTHONPATH=$ROOT \
        "$PYTHON" -m tests.run.on_loopback tests.support.shrunk "$@"
else
    call=$(mktemp -d "$CALLS/XXXXXX")
    printf '%s\0' "$PWD" "$@" > "$call/words"
    cat > "$call/in"
    mkfifo "$call/status"
    echo "$call" >&"$REQUESTS"
    read -r status < "$call/status"
    cat "$call/out" && cat "$call/err" >&2
    exit "$status"
fi
"""


def blocks(page, language):
    return [code for kind, code in _fenced(page) if kind == language]


def follow(page):
    """Run the page's `sh` and `python` blocks in order, in the current folder. Gives what the former print."""
    names, printed = {"__name__": "__main__"}, []
    for language, code in _fenced(page):
        if language == "sh":
            printed.append(run_script(code))
        elif language == "python":
            with shrunk():
                exec(compile(code, f"a block of {page.name}", "exec", dont_inherit=True), names)
        _rate_blank_sheets()
    return "".join(printed)


def run_script(script):
    stand_ins = "".join(f"{name}() {{ :; }}\n" for name in NOT_RUN)
    with tempfile.TemporaryDirectory() as scratch, reserved_port() as port:
        calls = Path(scratch)
        (calls / "jaxsumm").write_text(JAXSUMM)
        (calls / "jaxsumm").chmod(0o755)
        reading, writing = os.pipe()
        with (calls / "out").open("wb") as out, (calls / "err").open("wb") as err:
            bash = subprocess.Popen(
                ["bash", "-e", "-o", "pipefail", "-c", stand_ins + script],
                env=_environment(calls, writing, port),
                pass_fds=[writing],
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err},
            )
        os.close(writing)
        with bash, os.fdopen(reading) as requests:
            for call in requests:
                _answer(Path(call.rstrip("\n")))
        failed = (calls / "failed").read_text() if (calls / "failed").exists() else script * bool(bash.returncode)
        assert not failed, f"{failed}\n{(calls / 'err').read_text()}"
        return (calls / "out").read_text("utf-8")


def _fenced(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def _environment(calls, requests, port):
    inherited = environment_without_proxies()
    inherited.pop("JAX_NUM_CPU_DEVICES", None)
    own = {"ROOT": ROOT, "PYTHON": sys.executable, "CALLS": calls, "REQUESTS": requests, "FREE_PORT": port}
    own |= {"PATH": f"{calls}{os.pathsep}{os.environ['PATH']}", "JAX_PLATFORMS": "cpu"}
    return inherited | {name: str(value) for name, value in own.items()}


def _answer(call):
    result = command.Result(1, "", "")
    try:
        folder, *words = (call / "words").read_text("utf-8").split("\0")[:-1]
        with chdir(folder):
            result = _attempt(words, (call / "in").read_bytes())
    except Exception:  # Bash must have its answer, as must the jobs that wait behind this one.
        result = command.Result(1, "", traceback.format_exc())
    finally:
        (call / "out").write_text(result.out, "utf-8")
        (call / "err").write_text(result.err, "utf-8")
        (call / "status").write_text(f"{result.status or 0}\n")


def _attempt(words, stdin):
    """Its settings must suit the real presets. With `--target`, that is all: it needs the extra `cuda`."""
    if words[0] == "launch":
        return command.attempt(*words)
    checked = command.attempt("launch", "check", "--elsewhere", "--", *words)
    if checked.status or "--target" in words:
        return checked
    with shrunk():
        return command.attempt(*words, stdin=stdin)


def _rate_blank_sheets():
    """What raters do between an export and its import."""
    for sheet in Path().glob("*/sheets/*.csv"):
        header, *rows = csv.reader(sheet.read_text("utf-8-sig").splitlines())
        with sheet.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *([*row[:3], len(row[1]) % 6, len(row[2]) % 6] for row in rows)])
