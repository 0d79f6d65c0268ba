import csv
import json
import shutil
import statistics

import pytest

import jaxsumm
from jaxsumm.experiments.analyses import measure
from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.report import curves, figures, page, score_tables
from jaxsumm.experiments.report.examples import browsed_examples, split_as
from jaxsumm.experiments.study import Study, System, Texts, Trace, Trial
from tests.support.browser import browser_tab
from tests.support.command import attempt
from tests.support.studies import write_ablation

MARKUP = "</script><b>x</b><img/src=//example.invalid/x>"
ODD = "_<b> $5 & 10%$ \\q [/x] 日本"
SOURCES = [f"the bank{n} cuts its rates {MARKUP}" for n in range(6)]
REFERENCES = [f"bank{n} cuts rates" for n in range(6)]
HEADLINES = {
    "plain": [[f"bank{n} cuts rates" for n in range(6)]] * 2,
    ODD: [["bank0 lowers rates rates", *["cuts"] * 4, MARKUP], ["cuts"] * 6],
    "=1+1": [[""] * 6],
}


@pytest.fixture(scope="module")
def reported(tmp_path_factory, spacy_model):
    folder = tmp_path_factory.mktemp("ablation")
    write_ablation(folder, SOURCES, REFERENCES, HEADLINES, {"theirs": ["rates"] * 6}, {"data.spacy_model": spacy_model})
    jaxsumm.report(folder, spacy_model)
    return folder


def table(folder, name):
    with (folder / "tables" / f"{name}.csv").open(encoding="utf-8-sig") as file:
        return {row["System"]: row for row in csv.DictReader(file)}


def test_scores_are_the_mean_and_deviation_over_seeds(reported):
    rows = table(reported, "scores")
    assert list(rows) == ["plain", ODD, "'=1+1", "first 2 words", "theirs"]
    seeds = [jaxsumm.score(headlines, REFERENCES)["rougeL"] for headlines in HEADLINES[ODD]]
    shown = float(rows[ODD]["ROUGE-L"]), float(rows[ODD]["ROUGE-L sd"])
    assert shown == pytest.approx((statistics.mean(seeds), statistics.stdev(seeds)))
    assert [rows["theirs"][key] for key in ("Seeds", "ROUGE-1", "ROUGE-1 sd")] == ["", "50", ""]
    differences = table(reported, "differences")
    assert [differences[name]["ROUGE-1 holds"] for name in ("theirs", "'=1+1")] == ["1", "0"]
    assert table(reported, "published")["plain"]["ROUGE-1 published"] == "27.57"
    assert table(reported, "published")["plain"]["The paper's corpus"] == "Gigaword sentences"
    assert table(reported, "training")["plain"]["Seconds an epoch"] == "2.5"


def test_headlines_equal_to_the_references_have_their_parts_of_speech(reported):
    rows = table(reported, "parts-of-speech")
    assert rows["plain"] | {"System": "references", "Error to gold sd": ""} == rows["references"]
    assert (rows["theirs"]["NN"], rows["plain"]["Error to gold"]) == ("100", "0")


def test_a_name_is_drawn_as_it_is_written(reported):
    for name in "differences", "rouge2-by-length":
        assert f"<!-- {ODD.replace('&', '&amp;').replace('<b>', '&lt;b&gt;')} -->" in (
            reported / "figures" / f"{name}.svg"
        ).read_text("utf-8")


def test_the_points_of_a_large_grid_can_be_told_apart(tmp_path):
    names = [f"rl.baseline=leave-one-out rl.samples={count} rl.learning_rate=0.0001" for count in range(2, 12)]
    study = load_study(write_ablation(tmp_path, SOURCES, REFERENCES, {name: [REFERENCES] for name in names}).path)
    assert len({figures.colours(study)[name] for name in names}) == 10
    drawn = figures.differences(study).files["svg"].decode()
    assert [count for count in range(2, 12) if f"rl.samples={count} -->" in drawn] == list(range(3, 12))


def test_variants_that_wrote_the_same_headlines_are_pointed_out(tmp_path):
    headlines = {"a": [REFERENCES] * 2, "b": [REFERENCES, SOURCES], "c": [REFERENCES] * 2, "d": [], "e": []}
    note = score_tables.scores(load_study(write_ablation(tmp_path, SOURCES, REFERENCES, headlines).path)).note
    assert note.endswith("seeds. a and c wrote the same headlines: what sets them apart may have had no effect.")


def test_without_a_spacy_model_the_rest_is_there_and_none_is_taken_from_the_folder(reported, tmp_path, monkeypatch):
    folder, asked = shutil.copytree(reported, tmp_path / "copy"), []
    manifest = json.loads((folder / "suite.json").read_text())
    for settings, name in zip(manifest["variants"].values(), (folder / "model", "model", "../x"), strict=True):
        settings["data"]["spacy_model"] = str(name)
    (folder / "suite.json").write_text(json.dumps(manifest | {"code": "later"}))

    def no_tagger(name, streams):
        asked.append(name)
        raise jaxsumm.UserError("not installed")

    monkeypatch.setattr(page, "Tagger", no_tagger)
    text = jaxsumm.report(folder).read_text("utf-8")
    assert asked == ["en_core_web_sm"]
    assert "python -m spacy download en_core_web_sm" in text
    assert "Made with another version of the code than is now in use: plain (seed 0, 1);" in text
    assert table(folder, "scores") == table(reported, "scores")
    assert not list(folder.glob("tables/parts-of-speech.*"))


def test_a_damaged_or_foreign_folder_is_named(reported, tmp_path):
    assert "neither a run nor an ablation" in attempt("report", tmp_path).err
    folder = shutil.copytree(reported, tmp_path / "copy")
    for content, message in (('{"format": 1}', "seed-1.json is damaged"), ('{"format": 2}', "has format 2")):
        (folder / "outputs" / "test" / "plain" / "seed-1.json").write_text(content)
        with pytest.raises(jaxsumm.UserError, match=message):
            load_study(folder)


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


def test_the_page_works_offline_in_a_browser(reported):
    address, requests, complaints = (reported / "report.html").as_uri(), [], []
    with browser_tab() as tab:
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", complaints.append)
        tab.goto(address)
        assert tab.locator("#table-scores tbody th").all_inner_texts()[:3] == list(HEADLINES)
        assert tab.evaluate("document.images.length > 2 && [...document.images].every(image => image.naturalWidth)")

        card = tab.locator(".card").first
        assert card.locator(".source").inner_text() == SOURCES[0]
        assert card.locator(".repeat").all_inner_texts() == ["rates"]
        card.locator(".word", has_text="cuts").hover()
        assert card.locator(".attended").all_inner_texts() == ["cuts"]
        assert "copy probability 75%" in card.locator(".readout").inner_text()
        card.locator(".word", has_text="lowers").focus()
        assert card.locator(".attended").count() == 0

        tab.click("#next")
        assert tab.inner_text("#position") == "3–4 of 6"
        tab.fill("#search", "BANK5")
        assert tab.locator(".headline").nth(1).inner_text() == MARKUP
        assert tab.locator("b").count() == 0
        tab.fill("#search", "bank3")
        tab.check("#only-repeats")
        assert tab.inner_text("#position") == "No example matches"
        tab.set_viewport_size({"width": 390, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert not complaints


def test_the_likelihood_curve_leaves_out_the_other_terms_of_the_loss():
    config = jaxsumm.load_config("xu2019/rouge-mle", {"loss.coverage_weight": 100})
    log = [
        {"phase": "ml", "step": 1, "loss": 83.8, "coverage_loss": 0.8},
        {"phase": "ml", "step": 2, "loss": 73.5, "ml_loss": 3.5, "coverage_loss": 0.7},
        {"phase": "discriminator", "step": 1, "loss": 0.6},
        {"phase": "rl", "step": 1, "loss": 2.0, "ml_loss": 63.4},
        {"phase": "rl", "step": 2, "loss": 2.0, "ml_loss": 3.3, "coverage_loss": 0.6},
    ]
    plotted = {row["step"]: row["ml_loss"] for row in curves.generator_rows(log, config) if "ml_loss" in row}
    assert plotted == pytest.approx({1: 3.8, 2: 3.5, 4: 3.3})


def test_a_model_of_pieces_that_cannot_copy_is_browsed_by_its_pieces():
    headline, pieces = "Norvale unsold unpaid unsold", ["▁Nor", "vale", " un", "sold", " un", "paid", " un", "sold"]
    trace = Trace([" Nor", "vale"], pieces, None, [[[0, 1.0]]] * len(pieces))
    system = System("t5", None, {0: Trial([headline], measure([headline], ["Norvale"], [["x"]]), [trace])})
    (example,) = browsed_examples(Study("", "", "test", Texts(["Norvale"], [["x"]], False), [system], None, [0], []))
    (output,) = example["outputs"]
    assert (output["words"], output["copied"], output["repeats"]) == (["Nor", *pieces[1:]], None, [6, 7])
