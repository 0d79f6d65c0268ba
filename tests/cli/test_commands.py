import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest
import yaml

from jaxsumm import describe, load, load_config, prepare
from tests.support.command import as_arguments, attempt, jaxsumm
from tests.support.runs import SETTINGS, json_lines, write_json_lines

TEXT = "Second-quarter net profit at Dovesos Inc grew 16 percent, the carmaker said on Thursday."
PAIR = json.dumps({"source": "Rates rose on Monday.", "target": "Rates rise"}) + "\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(result, *names):
    """One message, as the last line, and nothing on standard output."""
    *before, message = result.err.splitlines()
    assert (result.status, result.out) == (1, "")
    assert message.startswith("Error: ")
    assert "Error" not in "".join(before)
    assert all(name in message for name in names), message


def test_the_version_is_that_of_the_newest_release_in_the_changelog():
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")
    newest, *older = re.findall(r"^## (\d[\d.]*)", changelog, re.MULTILINE)
    assert jaxsumm("--version") == f"jaxsumm {newest}\n"
    assert newest not in older


def test_help_lists_the_commands_without_importing_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxsumm", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "flax", "spacy", "orbax"}
    assert {"demo", "prepare", "train", "summarize", "evaluate", "score", "info"} <= set(result.stdout.split())


BAD_TRAINING = {
    "a missing file": ({}, "tiny --data absent.jsonl", ["absent.jsonl"]),
    "a missing preset": ({"a.jsonl": PAIR}, "tyni --data a.jsonl", ["tyni", "tiny"]),
    "an unknown key": ({"a.jsonl": PAIR}, "tiny --data a.jsonl ml.stepz=3", ["ml.stepz"]),
    "a wrong value": ({"a.jsonl": PAIR}, "tiny --data a.jsonl batch_size=-2", ["batch_size", "-2"]),
    "malformed JSON": ({"a.jsonl": PAIR * 2 + '{"source": \n' + PAIR}, "tiny --data a.jsonl", ["a.jsonl", "line 3"]),
    "unequal files": ({"c/train.src": "a\nb\n", "c/train.tgt": "a\n"}, "tiny --data c", ["train.src", "train.tgt"]),
    "an empty split": ({"c/train.jsonl": PAIR, "c/valid.jsonl": ""}, "tiny --data c", ["valid.jsonl", "empty"]),
    "a folder in use": ({"a.jsonl": PAIR, "out/notes.txt": "mine"}, "tiny --data a.jsonl", ["out holds"]),
    "a file for a folder": ({"a.jsonl": PAIR, "out": "mine"}, "tiny --data a.jsonl", ["out holds"]),
    "a missing parent run": ({"a.jsonl": PAIR}, "tiny --data a.jsonl --init absent", ["absent"]),
}


@pytest.mark.parametrize(("files", "arguments", "names"), BAD_TRAINING.values(), ids=BAD_TRAINING)
def test_bad_input_to_train_gets_one_message_and_changes_nothing(folder, files, arguments, names):
    write(folder, files)
    before = contents(folder)
    assert_refused(attempt("train", *arguments.split(), "--out", "out"), *names)
    assert contents(folder) == before


def test_another_runs_settings_are_refused_and_its_own_find_it_finished(trained_run, corpus, folder):
    shutil.copytree(trained_run, "run")
    before, command = contents(folder), ["train", "tiny", "--data", corpus, "--out", "run", *as_arguments(SETTINGS)]
    assert_refused(attempt(*command, "seed=5"), "seed is 0 there and 5 here")
    result = attempt(*command)
    assert (result.status, result.out) == (0, "")
    assert "is finished" in result.err
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("summarize absent", "absent"),
        ("summarize RUN absent.txt", "absent.txt"),
        ("summarize RUN latin.txt", "--encoding"),
        ("summarize RUN decode.beam=2", "decode.beam_size"),
        ("summarize RUN ml.steps=2", "ml.steps"),
        ("summarize RUN one.txt two.txt", "one file"),
        ("evaluate absent", "absent"),
        ("evaluate RUN --split dev", "--split"),
        ("evaluate RUN --data absent.jsonl", "absent.jsonl"),
        ("evaluate RUN --outputs absent/out.txt", "--outputs"),
        ("score two.txt absent.txt", "absent.txt"),
        ("score two.txt one.txt", "one.txt has 1"),
        ("score two.txt gap.txt", "gap.txt, line 1"),
        ("score two.txt two.txt --encoding klingon", "klingon"),
        ("score one.txt one.jsonl", "one.jsonl is a table"),
        ("info absent", "absent"),
        ("info RUN seed=1", "fixed"),
    ],
)
def test_bad_input_to_other_commands_gets_one_message(trained_run, folder, arguments, name):
    write(folder, {"one.jsonl": PAIR})
    write(folder, {"latin.txt": b"caf\xe9 opens\n", "one.txt": "a\n", "two.txt": "a\nb\n", "gap.txt": "\nb\n"})
    assert_refused(attempt(*(trained_run if word == "RUN" else word for word in arguments.split())), name)


def test_summarize_writes_one_line_for_each_line(trained_run, folder):
    lines = [TEXT, "", " \t", TEXT.replace(" at ", "\u2028at\f"), "</s>", "\x1b[2J \0", "日本銀行", TEXT]
    text = "\r\n".join(lines).encode("utf-8-sig")
    out = jaxsumm("summarize", trained_run, stdin=text)
    headlines = out.splitlines()
    assert [bool(headline) for headline in headlines] == [bool(line.strip()) for line in lines]
    assert headlines[0] == headlines[3] == headlines[-1] == load(trained_run).summarize([TEXT])[0]
    assert not {"\x1b", "\0"} & set(out)

    write(folder, {"in.txt": text, "wide.txt": "\n".join(lines).encode("utf-16")})
    assert jaxsumm("summarize", trained_run, "in.txt") == out
    assert jaxsumm("summarize", trained_run, "wide.txt", "--encoding", "utf-16") == out
    assert jaxsumm("summarize", trained_run) == ""


def test_summarize_takes_decoding_settings_with_no_file_or_before_it(trained_run, folder):
    out = jaxsumm("summarize", trained_run, "decode.max_length=3", stdin=TEXT.encode())
    assert out.split() == load(trained_run).summarize([TEXT])[0].split()[:3]
    write(folder, {"in.txt": TEXT})
    assert jaxsumm("summarize", trained_run, "decode.max_length=3", "in.txt") == out


@pytest.mark.parametrize("command", ["summarize RUN", "evaluate RUN", "train tiny --data absent --out out"])
def test_a_setting_with_no_effect_is_pointed_out(trained_run, command):
    arguments = (trained_run if word == "RUN" else word for word in command.split())
    assert "decode.length_penalty has no effect" in attempt(*arguments, "decode.length_penalty=1").err


def test_summarize_answers_before_its_input_ends_and_leaves_a_closed_pipe_quietly(trained_run):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # In the shared cache, JAX would warn of a program that another worker is writing, or that a kill has cut short.
    unset = "PYTHONUNBUFFERED", "JAX_COMPILATION_CACHE_DIR"
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    command, line = [sys.executable, "-m", "jaxsumm", "summarize", trained_run], f"{TEXT}\n".encode()
    with subprocess.Popen(command, **pipes, bufsize=0, env=environment) as process:
        process.stdin.write(line)
        assert b"Dovesos" in process.stdout.readline()
        process.stdout.close()
        process.stdin.write(line)
        assert process.stderr.read() == b""  # It ends though its input is still open.
    assert process.returncode == 141


def test_evaluate_agrees_with_summarize_and_score(trained_run, corpus, folder):
    scores = json.loads(jaxsumm("evaluate", trained_run, "--json", "--outputs", "out.txt"))
    pairs = json_lines(corpus / "test.jsonl")
    write(folder, {f"{side}.txt": "\n".join(pair[side] for pair in pairs) for side in ("source", "target")})
    assert (folder / "out.txt").read_text("utf-8") == jaxsumm("summarize", trained_run, "source.txt")
    facts = {"split": "test", "examples": len(pairs), "trained_on": 0, "phase": "ml", "step": load(trained_run).step}
    assert scores == facts | json.loads(jaxsumm("score", "out.txt", "target.txt", "--json"))


def test_evaluate_writes_each_example_with_the_scores_that_it_has_alone(trained_run, corpus, folder):
    pairs = json_lines(corpus / "test.jsonl")[:3]
    write_json_lines(folder / "mine.jsonl", pairs)
    run = shutil.copytree(trained_run, folder / "run")
    command = ["evaluate", run, "--data", "mine.jsonl", "--metric", "chrf", "--per-example"]
    for _ in range(2):  # Its own file may be replaced, also in the run's folder.
        scores = json.loads(jaxsumm(*command, run / "each.jsonl", "--outputs", "out.txt", "--json"))
    rows = json_lines(run / "each.jsonl")
    assert [(row["source"], *row["references"]) for row in rows] == [(pair["source"], pair["target"]) for pair in pairs]
    assert [row["output"] for row in rows] == (folder / "out.txt").read_text("utf-8").splitlines()
    assert sum(row["scores"]["chrf"] for row in rows) / 3 == pytest.approx(scores["chrf"])
    write(folder, {"out.txt": rows[2]["output"], "target.txt": pairs[2]["target"]})
    assert rows[2]["scores"] == json.loads(jaxsumm("score", "out.txt", "target.txt", "--metric", "chrf", "--json"))

    before = contents(folder)
    for taken in "mine.jsonl", run / "metrics.jsonl":
        assert_refused(attempt(*command, taken), "--per-example would write over")
    assert_refused(attempt(*command, "out.txt", "--outputs", "./out.txt"), "a file of its own")
    assert contents(folder) == before


def test_evaluate_takes_a_test_set_alone_and_will_not_write_over_it(trained_run, corpus, folder):
    write_json_lines(folder / "mine.jsonl", json_lines(corpus / "test.jsonl")[:3])
    before, command = contents(folder), ["evaluate", trained_run, "--data", "mine.jsonl"]
    assert json.loads(jaxsumm(*command, "--json"))["examples"] == 3
    assert_refused(attempt(*command, "--outputs", "mine.jsonl"), "would write over")
    assert contents(folder) == before


def test_a_run_and_its_corpus_can_each_be_moved_or_lost(trained_run, corpus, folder, monkeypatch):
    def examples(*arguments):
        return json.loads(jaxsumm("evaluate", "moved", "--json", *arguments))["examples"]

    pairs = [pair | {"source": f"Today {pair['source']}"} for pair in json_lines(corpus / "train.jsonl")]
    write_json_lines(folder / "all.jsonl", pairs)
    monkeypatch.setenv("JAXSUMM_CACHE", str(folder / "cache"))
    settings = as_arguments(SETTINGS | {"ml.steps": 1, "data.test_size": 7})
    jaxsumm("train", "tiny", "--data", "all.jsonl", "--out", "run", "--init", trained_run, *settings)
    expected = jaxsumm("summarize", "run", stdin=TEXT.encode())
    (folder / "run").rename("moved")
    (folder / "all.jsonl").rename("elsewhere.jsonl")
    shutil.rmtree(folder / "cache")

    assert jaxsumm("summarize", "moved", stdin=TEXT.encode()) == expected
    assert_refused(attempt("evaluate", "moved"), "all.jsonl", "--data")
    assert examples("--data", "elsewhere.jsonl") == 7  # Not the whole file, which holds the training pairs.


def test_training_pairs_in_another_format_are_not_scored_as_a_test_set(trained_run, corpus, folder):
    pairs = json_lines(corpus / "train.jsonl")
    (folder / "all.tsv").write_text("source\ttarget\n" + "".join(f"{p['source']}\t{p['target']}\n" for p in pairs))
    assert_refused(attempt("evaluate", trained_run, "--data", "all.tsv"), "all.tsv", "trained on")
    scored = json.loads(jaxsumm("evaluate", trained_run, "--data", "all.tsv", "--split", "train", "--json"))
    assert scored["examples"] == len(pairs)


def test_evaluate_reads_the_corpus_as_it_is_now_when_it_is_named(trained_run, corpus, folder):
    shutil.copytree(trained_run, "run")
    shutil.copytree(corpus, "corpus")
    jaxsumm("train", "tiny", "--data", "corpus", "--out", "run", *as_arguments(SETTINGS))
    write_json_lines(folder / "corpus" / "test.jsonl", json_lines(corpus / "test.jsonl")[:3])
    assert json.loads(jaxsumm("evaluate", "run", "--data", "corpus", "--json"))["examples"] == 3


def test_prepare_takes_a_preset_and_settings_as_train_does(corpus, folder):
    assert jaxsumm("prepare", "tiny", "--data", corpus, "--out", "store", "data.max_source_tokens=5").strip()
    store = prepare(folder / "store", "tiny", overrides={"data.max_source_tokens": 5})
    assert set(store.pairs("train").sources.lengths) == {5}


def test_score_takes_the_best_reference_and_counts_an_empty_output_as_zero(folder):
    write(folder, {"out.txt": "Bank cuts cuts\n\n", "a.txt": "bank cut rates now\nb\n", "b.txt": "none\r\nb\r\n\r\n"})
    # The first line has 2 of its 3 words among the 4 of a.txt, and 1 of its 2 bigrams among 3.
    expected = {"rouge1": 100 * 4 / 7 / 2, "rouge2": 100 * 2 / 5 / 2, "rougeL": 100 * 4 / 7 / 2}
    expected |= {"repetition_rate": 100 / 3, "repetition_ratio": (2 + 1) / 2}
    expected |= {"length": (3 + 0) / 2, "reference_length": (2.5 + 1) / 2}
    assert json.loads(jaxsumm("score", "out.txt", "b.txt", "a.txt", "--json")) == pytest.approx(expected)
    assert jaxsumm("score", "out.txt", "a.txt").splitlines()[0].split() == ["ROUGE-1", "28.57"]


def test_info_counts_the_parameters_of_a_preset_or_a_run(trained_run):
    assert json.loads(jaxsumm("info", "le2020/baseline", "--json"))["parameters"] == 5_778_945
    assert yaml.safe_load(jaxsumm("info", "le2020/baseline", "model.tags=pos"))["parameters"] == 5_778_945 + 311_984
    assert describe(load_config("le2020/baseline"))["parameters"] == 5_778_945
    facts = json.loads(jaxsumm("info", trained_run, "--json"))
    assert facts["parameters"] == sum(leaf.size for leaf in jax.tree.leaves(load(trained_run).params))
    assert facts["config"]["batch_size"] == SETTINGS["batch_size"]


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("train tiny --data a --out x --out=y", "--out"),
        ("evaluate run --data a --data b", "--data"),
        ("ablate le2020 --out x --side-by-side --no-side-by-side", "--side-by-side / --no-side-by-side"),
        ("ratings export study --out x --raters 2 --raters 3", "--raters"),
        ("launch check -- export run --out x --out y", "--out"),
    ],
)
def test_a_repeated_option_that_takes_one_value_is_refused(command, option):
    result = attempt(*command.split())
    assert result.status == 2
    assert f"{option} can be given only once" in result.err


def test_a_setting_that_a_later_one_replaces_is_named():
    result = attempt("launch", "check", "--elsewhere", "--", "info", "tiny", "seed=1", "batch_size=8", "seed=2")
    assert (result.status, result.err) == (0, "seed is set 2 times, and only the last value counts.\n")
