import io
import json
import os

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats.sheets import spreadsheet_text
from jaxsumm.data.formats.tables import add_columns, is_table
from jaxsumm.errors import UserError
from tests.support.files import arrow, workbook, zipped


def shout(chunks):
    return ([[source.upper()] for source in sources] for sources in chunks)


def extended(path, names=("headline",), compute=shout, **settings):
    output = io.BytesIO()
    add_columns(path, DataConfig(**settings), names, compute, output)
    return output.getvalue().decode()


def test_a_sheet_comes_back_with_its_separator_mark_and_cells(write):
    path = write("a.csv.gz", '\ufeffExport\r\nid;Text\r\n007;"é;\r\nb"\r\n;\r\n8;\r\n')
    assert extended(path) == '\ufeffid;Text;headline\n007;"é;\nb";"É;\nB"\n8;;\n'


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_sheet_in_another_encoding_comes_back_marked_as_utf_8(write, encoding):
    path = write("a.csv", "id;text\n1;é\n".encode(encoding))
    assert extended(path, encoding=encoding) == "\ufeffid;text;headline\n1;é;É\n"


def test_a_row_that_says_article_is_not_taken_for_the_header(write):
    rows = "1,article,Nurses walked off the job on Wednesday in a dispute over pay.\n2,story,Rain.\n"
    with pytest.raises(UserError, match=r"Its columns are: 'id', 'type', 'lead'.*data\.source_column"):
        extended(write("a.csv", "id,type,lead\n" + rows))
    title = "All that the news desk wrote in the first week of March\n"
    assert extended(write("b.csv", title + "id,type,text\n" + rows)).endswith("2,story,Rain.,RAIN.\n")


def test_a_single_column_keeps_its_commas(write):
    assert extended(write("a.csv", 'text\na, b\n"c, d"\n')) == 'text,headline\n"a, b","A, B"\n"c, d","C, D"\n'


def test_an_existing_column_stays_and_missing_cells_are_empty(write):
    path = write("a.tsv", "text\tHeadline 1\na\told\n")
    assert extended(path, ["headline_1", "headline_2"]) == (
        "text\tHeadline 1\tnew_headline_1\tnew_headline_2\na\told\tA\t\n"
    )


def test_no_cell_of_a_sheet_is_a_formula(write):
    assert extended(write("a.csv", "text,=b\n=a1,-5\n")) == "text,'=b,headline\n'=a1,-5,'=A1\n"


@pytest.mark.parametrize(
    "cell", ["=1+1", "+a", "-2+3", "@SUM(A1)", " =a", "\t1", "\r=a", "-lrb- a", "＝a", "+1 - 2", "@a|b!c"]
)
def test_a_formula_becomes_text(cell):
    assert spreadsheet_text(cell) == "'" + cell


@pytest.mark.parametrize(
    "cell", ["-5", "+1.5", "-1,200.50", "-.5", "-1e-3", "-3%", "-", "", "a=b", "+1 (555) 010-0100", "@desk"]
)
def test_numbers_and_text_stay_as_they_are(cell):
    assert spreadsheet_text(cell) == cell


def test_other_cells_come_back_as_they_were(write):
    path = write("a.csv", 'text,phone,handle,note\n a,+1 555 0100,@desk,  indented \nb, "c, d",,\n')
    assert extended(path).splitlines()[1:] == [" a,+1 555 0100,@desk,  indented ,A", 'b,"c, d",,,B']


def test_an_agency_is_not_summarised_for_having_a_target_beside_it(write):
    with pytest.raises(UserError, match=r"'source' and 'text'.*data\.source_column"):
        extended(write("a.csv", "source,text,target\nWire,The mill is shut.,\n"))


def test_a_json_document_comes_back_as_an_array_even_from_an_archive(write):
    path = write("a.zip", zipped({"a.json": '{"id": [1], "text": ["a"]}'}))
    assert is_table(path)
    assert json.loads(extended(path)) == [{"id": 1, "text": "a", "headline": "A"}]


def test_a_workbook_keeps_its_cells_and_gets_no_new_formula(write):
    path = write("a.xlsx", workbook(news=[["Export"], ["id", "text"], [7, "a"], [], ["=1+1", "b"]]))
    output = io.BytesIO()
    add_columns(
        path, DataConfig(), ["headline"], lambda chunks: ([[f"={text}"] for text in texts] for texts in chunks), output
    )
    sheet = openpyxl.load_workbook(output)["news"]
    assert list(sheet.values)[1:] == [("id", "text", "headline"), (7, "a", "=a"), (None,) * 3, ("=1+1", "b", "=b")]
    assert (sheet["A5"].data_type, sheet["C5"].data_type) == ("f", "s")


def test_arrow_comes_back_as_arrow(write):
    output = io.BytesIO()
    add_columns(write("a.arrow", arrow({"text": ["a"]})), DataConfig(), ["headline"], shout, output)
    assert pa.ipc.open_stream(output.getvalue()).read_all().to_pylist() == [{"text": "a", "headline": "A"}]


def test_json_lines_keep_their_own_text(write):
    path = write("a.jsonl", '{"text":"=\\u00e9", "n": 1.50 }\n\n{}\n{"text": "b", "headline": null}\n')
    assert extended(path).splitlines() == [
        '{"text":"=\\u00e9", "n": 1.50, "new_headline": "=É"}',
        '{"new_headline": ""}',
        '{"text": "b", "headline": null, "new_headline": "B"}',
    ]


def test_parquet_keeps_its_types_even_into_a_pipe(tmp_path):
    table = pa.table({"id": pa.array([1, 2], pa.int8()), "body": ["a", None]})
    pq.write_table(table, tmp_path / "a.parquet")
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as source:
        with os.fdopen(writer, "wb") as sink:
            add_columns(str(tmp_path / "a.parquet"), DataConfig(), ["headline"], shout, sink)
        assert pq.read_table(pa.BufferReader(source.read())) == table.append_column("headline", [["A", ""]])


def test_a_long_table_is_computed_in_chunks(write):
    sizes = []

    def compute(chunks):
        return shout(sizes.append(len(sources)) or sources for sources in chunks)

    result = extended(write("a.csv", "text\n" + "".join(f"a{n}\n" for n in range(2000))), compute=compute)
    assert result.splitlines()[1:] == [f"a{n},A{n}" for n in range(2000)]
    assert max(sizes) < 1000


def test_a_sheet_with_no_header_comes_back_with_none(write):
    assert extended(write("a.tsv", "7\tRain.\n8\tSun.\n"), source_column="2") == "7\tRain.\tRAIN.\n8\tSun.\tSUN.\n"
    output, path = io.BytesIO(), write("a.xlsx", workbook(News=[["7", "Rain."], ["8", "Sun."]]))
    add_columns(path, DataConfig(source_column="2"), ["headline"], shout, output)
    assert list(openpyxl.load_workbook(output)["News"].values) == [("7", "Rain.", "RAIN."), ("8", "Sun.", "SUN.")]
