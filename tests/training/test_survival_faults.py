"""Each fault ends with a message, and with a run that can go on."""

import errno
import os
import shutil
import sys

import jax.numpy as jnp
import numpy as np
import pytest

from jaxsumm import Summarizer, UserError, load, train
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.run.log import read_metrics
from jaxsumm.training import phases
from tests.run.toy import ML_ONLY, assert_identical, checkpoint_names, shared_toy, spoil, write_corpus

REWARD = """
calls = 0
def brittle(batch):
    global calls
    calls += 1
    if calls == FAILING_CALL:
        raise ConnectionError("the judge is away")
    return [len(set(tokens)) for tokens in batch.output_tokens]
"""


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return shared_toy(tmp_path_factory)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_finished_run_says_so_without_building_a_phase(toy, tmp_path, monkeypatch, capsys):
    out = toy.copy(tmp_path / "run")
    before = files_of(out)
    monkeypatch.delattr(phases.Phase, "__init__")
    assert toy.train(out).step == load(out).step
    assert capsys.readouterr().err.endswith("is finished; there is nothing left to train\n")
    assert files_of(out) == before


@pytest.mark.parametrize(
    "setting",
    ["seed=1", "batch_size=7", "ml.steps=15", "rl.steps=9", "rl.steps=0", "rl.alpha=0.5", "data.vocab_size=11"],
)
def test_any_other_change_is_refused_by_key(toy, tmp_path, setting):
    out = toy.copy(tmp_path / "run")
    before = files_of(out)
    with pytest.raises(UserError, match=f"holds another run: .*{setting.partition('=')[0]}"):
        toy.train(out, setting)
    assert files_of(out) == before


def test_other_data_and_another_start_are_refused(toy, tmp_path):
    out = toy.copy(tmp_path / "run")
    with pytest.raises(UserError, match="--data differs"):
        train(toy.config, write_corpus(tmp_path / "other", seed=1), out)
    with pytest.raises(UserError, match="--init differs"):
        train(toy.config, toy.data, out, init=toy.unbroken())
    train(toy.config, write_corpus(tmp_path / "moved", seed=0), out)
    assert Run(out).record.data == str(tmp_path / "moved")


@pytest.mark.parametrize("record", ['{"status": "COMPLETED"}', '{"format": 4}'])
def test_a_run_of_another_tool_or_format_is_not_started_again(toy, tmp_path, record):
    (tmp_path / "run.json").write_text(record)
    before = files_of(tmp_path)
    with pytest.raises(UserError, match=r"run\.json"):
        toy.train(tmp_path)
    assert files_of(tmp_path) == before


def test_a_run_without_checkpoints_starts_again_only_if_that_loses_nothing(toy, tmp_path):
    out = toy.copy(tmp_path / "run", *ML_ONLY)
    shutil.rmtree(out / "checkpoints")
    log = out / "metrics.jsonl"
    rows = log.read_text().splitlines(keepends=True)
    killed_in_the_first_save = rows[:5]
    for kept, settings, message in [(rows, (), "checkpoints are gone"), (killed_in_the_first_save, ["seed=1"], "seed")]:
        log.write_text("".join(kept))
        before = files_of(out)
        with pytest.raises(UserError, match=message):
            toy.train(out, *ML_ONLY, *settings)
        assert files_of(out) == before
    log.write_text("")
    assert toy.train(out, *ML_ONLY, "ml.steps=1", "ml.patience=9").config.ml.patience == 9


def test_a_longer_last_phase_and_other_watching_end_like_a_run_that_had_them(toy, tmp_path):
    out = tmp_path / "run"
    toy.train(out, *ML_ONLY, "ml.steps=8", "checkpoint.every_steps=5")
    toy.train(out, *ML_ONLY, "checkpoint.every_seconds=1000")
    assert_identical(out, toy.unbroken(*ML_ONLY))
    toy.train(out, *ML_ONLY, "ml.steps=19", "log.every=3")
    assert [row["step"] for row in read_metrics(Run(out)) if "loss" in row][-5:] == [14, 15, 16, 18, 19]


def test_early_stopping_counts_across_a_resume(toy, tmp_path):
    out, stuck = tmp_path / "run", (*ML_ONLY, "ml.learning_rate=1e-20", "ml.patience=2")
    for steps in (8, 100, 200):
        toy.train(out, *stuck, f"ml.steps={steps}")
    assert [row["step"] for row in read_metrics(Run(out)) if "valid_rougeL" in row] == [4, 8, 12]


def test_a_damaged_latest_checkpoint_is_set_aside_and_trained_again(toy, tmp_path, capsys):
    out = toy.copy(tmp_path / "run", *ML_ONLY)
    spoil(out / "checkpoints" / "ml-00000014", "optimizers")
    toy.train(out, *ML_ONLY)
    assert "set aside as ml-00000014.damaged" in capsys.readouterr().err
    assert "ml-00000014.damaged" in checkpoint_names(out)
    assert_identical(out, toy.unbroken(*ML_ONLY))


def test_a_full_disk_leaves_the_last_checkpoint(toy, tmp_path, monkeypatch):
    out, fsync = tmp_path / "run", os.fsync

    def fail_in_the_second_save(descriptor):
        if any(out.glob("checkpoints/.ml-00000008.draft*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_in_the_second_save)
        with pytest.raises(UserError, match=r"ml-00000008: No space left on device\. Earlier files"):
            toy.train(out, *ML_ONLY, "checkpoint.every_steps=4")
    assert load(out).step == 4
    toy.train(out, *ML_ONLY)
    assert_identical(out, toy.unbroken(*ML_ONLY))


@pytest.mark.parametrize(("every", "what"), [(5, "the loss is not finite at ml step 7"), (1, "a weight .* step 6")])
def test_nothing_that_is_not_finite_is_saved_or_logged(toy, tmp_path, monkeypatch, every, what):
    out, scalars = tmp_path / "run", phases.Phase.scalars

    def poisoned(phase, step):
        return scalars(phase, step)._replace(learning_rate=np.float32("nan")) if step == 6 else scalars(phase, step)

    monkeypatch.setattr(phases.Phase, "scalars", poisoned)
    with pytest.raises(UserError, match=rf"{what}.*ml\.learning_rate"):
        toy.train(out, *ML_ONLY, f"checkpoint.every_steps={every}")
    assert Checkpoints(Run(out)).latest().progress.phases["ml"].step == 5
    assert "NaN" not in (out / "metrics.jsonl").read_text()


def test_a_reward_that_raises_loses_only_its_own_step(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    settings = ("ml.steps=0", "discriminator.steps=0", "rl.steps=4", "rl.reward=judge:brittle")

    def train_with_reward(out, failing_call, *more):
        (tmp_path / "judge.py").write_text(REWARD.replace("FAILING_CALL", str(failing_call)))
        try:
            toy.train(out, *settings, *more)
        finally:
            del sys.modules["judge"]

    with pytest.raises(UserError, match=r"the judge is away.*resumes after rl step 2"):
        train_with_reward("run", 4)  # The first step calls it twice, for the log.
    assert checkpoint_names("run") == ["rl-00000002"]
    with pytest.raises(UserError, match=r"only fixes a crash, add the setting accept_code=\w+$") as refusal:
        train_with_reward("run", None)
    train_with_reward("run", None, str(refusal.value).split()[-1])
    train_with_reward("unbroken", None)
    assert_identical("run", "unbroken")


@pytest.mark.parametrize(
    ("owner", "method", "keys"),
    [
        (phases.LikelihoodPhase, "prepare_step", "micro_batches.* batch_size"),
        (Summarizer, "search", r"Lower decode\.batch_size"),
    ],
)
def test_running_out_of_memory_names_the_key(toy, tmp_path, monkeypatch, owner, method, keys):
    monkeypatch.setattr(owner, method, lambda *_: jnp.zeros((2**24, 2**24)).block_until_ready())
    with pytest.raises(UserError, match=f"out of memory.*{keys}"):
        toy.train(tmp_path / "run", *ML_ONLY)


def test_the_keys_that_save_memory_may_change_on_resuming(toy, tmp_path):
    out = toy.copy(tmp_path / "run")
    config = toy.train(out, "micro_batches=2", "decode.batch_size=4").config
    assert Run(out).config == config
    assert (config.micro_batches, config.decode.batch_size) == (2, 4)
