import html
import re
import shutil

import pytest

import jaxsumm
from jaxsumm.experiments.analyses import measure
from jaxsumm.experiments.report.examples import browsed_examples, split_as
from jaxsumm.experiments.study import Study, System, Texts, Trace, Trial
from tests.support.runs import write_json_lines

MARKUP = "</span><script>alert(1)</script> {{ 7 * 7 }} & $x$"


@pytest.mark.parametrize(
    ("headline", "tokens", "pieces"),
    [
        (
            "U.S. three-day talks",
            ["u.s.", "three", "\N{HYPHEN}", "day", "talks"],
            ["U.S.", " three", "-", "day", " talks"],
        ),
        ("Up 12.5 (est)", ["up", "##.#", "-lrb-", "est", "-rrb-"], ["Up", " 12.5", " (", "est", ")"]),
        ("<unk> Straße", ["unk", "strasse"], ["<unk>", " Straße"]),
        ("", [], []),
    ],
)
def test_a_printed_headline_is_cut_at_the_models_tokens(headline, tokens, pieces):
    assert split_as(headline, tokens) == pieces


def test_a_model_of_pieces_that_cannot_copy_is_browsed_by_its_pieces():
    headline, pieces = "Norvale unsold unpaid unsold", ["▁Nor", "vale", " un", "sold", " un", "paid", " un", "sold"]
    trace = Trace([" Nor", "vale"], pieces, None, [[[0, 1.0]]] * len(pieces))
    system = System("t5", None, {0: Trial([headline], measure([headline], ["Norvale"], [["x"]]), [trace])})
    (example,) = browsed_examples(Study("", "", "test", Texts(["Norvale"], [["x"]], False), [system], None, [0], []))
    (output,) = example["outputs"]
    assert (output["words"], output["copied"], output["repeats"]) == (["Nor", *pieces[1:]], None, [6, 7])


def test_the_page_shows_each_change_of_an_output_as_text(trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    shutil.rmtree(run / "checkpoints")  # Then nothing is decoded.
    outputs = {("ml", 1000): "rates", ("ml", 2000): MARKUP, ("rl", 0): MARKUP, ("rl", 9): "rates"}
    pair = {"source": f"Rates rose {MARKUP}", "reference": f"Rates up {MARKUP}"}
    rows = [{"phase": phase, "step": step, **pair, "output": text} for (phase, step), text in outputs.items()]
    write_json_lines(run / "examples.jsonl", rows)
    page = jaxsumm.report(run).read_text("utf-8")
    lines = re.findall(r'<div class="line"><span>([^<]*)</span><span[^>]*>([^<]*)</span></div>', page)
    assert [(when, html.unescape(text)) for when, text in lines] == [
        ("Source", pair["source"]),
        ("Reference", pair["reference"]),
        ("ml 1,000", "rates"),
        ("ml 2,000 to rl 0", MARKUP),
        ("rl 9", "rates"),
    ]
    assert "Validation loss" in (run / "figures" / "learning-curves.svg").read_text("utf-8")
