import csv
import io
import itertools
import json
import re

import numpy as np
import pytest
from scipy import stats

from jaxsumm.errors import UserError
from jaxsumm.experiments.ratings import agreement, export_ratings, import_ratings
from tests.support.command import attempt, jaxsumm
from tests.support.files import workbook
from tests.support.studies import write_ablation

SOURCES = [f'=1+{n}, "café" story' for n in range(12)]
HEADLINES = {
    "alpha": [[f"good {n}" for n in range(12)]] * 2,
    "beta": [[f"poor {n}" for n in range(12)], [f"weak {n}" for n in range(12)]],
    "gamma": [[f"good {n}" for n in range(12)]] * 2,
}


@pytest.fixture(scope="module")
def ablation(tmp_path_factory):
    return write_ablation(tmp_path_factory.mktemp("ablation"), SOURCES, ["x"] * 12, HEADLINES).path


@pytest.fixture
def folder(ablation, tmp_path):
    """Three sheets, filled in: relevance follows the headline, and grammaticality the rater."""
    for rater, sheet in enumerate(sorted(export_ratings(ablation, tmp_path / "out", samples=6).glob("*.csv"))):
        header, *rows = read(sheet)
        write(sheet, [header, *([*row[:3], relevance(row[2]), rater] for row in rows)])
    return tmp_path / "out"


def relevance(headline):
    quality, number = headline.split()
    return 5 if quality == "good" else int(number) % 3


def read(sheet):
    return list(csv.reader(io.StringIO(sheet.read_text("utf-8-sig"))))


def write(sheet, rows, encoding="utf-8", **dialect):
    with sheet.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def test_sheets_hide_and_shuffle_the_systems(ablation, tmp_path):
    printed = jaxsumm("ratings", "export", ablation, "--out", tmp_path / "out", "--samples", 10, "--raters", 2)
    assert printed.strip() == str(tmp_path / "out" / "sheets")
    files = sorted((tmp_path / "out" / "sheets").iterdir())
    assert [path.name for path in files] == ["guide.md", "rater-1.csv", "rater-2.csv"]
    assert not [name for name in HEADLINES for path in files if name in path.read_text("utf-8")]
    first, second = ([row[1:] for row in read(path)[1:]] for path in files[1:])
    assert first != second
    assert sorted(first) == sorted(second)
    assert len(first) == 20  # What two systems both wrote is rated once.
    assert all(row[0] == f"'{SOURCES[int(row[1].split()[1])]}" for row in first)
    assert {row[1].split()[0] for row in first[::2]} == {"good", "poor", "weak"}


def test_ratings_come_back_to_their_systems_with_t_intervals(folder):
    poor = [example % 3 for example in json.loads((folder / "key.json").read_text())["examples"]]
    low, high = stats.ttest_1samp(poor, 0).confidence_interval()
    alpha, beta, gamma, agreed = import_ratings(folder).rows
    assert alpha[1].numbers == gamma[1].numbers == {"": 5, "margin": 0}
    assert beta[1].numbers == pytest.approx({"": np.mean(poor), "margin": (high - low) / 2})
    assert (beta[2].text, beta[3].holds, gamma[3].holds) == ("1.00", True, False)
    assert agreed[1].text == "1.00"
    assert agreed[2].numbers[""] < 0
    assert "Raters: 1." in jaxsumm("ratings", "import", folder, folder / "sheets" / "rater-2.csv")
    assert (folder / "tables" / "ratings.tex").exists()


def test_agreement_is_krippendorffs_alpha():
    ratings = np.random.default_rng(0).integers(0, 4, (3, 9)) + np.arange(9) % 3

    def disagreement(values):
        return np.mean([(a - b) ** 2 for a, b in itertools.permutations(values, 2)])

    observed = np.mean([disagreement(item) for item in ratings.T])
    assert agreement(ratings) == pytest.approx(1 - observed / disagreement(ratings.ravel()))
    assert agreement(ratings[:1]) is agreement(np.ones((3, 9))) is None


def test_a_sheet_reads_the_same_as_a_spreadsheet_saves_it(folder):
    expected = import_ratings(folder)
    for sheet in (folder / "sheets").glob("*.csv"):
        header, *rows = read(sheet)
        rows = [
            [f" {row[4]},0", row[0].upper(), f"{row[3]}.00E+00", "a note"]
            for row in sorted(rows, key=lambda row: row[2])
        ]
        header = ["GRAMMATICALITY", "Item", "Relevance ", "Notes"]
        write(
            sheet.with_name(f"{sheet.stem} done.CSV"), [["Mine"], [], header, *rows, [""] * 4], "utf-16", delimiter=";"
        )
        sheet.unlink()
    assert import_ratings(folder, encoding="utf-16") == expected


def test_every_wrong_cell_is_named_by_sheet_and_row(folder):
    sheet = folder / "sheets" / "rater-2.csv"
    rows = read(sheet)
    rows[1][3], rows[2][4], rows[3][3], rows[4][4], rows[5][0] = "", "6", "-1", "nan", "xxxx-2-0005"
    write(sheet, [*rows, rows[6]])
    status, out, err = attempt("ratings", "import", folder)
    assert (status, out) == (1, "")
    assert err.removeprefix("Error: ").replace(str(sheet), "SHEET").replace(rows[1][0][:4], "code").splitlines() == [
        "SHEET, row 2: relevance is blank, not from 0 to 5",
        "SHEET, row 3: grammaticality is '6', not from 0 to 5",
        "SHEET, row 4: relevance is '-1', not from 0 to 5",
        "SHEET, row 5: grammaticality is 'nan', not from 0 to 5",
        "SHEET, row 6: 'xxxx-2-0005' is not an item of this export",
        "SHEET, row 14: item code-2-0006 was already in SHEET, row 7",
        "SHEET: the row of item code-2-0005 is missing",
    ]


def test_sheets_of_another_export_are_refused_and_none_is_overwritten(ablation, folder, tmp_path):
    export_ratings(ablation, tmp_path / "other", samples=6, seed=1)
    with pytest.raises(UserError, match="not an item of this export"):
        import_ratings(tmp_path / "other", [folder / "sheets" / "rater-1.csv"])
    with pytest.raises(UserError, match="may hold ratings"):
        export_ratings(ablation, folder, samples=6)
    with pytest.raises(UserError, match="from 2 to 12, the size of the test set"):
        export_ratings(ablation, tmp_path / "new")
    with pytest.raises(UserError, match="no headlines of delta"):
        export_ratings(ablation, tmp_path / "new", samples=6, systems=["delta"])


def test_a_blank_sheet_is_passed_over_only_beside_its_filled_copy(folder):
    expected, sheet = import_ratings(folder), folder / "sheets" / "rater-2.csv"
    header, *rows = read(sheet)
    filled = sheet.rename(sheet.with_name("zoe.csv"))
    write(sheet, [header, *([*row[:3], "", ""] for row in rows)])
    assert import_ratings(folder) == expected
    filled.unlink()
    with pytest.raises(UserError, match=r"^[^\n]*rater-2\.csv has no ratings[^\n]*$"):
        import_ratings(folder)


def test_a_rater_is_not_dropped_for_saving_a_workbook(folder):
    expected, sheet = import_ratings(folder), folder / "sheets" / "rater-2.csv"
    sheet.with_suffix(".XLSX").write_bytes(workbook(ratings=read(sheet)))
    assert import_ratings(folder) == expected
    sheet.unlink()
    assert import_ratings(folder) == expected
    sheet.with_suffix(".XLSX").rename(sheet.with_suffix(".ods"))
    with pytest.raises(UserError, match=r"rater-2\.ods is a workbook"):
        import_ratings(folder)


def test_sheets_in_different_encodings_get_advice_that_works(folder):
    sheet = folder / "sheets" / "rater-2.csv"
    write(sheet, read(sheet), "cp1252")
    with pytest.raises(UserError, match=r"rater-2\.csv cannot be decoded.*save them all as CSV in UTF-8"):
        import_ratings(folder)


def test_export_says_that_runs_are_missing(tmp_path, capsys):
    unfinished = write_ablation(tmp_path / "ablation", SOURCES, ["x"] * 12, HEADLINES | {"delta": []})
    export_ratings(unfinished.path, tmp_path / "out", samples=6)
    assert "Not finished yet: 2 of 8 runs" in capsys.readouterr().err


def test_rows_that_were_sorted_without_their_items_are_refused(folder):
    sheet = folder / "sheets" / "rater-2.csv"
    header, *rows = read(sheet)
    rest = sorted((row[1:] for row in rows), key=lambda cells: cells[1])
    write(sheet, [header, *([row[0], *cells] for row, cells in zip(rows, rest, strict=True))])
    with pytest.raises(UserError, match="sorted without `item`") as refusal:
        import_ratings(folder)
    moved = [number for number, (row, cells) in enumerate(zip(rows, rest, strict=True), 2) if row[1:3] != cells[:2]]
    assert [int(number) for number in re.findall(r"rater-2\.csv, row (\d+)", str(refusal.value))] == moved


def test_a_text_that_saving_garbled_is_still_its_items(folder):
    expected, sheet = import_ratings(folder), folder / "sheets" / "rater-2.csv"
    write(sheet, [[cell.replace("é", "Ã©").removeprefix("'") for cell in row] for row in read(sheet)])
    assert import_ratings(folder) == expected
