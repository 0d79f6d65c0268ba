"""What the command line sets up before JAX starts."""

import os
import platform
import subprocess
import sys
from unittest import mock

import pytest

import jaxsumm
from jaxsumm import process
from jaxsumm.timing import bench
from jaxsumm.training import launch
from tests.run.toy import ended, started
from tests.support.command import attempt

ATOMICS = "--xla_backend_extra_options=-nvptx-allow-ftz-atomics"
CUT_PROGRAM = """
import jax, jaxsumm, os, pathlib, resource
jaxsumm.tune_process()
assert jax.config.jax_persistent_cache_enable_xla_caches == "none"  # XLA makes a failed write of its own an error.
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
def double(number):
    return 2 * number
def size_after_compiling():
    jax.clear_caches()
    assert jax.jit(double)(2) == 4
    (entry,) = pathlib.Path(os.environ["JAXSUMM_CACHE"]).glob("compiled/jit_double-*")
    return entry, entry.stat().st_size
entry, whole = size_after_compiling()
for cut in (0, whole // 2, 0):
    os.truncate(entry, cut)
    assert size_after_compiling()[1] > 0.9 * whole
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
assert jax.jit(double)(2.5) == 5
"""
SCRATCH = """
import psutil
from jaxsumm import process
def megabytes():
    return psutil.Process().memory_info().rss >> 20
process._keep_freed_memory()
before = megabytes()
scratch, lodger = b"x" * (200 << 20), b"y" * (1 << 20)
del scratch
kept = megabytes()
process.release_freed_memory()
print(kept - before, megabytes() - before)
"""
UNCLOSED_FILE = """
seen = open("seen.txt", "w")
def noted(outputs, references, sources):
    seen.writelines(outputs)
    return [0] * len(outputs)
"""


@pytest.fixture(autouse=True)
def environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.mark.parametrize(
    ("version", "has_cuda", "given", "expected"),
    [
        ("0.10.2", True, "", ATOMICS),
        ("0.11.0", True, "--xla_dump_to=x", f"--xla_dump_to=x {ATOMICS}"),
        ("0.10.2", True, "--xla_backend_extra_options=-mine --xla_dump_to=x", f"{ATOMICS},-mine --xla_dump_to=x"),
        ("0.10.2", True, f"{ATOMICS}=false", f"{ATOMICS}=false"),
        ("0.10.2", False, "", ""),
        ("0.11.1", True, "", ""),
    ],
)
def test_the_releases_with_a_slow_gpu_scatter_get_native_atomics(monkeypatch, version, has_cuda, given, expected):
    monkeypatch.setattr(process.metadata, "version", lambda _: version)
    monkeypatch.setattr(process, "find_spec", lambda _: has_cuda)
    os.environ["XLA_FLAGS"] = given
    launch.join()  # Every `train` begins so, whether or not its caller has tuned the process.
    assert os.environ["XLA_FLAGS"] == expected


def test_a_compiled_program_that_was_cut_short_or_cannot_be_written_is_passed_in_silence(tmp_path):
    del os.environ["JAX_COMPILATION_CACHE_DIR"]
    with started("-c", CUT_PROGRAM, environment={"JAXSUMM_CACHE": str(tmp_path), "XLA_FLAGS": ATOMICS}) as child:
        result = ended(child)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(("visible", "expected"), [(None, "0,1"), ("4,GPU-ab,6", "4,GPU-ab"), ("", "")])
def test_bench_narrows_the_gpus_that_it_was_given_and_joins_no_job(monkeypatch, visible, expected):
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ.update({"JAXSUMM_DISTRIBUTED": "1"} | ({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}))
    monkeypatch.setattr(launch, "join", lambda **_: pytest.fail("it joined"))
    child = mock.Mock(return_value=subprocess.CompletedProcess([], 1, "", "no devices here"))
    monkeypatch.setattr(bench, "describe_host", str)
    monkeypatch.setattr(subprocess, "run", child)
    attempt("bench", "tiny", "--work", "ml", "--devices", "2", "--json")
    assert child.call_args.kwargs["env"]["CUDA_VISIBLE_DEVICES"] == expected


def test_only_training_takes_a_gpus_memory_at_once_and_a_busy_device_is_named(monkeypatch):
    os.environ.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)
    attempt("train", "--help")
    assert "XLA_PYTHON_CLIENT_PREALLOCATE" not in os.environ
    busy = RuntimeError("Unable to initialize backend 'tpu': ABORTED: The TPU is already in use")
    monkeypatch.setattr(jaxsumm, "describe", mock.Mock(side_effect=busy))
    result = attempt("info", "tiny")
    assert (result.status, "set JAX_PLATFORMS=cpu" in result.err) == (1, True)
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left as they are")
def test_a_steps_scratch_is_kept_until_it_is_released():
    kept, left = map(int, subprocess.check_output([sys.executable, "-c", SCRATCH]).split())
    assert (kept > 190, left < 20) == (True, True)


def test_a_file_that_a_users_module_leaves_open_is_written_when_the_command_ends(tmp_path):
    (tmp_path / "mine.py").write_text(UNCLOSED_FILE)
    (tmp_path / "lines.txt").write_text("oil up")
    command = [sys.executable, "-m", "jaxsumm", "score", "lines.txt", "lines.txt", "--metric", "mine:noted"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "seen.txt").read_text() == "oil up"
