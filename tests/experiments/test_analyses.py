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
from jaxsumm.experiments.analyses import TAG_CLASSES, by_length, error_to_gold, length_groups, measure, tag_shares
from jaxsumm.experiments.statistics import t_interval
from jaxsumm.scores import repetition_ratio, score
from tests.support.command import attempt, jaxsumm

LE_GOLD = (49, 12.5, 12.9, 1.6, 1.3, 1.5, 2.5, 10.6, 4)
LE_TABLE_2 = {
    10.521: (43.4, 13.8, 10.8, 1.4, 1.3, 1.6, 3.5, 8.9, 11.3),
    2.074: (50.4, 14.5, 12.1, 1.3, 1.3, 1.1, 3.9, 8.1, 2.1),
    1.596: (49.8, 14.5, 12, 1.7, 1.3, 1.1, 3.7, 8.9, 1.9),
    2.728: (51.4, 14.7, 12.6, 1.6, 1.1, 1, 3.7, 7.9, 1.8),
    1.711: (50, 14.1, 11.9, 1.3, 1.6, 1.2, 4.1, 9.1, 1.6),
    1.281: (49.9, 14.3, 12.4, 1.3, 1.5, 1.2, 3.6, 9, 2.2),
}
WORDS = ["bank", "cuts", "rates", "mill", "buys", "oil", "price", "rises", "talks", "fail"]


@pytest.mark.parametrize(("error", "shares"), LE_TABLE_2.items())
def test_the_error_to_gold_is_that_of_les_table_2(error, shares):
    row, gold = (dict(zip(TAG_CLASSES, values, strict=True)) for values in (shares, LE_GOLD))
    assert error_to_gold(row, gold) == pytest.approx(error, abs=5e-4)


def test_a_tag_of_no_class_counts_only_in_the_total():
    shares = tag_shares(["NN", "NNPS", "VBZ", "JJR", ",", "-LRB-", "SYM", "WDT", "PRP$", "RP"])
    assert shares == dict.fromkeys(TAG_CLASSES, 0) | {"NN": 20, "VB": 10, "JJ": 10, "SYM": 30}


def test_measures_equal_values_worked_out_on_paper():
    headlines, references = ["Bank bank cuts the", "", "Oil falls"], [["bank cuts rates"], ["rain"], ["oil falls"]]
    sources = ["A BANK cuts rates", "Rain fell", "Oil fell"]
    means = {name: values.mean() for name, values in measure(headlines, sources, references).items()}
    assert means["length"] == 2
    assert means["copied"] == pytest.approx(100 * 4 / 6)
    assert means["repetition_rate"] == pytest.approx(100 / 6)
    assert means["function_word_endings"] == pytest.approx(100 / 3)
    assert means["rouge_rp"] == pytest.approx((0.75 * 400 / 7 + 100) / 3)
    reported = score(headlines, references) | {"repetition_ratio": repetition_ratio(headlines, references)}
    assert {name: means[name] for name in reported} == pytest.approx(reported)


@pytest.mark.parametrize(
    ("headline", "dangles"),
    [
        ("SALE OF THE .", True),
        ("talks to", True),
        ("Buys Nestle S.A.", False),
        ("Ends sit-in", False),
        ("Sales up", False),
    ],
)
def test_a_function_word_ending_is_a_whole_last_word(headline, dangles):
    assert measure([headline], ["x"], [["x"]])["function_word_endings"][0] == 100 * dangles


def test_a_pooled_rate_has_the_spread_that_a_bootstrap_finds():
    random = np.random.default_rng(0)
    lengths = random.integers(2, 20, 300)
    repeats = random.binomial(lengths - 1, 0.3)
    headlines = [
        " ".join(["x"] * (r + 1) + list("abcdefghijklmnopqrs"[: n - r - 1]))
        for n, r in zip(lengths, repeats, strict=True)
    ]
    values = measure(headlines, ["x"] * 300, [["x"]] * 300)["repetition_rate"]
    draws = random.integers(0, 300, (3000, 300))
    bootstrap = 100 * repeats[draws].sum(1) / lengths[draws].sum(1)
    assert t_interval(values).margin == pytest.approx(1.96 * bootstrap.std(), rel=0.05)


def test_an_example_counts_once_in_its_length_group():
    lengths, values = np.array([3.0] * 6 + [9.0] * 5 + [20.0]), np.arange(12.0)
    assert length_groups(lengths) == [3, 9, 20]
    one_seed = by_length(values[None], lengths[None], [3, 9, 20])
    assert one_seed == {0: t_interval(values[:6]), 1: t_interval(values[6:11])}
    assert by_length(np.tile(values, (5, 1)), np.tile(lengths, (5, 1)), [3, 9, 20]) == one_seed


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
        expected = (*means, means[0] - means[1], *test.confidence_interval(), test.pvalue, test.pvalue < 0.05, 0)
        assert astuple(found[name]) == pytest.approx(expected)
    assert found["rouge1"].holds


def test_a_system_does_not_differ_from_itself_nor_by_rounding():
    def tenths(outputs, references, sources):
        return [0.3 if output.islower() else 0.1 + 0.2 for output in outputs]

    a = headlines(np.random.default_rng(0))
    found = compare(a, [line.upper() for line in a], a[::-1], metrics=[tenths])
    assert {astuple(each)[2:] for each in found.values()} == {(0, 0, 0, 1, False, 0)}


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
