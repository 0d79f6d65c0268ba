import csv
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import yaml

from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.report import diagnostics, page, score_tables
from jaxsumm.experiments.report.figures import heat_map
from jaxsumm.experiments.tables import Cell, Table
from tests.conftest import skip_unless_ci
from tests.support.browser import browser_tab
from tests.support.command import attempt, jaxsumm
from tests.support.manual import ROOT
from tests.support.studies import write_invented_results

SUITE = next(
    yaml.safe_load(block)
    for block in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ablations.md").read_text("utf-8"), re.DOTALL)
    if "rl.kl_weight: [" in block
)
BEST = "rl.learning_rate=0.001 rl.kl_weight=0.1"
# ACL's page: columns of 7.7 cm, at 11 points.
PAPER = r"""\documentclass[twocolumn,11pt]{article}\usepackage{booktabs,graphicx}
\setlength\textwidth{16cm}\setlength\columnsep{0.6cm}\pagestyle{empty}\begin{document}%s\end{document}"""


def gain(config):
    return 2 * config.rl.kl_weight - 50 * (config.rl.learning_rate - 0.001) if config.runs("rl") else 0


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    write_invented_results(folder, SUITE, gain)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "_usual_tagger", lambda *_: None)
        jaxsumm("report", folder, "--difference", 12)
    return folder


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


def table(folder, name):
    with (folder / "tables" / f"{name}.csv").open(encoding="utf-8-sig") as file:
        return {row["System"]: row for row in csv.DictReader(file)}


def floated(name, kind="table"):
    return rf"\begin{{{kind}}}[p]\centering\input{{tables/{name}.tex}}\end{{{kind}}}\clearpage"


def drawn_texts(drawing):
    """Each text of a figure, with where it starts."""
    found = re.findall(r"<!-- (.*?) -->\s*<g [^>]*?translate\(([-\d.]+) ([-\d.]+)\)", drawing.files["svg"].decode())
    return [(text, float(x), float(y)) for text, x, y in found]


def test_the_best_run_is_chosen_on_validation_and_the_whole_split_counts_once_all_have_it(tmp_path):
    def best():
        return load_study(tmp_path).runs_by_validation[0]

    suite = SUITE | {"grid": {"rl.learning_rate": [0.001], "rl.kl_weight": [0, 0.1]}}
    folder = write_invented_results(tmp_path, suite, gain)
    assert best()[:3] == (BEST, 1, pytest.approx(56))
    assert (folder.path / "results/test" / f"{best().folder.removeprefix('runs/')}.json").exists()
    assert score_tables.best_run(load_study(tmp_path), "out/").endswith(
        f"ROUGE-L 56.00. Its folder is out/{best().folder}"
    )

    write_invented_results(tmp_path, suite, lambda config: 0 if config.runs("rl") else 0.5, "valid")
    write_invented_results(tmp_path, suite, gain)
    assert best().variant == "no-rl"
    assert best().score > 70
    (folder.path / "results/valid/no-rl/seed-2.json").unlink()
    assert best().variant == BEST


def test_the_metric_that_all_variants_validate_with_decides(tmp_path):
    for variants, measure in (
        ({"a": {}, "b": {}}, "rouge2"),
        ({"a": {}, "b": {"validation.metric": "rouge1"}}, "rougeL"),
    ):
        suite = {"base": "tiny", "seeds": 1, "settings": {"validation.metric": "rouge2"}, "variants": variants}
        study = load_study(write_invented_results(tmp_path / measure, suite, gain, "valid", examples=4).path)
        assert study.deciding_measure == measure
        assert study.runs_by_validation[0].score == pytest.approx(
            max(study[name].values(measure).mean() for name in "ab")
        )
    assert "With one seed" in score_tables.detectable(study)


def test_greedy_validation_does_not_rank_runs_that_decode_differently(tmp_path):
    suite = {"base": "tiny", "seeds": 1, "settings": {"validation.greedy": True}, "grid": {"decode.beam_size": [1, 4]}}
    study = load_study(write_invented_results(tmp_path, suite, gain, examples=4).path)
    assert study.runs_by_validation == []
    assert "--split valid" in score_tables.best_run(study)


def test_only_a_table_that_has_bold_speaks_of_it(grid):
    scores = score_tables.scores(load_study(grid))
    assert "in bold" in scores.as_markdown()
    assert "in bold" not in scores.as_text()


def test_each_cell_of_the_heat_map_stands_at_its_two_values(grid):
    texts, scores = drawn_texts(heat_map(load_study(grid))), table(grid, "scores")
    places = {text: (x, y) for text, x, y in texts}
    for rate in "0.001", "0.003":
        for weight in "0", "0.01", "0.1":
            x, y = places[f"{float(scores[f'rl.learning_rate={rate} rl.kl_weight={weight}']['ROUGE-L']):.2f}"]
            assert min(("0", "0.01", "0.1"), key=lambda tick: abs(places[tick][0] - x)) == weight
            assert min(("0.001", "0.003"), key=lambda tick: abs(places[tick][1] - y)) == rate
    assert f"+{float(table(grid, 'differences')[BEST]['ROUGE-L']):.2f}*" in places


def test_a_third_key_gets_panels_an_unfinished_run_a_dash_and_one_key_no_heat_map(tmp_path):
    keys = {"rl.alpha": [0.5, 1], "rl.kl_weight": [0, 0.1], "batch_size": [4, 8, 16]}
    study = load_study(
        write_invented_results(tmp_path, {"base": "tiny", "seeds": 1, "grid": keys}, gain, examples=4).path
    )
    study.variants[1].trials.clear()
    study.variants[1].folders.clear()
    texts = [text for text, *_ in drawn_texts(heat_map(study))]
    assert [text for text in texts if "=" in text] == [f"batch_size={size}" for size in keys["batch_size"]]
    assert (texts.count("–"), texts.count("reference")) == (1, 1)
    points = [point for point in study.grid if (point.values["rl.alpha"], point.values["batch_size"]) == ("1", "4")]
    assert heat_map(replace(study, grid=points)) is None


def test_the_report_says_what_the_study_can_detect(grid):
    power, row = load_study(grid).power(BEST, "rougeL"), table(grid, "power")[BEST]
    assert float(row["Smallest difference"]) == pytest.approx(power.smallest_difference())
    assert int(row["Seeds for 12"]) == power.seeds_needed(12)
    assert "other than 0" in attempt("report", grid, "--difference", 0).err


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


def test_cells_that_read_the_same_share_the_bold_unless_all_do():
    rows = [[score_tables.mean_and_deviation([value], 1) for value in row] for row in [(2.01, 5), (2.04, 5), (1, 5)]]
    marked = score_tables.marked_best(rows, {0: 1, 1: 1})
    assert [[cell.best for cell in row] for row in marked] == [[True, False], [True, False], [False, False]]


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
            assert (tab.locator("#table-differences table").count() > 1) == is_split
        headings = tab.locator("#table-differences thead th:not(:first-child)").all_inner_texts()
        assert headings == parts[1].header[1:]
