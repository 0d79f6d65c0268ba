import json
import os
import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer
from scipy import stats

from jaxsumm import UserError, compare
from tests.support.command import attempt, jaxsumm

WORDS = ["bank", "cuts", "rates", "mill", "buys", "oil", "price", "rises", "talks", "fail"]


def headlines(random, count=40, words=WORDS):
    return [" ".join(random.choice(words, random.integers(2, 8))) for _ in range(count)]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = {
        "a.txt": "\ufeffbank cuts cuts rates\r\n\r\n\r\noil rises\r\nmill buys\r\n\r\n",
        "b.txt": "bank\n\ntalks fail\noil price\nmill mill",
        "one.txt": "bank cuts rates\n\ntalks fail\noil price rises\n\n",
        "two.txt": "rates fall\n\n\n\nmill buys bank\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode())
    return list(texts)


def test_it_is_scipys_paired_test_of_rouge_scores_values():
    random, scorer = np.random.default_rng(0), RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    a, b, references = headlines(random), headlines(random, words=[*WORDS, *"uvwxyz"]), headlines(random)
    found = compare(a, b, references)
    for name in scorer.rouge_types:
        first, second = ([100 * each[name].fmeasure for each in map(scorer.score, references, x)] for x in (a, b))
        test, means = stats.ttest_rel(first, second), (np.mean(first), np.mean(second))
        expected = (*means, means[0] - means[1], *test.confidence_interval(), test.pvalue, test.pvalue < 0.05)
        assert astuple(found[name]) == pytest.approx(expected)
    assert found["rouge1"].holds


def test_a_system_does_not_differ_from_itself_nor_by_rounding():
    def tenths(outputs, references, sources):
        return [0.3 if output.islower() else 0.1 + 0.2 for output in outputs]

    a = headlines(np.random.default_rng(0))
    found = compare(a, [line.upper() for line in a], a[::-1], metrics=[tenths])
    assert {astuple(each)[2:] for each in found.values()} == {(0, 0, 0, 1, False)}


def test_a_metric_gets_the_sources_and_one_example_is_refused():
    def shorter(outputs, references, sources):
        return [len(source) - len(output) for output, source in zip(outputs, sources, strict=True)]

    found = compare(["a", "bb"], ["aaa", "bbbb"], ["x", "y"], metrics=[shorter], sources=["aaaa", "bbbbbbb"])
    assert astuple(found["shorter"])[:3] == (4, 2, 2)
    with pytest.raises(UserError, match="two or more examples"):
        compare(["a"], ["b"], ["a"])


def test_the_command_gives_each_file_the_scores_that_score_does(files):
    options = [*files[2:], "--json", "--metric", "chrf", "--recall-bytes", 9]
    found = json.loads(jaxsumm("compare", *files[:2], *options))
    assert found.pop("examples") == 4
    for side in "ab":
        alone = json.loads(jaxsumm("score", f"{side}.txt", *options))
        assert {name: each[side] for name, each in found.items()} == pytest.approx(alone)
    row = jaxsumm("compare", *files).splitlines()[2].split()
    assert row[:4] == ["ROUGE-1", "61.43", "67.50", "−6.07"]


def test_the_file_that_is_out_of_line_is_named(files, tmp_path):
    for text, message in ("bank\n", "b.txt has 1 lines"), ("a\nb\nc\nd\ne\n", "no reference for this line of b.txt"):
        (tmp_path / "b.txt").write_text(text)
        result = attempt("compare", *files)
        assert (result.status, result.out) == (1, "")
        assert message in result.err


def test_the_command_does_not_import_jax(files, pytestconfig):
    command = [sys.executable, "-X", "importtime", "-m", "jaxsumm", "compare", *files]
    environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
    lines = subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "jaxsumm.experiments.statistics" in imported
    assert "jax" not in imported
