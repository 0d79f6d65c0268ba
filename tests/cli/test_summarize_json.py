"""`summarize --json`, and the method behind it."""

import json
import math

import pytest

from jaxsumm import UserError, load, score
from jaxsumm.terminal import json_line, printable
from tests.support.command import attempt, jaxsumm
from tests.support.runs import write_json_lines

TEXT = "Second-quarter net profit at Dovesos Inc grew 16 percent, the carmaker said on Thursday."


def strict_json_lines(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in text.splitlines()]


def source_size(outputs, references, sources):
    return [len(source) for _, source in zip(references, sources, strict=True)]


def reference_count(outputs, references, sources):
    return list(map(len, references))


def flags(outputs, references, sources):
    return [0] * len(outputs)


def test_each_line_gets_the_printed_headline_with_its_probability_and_scores(trained_run):
    lines, summarizer = [TEXT, "", TEXT.replace("Dovesos", "Zoë\x9b")], load(trained_run)
    stdin, metrics = "\n".join(lines).encode(), ["--metric", "grounded", "--metric", f"{__name__}:source_size"]
    rows = strict_json_lines(jaxsumm("summarize", trained_run, "--json", *metrics, stdin=stdin))
    headlines = [row["headline"] for row in rows]
    assert list(map(printable, headlines)) == jaxsumm("summarize", trained_run, stdin=stdin).splitlines()
    assert [row["log_prob"] for row in rows] == pytest.approx(summarizer.log_probs(lines, headlines), abs=1e-4)
    assert rows[1] == {"headline": "", "log_prob": 0, "flags": [], "grounded": None, "source_size": None}
    assert rows[0]["source_size"] == len(TEXT)
    assert rows[0]["grounded"] == score(headlines[:1], ["x"], metrics=["grounded"], sources=[TEXT])["grounded"]
    assert summarizer.summarize_records(lines, ["grounded", source_size])[::2] == rows[::2]


def test_a_chunk_of_blank_lines_keeps_its_rows(trained_run):
    out = jaxsumm("summarize", trained_run, "--json", "--metric", "grounded", stdin=b"\n \n")
    assert [row["grounded"] for row in strict_json_lines(out)] == [None, None]


def test_a_table_gets_an_object_for_each_row(trained_run, tmp_path):
    texts = [TEXT.replace(", ", ",\n"), ""]
    write_json_lines(tmp_path / "in.jsonl", [{"source": text, "id": index} for index, text in enumerate(texts)])
    rows = strict_json_lines(jaxsumm("summarize", trained_run, tmp_path / "in.jsonl", "--json"))
    assert rows == load(trained_run).summarize_records(texts)


def test_a_cut_source_and_an_invented_number_are_flagged(trained_run, monkeypatch):
    summarizer = load(trained_run, {"data.max_source_tokens": 24})
    headlines = ["Dovesos profit up 16 percent", "Dovesos profit up 61 percent", "Dovesos profit up 61 percent"]
    monkeypatch.setattr(type(summarizer.tokenizer), "texts", lambda *_: headlines)
    records = summarizer.summarize_records([TEXT, TEXT, f"{TEXT} {TEXT} Sales rose 61 percent."], ["grounded"])
    assert [record["flags"] for record in records] == [[], ["ungrounded"], ["source-cut"]]
    assert [record["grounded"] for record in records] == [100, 0, 100]


def test_json_has_no_nan_keeps_letters_and_escapes_what_could_drive_a_terminal():
    text = "Zoë 日本 \x1b[2J\x7f\x9b\u202e\u2028\ud800"
    line = json_line({"text": text, "numbers": [math.nan, -math.inf, 0.1]})
    assert line.isprintable()
    assert "Zoë 日本" in line
    assert strict_json_lines(line) == [{"text": text, "numbers": [None, None, 0.1]}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--metric grounded", "needs --json"),
        ("--json --n-best 2", "--n-best"),
        ("--json --metric rougeL", "rougeL needs references"),
        (f"--json --metric {__name__}:reference_count", "this metric needs references"),
        (f"--json --metric {__name__}:flags", "have a 'flags' already"),
    ],
)
def test_what_cannot_be_given_is_refused(trained_run, options, message):
    result = attempt("summarize", trained_run, *options.split(), stdin=TEXT.encode())
    assert (result.status, result.out) == (1, "")
    assert message in result.err


def test_python_refuses_a_metric_that_needs_references(trained_run):
    with pytest.raises(UserError, match="rouge2 needs references"):
        load(trained_run).summarize_records([TEXT], ["rouge2"])
