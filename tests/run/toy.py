"""A corpus and a model small enough to train in real processes, in one set of shapes."""

import json
import random
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax
import numpy as np

from jaxsumm import train
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.run.log import example_rows, read_metrics
from tests.support.loopback import environment_without_proxies, reserved_port
from tests.support.runs import without_clock

# No split or batch divides by 4, and 13 not by 2. Every phase ends off its schedule, and `ml` in its second epoch.
SETTINGS = """
batch_size: 6
length_buckets: 1
data: {tokenized: true, max_source_tokens: 8, max_target_tokens: 3, vocab_size: 12}
model: {embedding_size: 8, encoder_size: 8, decoder_size: 8}
ml: {steps: 14, learning_rate: 0.02, dropout: 0.1, validate_every_examples: 24}
discriminator: {steps: 10, embedding_size: 4, filters: 4, filter_widths: [2], validate_every_examples: 24}
rl: {steps: 10, reward: rouge-rp-adv, baseline: learned, alpha: 0.9, hold_length: true, validate_every_examples: 24}
decode: {min_length: 1, max_length: 3, batch_size: 8}
log: {every: 1}
"""
ML_ONLY = ("discriminator.steps=0", "rl.steps=0")
PATIENCE_SECONDS = 300  # Only a hang takes this long.
_REPOSITORY = Path(__file__).parents[2]


class Toy:
    def __init__(self, folder):
        self.folder, self.config, self.data = folder, folder / "toy.yaml", folder / "corpus"
        if not folder.exists():
            folder.mkdir()
            self.config.write_text(SETTINGS)
            write_corpus(self.data, seed=0)

    def train(self, out, *settings):
        return train(self.config, self.data, out, settings)

    def arguments(self, out, *settings):
        return ["train", self.config, "--data", self.data, "--out", out, *settings]

    def unbroken(self, *settings):
        """A run that nothing disturbed. It is shared: change only a `copy`."""
        out = self.folder / "-".join(("run", *settings))
        if not out.exists():
            self.train(out, *settings)
        return out

    def copy(self, out, *settings):
        return shutil.copytree(self.unbroken(*settings), out)


def shared_toy(tmp_path_factory):
    """One folder for the whole session, so that test files share their unbroken runs."""
    return Toy(tmp_path_factory.getbasetemp() / "toy-runs")


def write_corpus(folder, seed):
    rng, words = random.Random(seed), [first + second for first in "bcd" for second in "aeiou"]
    folder.mkdir()
    for split, size in {"train": 62, "valid": 13, "test": 5}.items():
        sources = [rng.choices(words, k=rng.randint(4, 7)) for _ in range(size)]
        (folder / f"{split}.src").write_text("".join(" ".join(source) + " .\n" for source in sources))
        (folder / f"{split}.tgt").write_text("".join(" ".join(line[: rng.randint(2, 3)]) + "\n" for line in sources))
    return folder


@contextmanager
def started(*arguments, environment=(), cwd=None):
    """Python with `arguments`, killed if the test ends first."""
    inherited = environment_without_proxies()
    inherited.pop("JAXSUMM_DISTRIBUTED", None)
    variables = inherited | {"PYTHONPATH": str(_REPOSITORY), "JAX_PLATFORMS": "cpu"} | dict(environment)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=variables, cwd=cwd, text=True, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def started_as_a_job(module, *arguments, cwd=None, devices=1):
    """Two processes that run `module`, and talk on the loopback interface alone."""
    arguments = ("-m", "tests.run.on_loopback", module, *arguments)
    with reserved_port() as port, ExitStack() as stack:
        job = {"JAXSUMM_COORDINATOR": f"127.0.0.1:{port}", "JAXSUMM_PROCESS_COUNT": "2"}
        job["JAX_NUM_CPU_DEVICES"] = str(devices)
        yield [
            stack.enter_context(started(*arguments, environment=job | {"JAXSUMM_PROCESS_INDEX": index}, cwd=cwd))
            for index in "01"
        ]


def ended(process, patience=PATIENCE_SECONDS):
    output, messages = process.communicate(timeout=patience)
    return subprocess.CompletedProcess(process.args, process.returncode, output, messages)


def wait_for_line(process, text):
    lines = []
    for line in process.stderr:
        lines.append(line)
        if text in line:
            return
    raise AssertionError(f"the process ended without saying {text!r}:\n{''.join(lines)}")


def checkpoint_names(out):
    return sorted(path.name for path in (Run(out).path / "checkpoints").iterdir())


def spoil(checkpoint, part="generator"):
    """Change some bits in every file that holds the part's arrays."""
    for path in Path(checkpoint, part).rglob("d/*"):
        path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))


def assert_identical(out, expected):
    """The same logs but for the clock, and the same last and best states, optimisers included."""
    ours, theirs = Run(out), Run(expected)
    assert json.dumps(without_clock(read_metrics(ours))) == json.dumps(without_clock(read_metrics(theirs)))
    assert list(example_rows(ours)) == list(example_rows(theirs))
    assert _progress(ours) == _progress(theirs)
    for choose in (Checkpoints.latest, Checkpoints.select):
        trees = [choose(Checkpoints(run)).parts for run in (ours, theirs)]
        assert jax.tree.all(jax.tree.map(lambda a, b: a.tobytes() == b.tobytes(), *trees))


def assert_equal_up_to_rounding(out, expected):
    ours, theirs = (without_clock(read_metrics(Run(run))) for run in (out, expected))
    assert [(row["phase"], *row) for row in ours] == [(row["phase"], *row) for row in theirs]
    for row, expected_row in zip(ours, theirs, strict=True):
        numbers = [list(each.values())[1:] for each in (row, expected_row)]
        np.testing.assert_allclose(*numbers, rtol=1e-3, atol=1e-5, err_msg=json.dumps(row))
    # Adam's first moment is a running mean of the gradients.
    states = [Checkpoints(Run(run)).latest().parts["optimizers"] for run in (out, expected)]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-2, atol=1e-5), *states)


def _progress(run):
    return {name: vars(phase) | {"training_seconds": 0} for name, phase in Checkpoints(run).progress().phases.items()}
