"""One study from one process on a disk, and from a job of two on a mock bucket, in the shapes of the toy run."""

import json
import re
import signal
from pathlib import Path
from unittest import mock

import pytest

import jaxsumm
from jaxsumm.experiments.ablation.dry_run import plan
from jaxsumm.experiments.ablation.folder import is_finished, publish_draft
from jaxsumm.experiments.report import score_tables
from jaxsumm.run.folder import Run
from jaxsumm.storage.filesystem import copy_folder, files_in, listing, locate, write_whole
from jaxsumm.storage.lock import draft_of
from tests.released.conftest import FROZEN, released  # noqa: F401
from tests.run.toy import assert_equal_up_to_rounding, ended, shared_toy, started_as_a_job
from tests.support import command
from tests.support.bucket import Bucket

OUT = "s3://mock/study"
VARIANTS = {"judged": {"rl.steps": 0}, "failing": {"data.word_vectors": "vectors.txt"}}


@pytest.mark.cluster
def test_two_hosts_on_a_bucket_give_the_table_of_one_on_a_disk_though_the_first_is_killed(
    tmp_path_factory, tmp_path, monkeypatch
):
    toy, suite, work = shared_toy(tmp_path_factory), tmp_path / "suite.yaml", tmp_path / "work"
    suite.write_text(json.dumps({"base": str(toy.config), "seeds": 1, "variants": VARIANTS}))
    (tmp_path / "vectors.txt").write_text("absent 1 2 3 4 5 6 7 8\n")  # It is met only in training.
    work.mkdir()
    Bucket(tmp_path / "bucket").mount(monkeypatch)
    copy_folder(toy.data, "s3://mock/corpus")
    job = "tests.support.bucket", tmp_path / "bucket", "ablate", suite, "--data", "s3://mock/corpus", "--out", OUT

    kill = "tests.run.signalled", "SIGKILL", "^stderr", "Discriminator phase", 1
    with started_as_a_job(*kill, *job, cwd=work) as (first, second):
        killed = ended(first)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        assert ended(second).returncode != 0
    assert next(iter(plan(suite, OUT).values())) == "reuse ml, resume discriminator, score on test"

    with started_as_a_job(*job, cwd=work) as processes:
        first, second = map(ended, processes)
    assert "to see whether its holder is alive" in first.stderr
    assert "Training on 2 x cpu in 2 processes" in first.stderr
    assert f"The report is {OUT}/report.html" in first.stderr
    assert not re.search("ROUGE|Training|report", second.stdout + second.stderr)
    for each in first, second:
        assert (each.returncode, "Error: 1 of the runs failed" in each.stderr) == (1, True), each.stderr

    with mock.patch("jax.clear_caches"):
        alone = score_tables.scores(jaxsumm.ablate(suite, toy.data, tmp_path / "alone").study)
    assert "0 of 1, 1 failed" in alone.as_text()
    assert alone.as_text() in first.stdout
    assert locate(f"{OUT}/tables/scores.csv").read_bytes() == alone.as_files()["tables/scores.csv"]
    assert_equal_up_to_rounding(*(f"{out}/runs/judged/seed-0" for out in (OUT, tmp_path / "alone")))
    assert not [path for path in files_in(OUT) if "lock" in path.name]
    assert not list(work.iterdir())


@pytest.fixture
def bucket(monkeypatch):
    return Bucket().mount(monkeypatch)


@pytest.mark.usefixtures("released", "bucket")
def test_an_old_study_that_is_copied_to_a_bucket_goes_on_and_is_reported_and_rated_from_there():
    copy_folder("ablation", OUT)
    locate(f"{OUT}/runs/likelihood").rmtree()
    assert list(plan("suite.yaml", OUT, split="valid").values()) == [
        "reuse ml, score on validation",
        "score on validation",
    ]
    write_whole(f"{OUT}/tables/scores.md", "my own")
    write_whole("s3://mock/theirs.txt", "Rain\n" * 10)
    options = "--data", "corpus", "--out", OUT, "--metric", "chrf", "--system", "theirs=s3://mock/theirs.txt"
    table = command.jaxsumm("ablate", "suite.yaml", *options)
    assert "theirs" in table
    assert "chrF" in locate(f"{OUT}/tables/scores.md").read_text()
    assert locate(f"{OUT}/tables/scores.kept-1.md").read_text() == "my own"
    command.jaxsumm("ratings", "export", OUT, "--out", "ratings", "--samples", "2")
    assert Path("ratings/sheets/rater-1.csv").exists()
    run = f"{OUT}/runs/self-critical/seed-0"
    assert command.jaxsumm("report", run) == f"{run}/report.html\n"
    assert "10 test examples" in locate(f"{run}/report.html").read_text()
    assert not list(Path().glob("s3*"))


def test_a_kill_while_a_phase_is_published_in_a_bucket_leaves_it_whole_or_in_its_draft(bucket):
    def contents(folder):
        paths = (path for path in files_in(folder) if path.name not in (".lock", "run.json", "vocabulary.json"))
        return {path.relative_to(folder): path.read_bytes() for path in paths}

    place = locate(f"{OUT}/phases/ml")
    copy_folder(next(FROZEN.glob("ablation/phases/ml-*")), draft_of(place))
    whole, finished = (contents(draft_of(place)), Run(draft_of(place)).config), []
    bucket.history.clear()
    publish_draft(place)
    assert listing(place.parent) == [place]
    for content in bucket.history:
        bucket.store = content
        finished.append(is_finished(place))
        kept = Run(place if finished[-1] else draft_of(place))
        assert (contents(kept.path), kept.config) == whole
        assert kept.vocabulary.words
    assert finished == sorted(finished)
    assert min(finished.count(False), finished.count(True)) > 5


@pytest.mark.parametrize(
    ("out", "message"),
    [("s3://mock/thesis", "holds something other than an ablation"), ("s3://mock/lr[01]", "wildcards")],
)
def test_a_wrong_place_in_a_bucket_is_refused(bucket, out, message):
    write_whole("s3://mock/thesis/chapter.tex", "")
    with pytest.raises(jaxsumm.UserError, match=message):
        jaxsumm.ablate("xu2019", "corpus", out)
    assert len(bucket.store) == 1
