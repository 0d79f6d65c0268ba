import statistics

import pytest

import jaxsumm
from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.report import score_tables
from tests.support.command import attempt
from tests.support.reports import BEST, HEADLINES, ODD, REFERENCES, SOURCES, table
from tests.support.studies import write_ablation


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


def test_length_stands_beside_the_references_and_none_is_best(reported):
    rows = table(reported, "scores")
    assert [rows[name]["Length"] for name in ("plain", "theirs")] == ["3", "1"]
    assert {row["Reference length"] for row in rows.values()} == {"3"}
    assert table(reported, "differences")["theirs"]["Length"] == "-2"
    scores = score_tables.scores(load_study(reported))
    assert not any(row[scores.header.index("Length")].best for row in scores.rows)
    assert "the references have 3.00" in scores.as_latex()


def test_headlines_equal_to_the_references_have_their_parts_of_speech(reported):
    rows = table(reported, "parts-of-speech")
    assert rows["plain"] | {"System": "references", "Error to gold sd": ""} == rows["references"]
    assert (rows["theirs"]["NN"], rows["plain"]["Error to gold"]) == ("100", "0")


def test_variants_that_wrote_the_same_headlines_are_pointed_out(tmp_path):
    headlines = {"a": [REFERENCES] * 2, "b": [REFERENCES, SOURCES], "c": [REFERENCES] * 2, "d": [], "e": []}
    note = score_tables.scores(load_study(write_ablation(tmp_path, SOURCES, REFERENCES, headlines).path)).note
    assert note.endswith("a and c wrote the same headlines, so the settings that differ may have had no effect.")


def test_only_a_table_that_has_bold_speaks_of_it(grid):
    scores = score_tables.scores(load_study(grid))
    assert "in bold" in scores.as_markdown()
    assert "in bold" not in scores.as_text()


def test_the_report_says_what_the_study_can_detect(grid):
    power, row = load_study(grid).power(BEST, "rougeL"), table(grid, "power")[BEST]
    assert float(row["Smallest difference"]) == pytest.approx(power.smallest_difference())
    assert int(row["Seeds for 12"]) == power.seeds_needed(12)
    assert "other than 0" in attempt("report", grid, "--difference", 0).err


def test_cells_that_read_the_same_share_the_bold_unless_all_do():
    rows = [[score_tables.mean_and_deviation([value], 1) for value in row] for row in [(2.01, 5), (2.04, 5), (1, 5)]]
    marked = score_tables.marked_best(rows, {0: 1, 1: 1})
    assert [[cell.best for cell in row] for row in marked] == [[True, False], [True, False], [False, False]]
