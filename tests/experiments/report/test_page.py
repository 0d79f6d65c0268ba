import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import jaxsumm
from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.report import diagnostics, page, score_tables
from jaxsumm.experiments.tables import Cell, Table
from tests.conftest import skip_unless_ci
from tests.support.browser import browser_tab
from tests.support.command import attempt
from tests.support.reports import BEST, HEADLINES, MARKUP, SOURCES, table

# ACL's page: columns of 7.7 cm, at 11 points.
PAPER = r"""\documentclass[twocolumn,11pt]{article}\usepackage{booktabs,graphicx}
\setlength\textwidth{16cm}\setlength\columnsep{0.6cm}\pagestyle{empty}\begin{document}%s\end{document}"""


@pytest.fixture
def typeset(grid, tmp_path):
    """Compiles in a copy of the report, and gives each page's pieces of text as (text, points, is bold)."""
    if not (shutil.which("pdflatex") and shutil.which("pdftohtml")):
        skip_unless_ci("pdflatex and pdftohtml are not on PATH")
    shutil.copytree(grid, tmp_path, dirs_exist_ok=True)

    def run(*command):
        environment = os.environ | {"TEXMFVAR": str(tmp_path / "fonts")}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, stdin=subprocess.DEVNULL)
        assert not done.returncode, done.stdout.decode(errors="replace")
        return done.stdout.decode(errors="replace")

    def pages(body=None):
        if body:
            (tmp_path / "report.tex").write_text(PAPER % body, "utf-8")
        assert not re.findall("Overfull.*|Float too large.*", run("pdflatex", "-halt-on-error", "report.tex"))
        tree = ElementTree.fromstring(run("pdftohtml", "-xml", "-i", "-zoom", "1", "-stdout", "report.pdf"))
        fonts = {font.get("id"): font for font in tree.iter("fontspec")}
        return [
            [
                (word, int(fonts[text.get("font")].get("size")), "CMBX" in fonts[text.get("font")].get("family"))
                for text in each.iter("text")
                for word in "".join(text.itertext()).split()
            ]
            for each in tree.iter("page")
        ]

    return pages


def floated(name, kind="table"):
    return rf"\begin{{{kind}}}[p]\centering\input{{tables/{name}.tex}}\end{{{kind}}}\clearpage"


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


def test_the_documents_pdf_has_the_table_and_the_heat_map(grid, typeset):
    words = [word for each in typeset() for word, *_ in each]
    # Once in the table, and once in the figure.
    assert words.count(f"{float(table(grid, 'scores')[BEST]['ROUGE-L']):.2f}") == 2
    assert "The best run on validation is" in " ".join(words)


def test_scores_and_differences_fit_a_column_legibly_with_the_best_in_bold(grid, typeset):
    scores, differences, wide = typeset(floated("scores") + floated("differences") + floated("scores", "table*"))
    rows = table(grid, "scores").values()
    best = [max(float(row[name]) for row in rows) for name in ("ROUGE-1", "ROUGE-2", "ROUGE-L")]
    best.append(min(float(row["Repetition rate %"]) for row in rows))
    for words in scores, wide:
        assert [word for word, _, is_bold in words if is_bold] == [f"{value:.2f}" for value in best]
    assert min(points for _, points, _ in scores + differences + wide) >= 6


def test_no_table_overflows_whatever_its_size_and_text(grid, typeset, tmp_path):
    odd, path = '<b> $5 & 10% [x] a|b_c *d* `e` "f" \\input{g} #~^-- é', "/long_path" * 30
    numbers = [Cell("+10.00", "[+0.50, +1.50]†", numbers={"": 1})] * 12
    tables = [
        Table("wide", odd, odd, ["System", *[odd] * 12], [[Cell(path[:200]), *numbers]]),
        Table("long", "", "", ["System", "Score"], [[Cell("[row]"), numbers[0]]] * 150),
        Table("prose", "", "", ["System", "Text"], [[Cell(odd), Cell(f"{odd} {path}")], [Cell(), Cell()]]),
    ]
    for each in tables:
        (tmp_path / "tables" / f"{each.name}.tex").write_text(each.as_latex(), "utf-8")
    names = [path.stem for path in (tmp_path / "tables").glob("*.tex")]
    assert len(typeset("".join(map(floated, names)))) == len(names) > 10


def test_no_table_is_cut_off_at_a_laptops_width(grid, tmp_path):
    study, metrics = load_study(grid), [f"lab:{'long_name_' * power}{power}" for power in range(9)]
    for trial in (trial for system in study.systems for trial in system.trials.values()):
        trial.measures.update({name: trial.measures["rougeL"] * 10 ** (at - 5) for at, name in enumerate(metrics)})
    study = replace(study, metrics=metrics, systems=[*study.systems, replace(study.systems[1], name="W" * 200)])
    parts = [score_tables.scores(study), score_tables.differences(study), diagnostics.settings(study)]
    (tmp_path / "wide.html").write_text(page._render(study, {"Results": parts, "Examples": []}), "utf-8")
    cut = "[...document.querySelectorAll('.wide, html')].filter(each => each.scrollWidth > each.clientWidth).length"
    with browser_tab() as tab:
        for file, is_split in (grid / "report.html", False), (tmp_path / "wide.html", True):
            tab.goto(file.as_uri())
            for width in 1024, 1280:
                tab.set_viewport_size({"width": width, "height": 800})
                assert tab.evaluate(cut) == 0
            assert (tab.locator("#table-scores table").count() > 1) == is_split
        headings = tab.locator("#table-differences thead th:not(:first-child)").all_inner_texts()
        assert headings == parts[1].header[1:]
