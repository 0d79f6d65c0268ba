import csv
import io

from markdown_it import MarkdownIt

from jaxsumm.experiments.tables import Cell, Table

NAMES = ["<b>", "=1+1", "$5 & 10%", "[/x]", "a|b_c_ *d* `e`", "![f](g)", "\\input{x} #~^--", "é\x1b[2J\nnew"]
TABLE = Table(
    "names",
    "From <b>\n\\x",
    "A note.",
    ["System", "Score"],
    [[Cell(name), Cell("−1.50", "± 0.25", name == "<b>", {"": -1.5, "sd": 0.25})] for name in NAMES],
)
SHOWN = [*NAMES[:-1], "é\\x1b[2J new"]


def test_csv_has_numbers_in_columns_and_no_formula():
    header, *rows = csv.reader(io.StringIO(TABLE.as_csv().decode("utf-8-sig")))
    assert header == ["System", "Score", "Score sd"]
    assert rows == [["'=1+1" if name == "=1+1" else name, "-1.5", "0.25"] for name in SHOWN]


def test_a_markdown_reader_finds_the_text_and_no_markup():
    tokens = MarkdownIt("commonmark").enable("table").parse(TABLE.as_markdown())
    cells = [token.children for token in tokens if token.type == "inline"][3:-1]
    assert [[(part.type, part.content) for part in cell] for cell in cells[::2]] == [[("text", name)] for name in SHOWN]
    assert ["strong_open" in [part.type for part in cell] for cell in cells[1::2]] == [True] + [False] * 7


def test_latex_spells_out_every_special_character():
    lines = TABLE.as_latex().splitlines()
    assert lines[0] == "% From <b> \\x. A note."
    rows = [line for line in lines if " & " in line][1:]
    assert rows[0].startswith(r"\textless{}b\textgreater{} & ")
    assert [r"\textbf{$-$1.50}" in row for row in rows] == [True] + [False] * 7
    names = [row.partition(" & ")[0] for row in rows]
    assert names[2:4] == [r"\$5 \& 10\%", "{[}/x{]}"]
    assert names[6] == r"\textbackslash{}input\{x\} \#\textasciitilde{}\textasciicircum{}-{}-"


def test_the_terminal_gets_one_plain_line_a_row():
    lines = TABLE.as_text().splitlines()
    assert [line.partition("  ")[0] for line in lines[2:-1]] == SHOWN
    assert lines[2].endswith("−1.50 ± 0.25 *")
