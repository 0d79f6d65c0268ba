import csv
import gzip
import io
import json
import random
import re

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxsumm.data.formats import json_files
from jaxsumm.data.formats.files import MAX_RECORD_CHARACTERS
from jaxsumm.data.formats.sheets import read_rows
from jaxsumm.errors import UserError
from tests.support.files import arrow, workbook, zipped

PAIRS = [('Ann said, "yes"; then\nleft Zürich.', "NULL"), ("A year ended.", "2020")]
QUOTED = '"Ann said, ""yes""; then\nleft Zürich."'
CLEAN = f"text,title\n{QUOTED},NULL\nA year ended.,2020\n"


def parquet_bytes(columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, row_group_size=1)
    return sink.getvalue()


SHEETS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "semicolons": f"text;title\n{QUOTED};NULL\nA year ended.;2020\n",
    "separator hint": f"sep=;\ntext;title\n{QUOTED};NULL\nA year ended.;2020\n",
    "tabs": f"text\ttitle\n{QUOTED}\tNULL\nA year ended.\t2020\n",
    "pipes": f"text|title\n{QUOTED}|NULL\nA year ended.|2020\n",
    "title rows": 'Desk export, "March\nTitle,\n,\n' + CLEAN,
    "empty rows": f"\ntext,title\n\n{QUOTED},NULL\n,\n  \nA year ended.,2020\n,,,\n",
    "spaces and capitals": f' TEXT , " Title"\n {QUOTED}, NULL \nA year ended. , 2020\n',
    "other columns": f",headline,id,body,\n0,NULL,7,{QUOTED},\n1,2020,8,A year ended.\n",
    "utf-16": CLEAN.encode("utf-16"),
    "joined with marks": f"\ufefftext,title\n{QUOTED},NULL\n\ufeffText,Title\nA year ended.,2020\n",
    "joined files": f"text,title\n{QUOTED},NULL\ntext,title\nA year ended.,2020\n",
}


@pytest.mark.parametrize("name", ["a.csv", "A.TSV.GZ"])
@pytest.mark.parametrize("form", SHEETS)
def test_a_sheet_as_people_save_it_reads_as_the_clean_one(write, read, name, form):
    assert read(write(name, SHEETS[form])) == PAIRS


@pytest.mark.parametrize("separator", ",;\t")
def test_whatever_a_csv_writer_wrote_comes_back(write, read, separator):
    draw = random.Random(1)
    for _ in range(100):
        pairs = [
            tuple(draw.choice('a"') + "".join(draw.choices('ab ",;\n', k=4)) + draw.choice('z"') for _ in range(2))
            for _ in range(3)
        ]
        text = io.StringIO()
        csv.writer(text, delimiter=separator).writerows([("text", "title"), *pairs])
        assert read(write("a.csv", text.getvalue())) == pairs


def test_quotation_marks_are_text_in_a_tsv_that_a_script_joined(write, read):
    pairs = [('"We won," she said.', "Win"), ('"An open quotation', 'Six 9"'), ("Plain.", '"Never"')]
    assert read(write("a.tsv", "".join("\t".join(row) + "\n" for row in [("text", "title"), *pairs]))) == pairs


def test_a_short_row_does_not_turn_stray_quotation_marks_into_one_cell(write, read):
    path = write("a.tsv", 'text\ttitle\n"We won\tWin\nA pipe of 12"\tPipe\nNo title\n')
    assert read(path) == [('"We won', "Win"), ('A pipe of 12"', "Pipe"), ("No title", "")]


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
@pytest.mark.parametrize("indent", [0, 2])
def test_a_json_document_reads_in_each_shape_that_pandas_writes(write, read, orient, indent):
    text = pd.DataFrame(PAIRS, columns=["text", "title"]).to_json(orient=orient, indent=indent)
    assert read(write("a.json", text)) == PAIRS


def test_json_documents_as_scripts_write_them(write, read, read_splits, tmp_path):
    records = [{"text": text, "title": title} for text, title in PAIRS]
    columns = {name: [record[name] for record in records] for name in records[0]}
    write("folder/settings.json", '{"seed": 1}')
    write("folder/news.json", json.dumps(columns))
    assert read(tmp_path / "folder") == read(write("a.jsonl", json.dumps(records))) == PAIRS
    assert read(write("one.json", json.dumps(records[0], indent=1))) == PAIRS[:1]
    splits = read_splits(write("a.json", json.dumps({"train": records[:1], "dev": records[1:]})))
    assert splits == {"train": PAIRS[:1], "valid": PAIRS[1:]}


def test_a_json_document_has_a_limit(write, read, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_DOCUMENT_CHARACTERS", 20)
    with pytest.raises(UserError, match=r"limit of 20 characters\. Save it as JSON Lines"):
        read(write("a.json", json.dumps([{"text": "a", "title": "b"}])))


def test_workbooks_and_arrow_files(write, read):
    rows = [["Desk export"], [], [None, " Text", "TITLE"], [1, *PAIRS[0]], [], [2, "A year ended.", 2020]]
    columns = dict(zip(["text", "title"], zip(*PAIRS, strict=True), strict=True))
    files = {
        "a.xlsx": workbook(notes=[["About"]], news=rows),
        "a.zip": zipped({"news.xlsx": workbook(news=rows)}),
        "a.arrow": arrow(columns),
        "a.feather": arrow(columns, pa.ipc.new_file),
    }
    assert [read(write(name, content)) for name, content in files.items()] == [PAIRS] * len(files)


@pytest.mark.parametrize("save", ["to_json", "to_csv", "to_parquet"])
def test_a_list_is_one_text_in_a_column_of_tokens_and_several_elsewhere(read, tmp_path, save):
    def saved(titles):
        path = tmp_path / f"a.{save.removeprefix('to_')}"
        getattr(pd.DataFrame({"text": [["It", "is", "n't"], ["b"]], "title": titles}), save)(path)
        return read(path)

    assert saved([["Mill", "is", "shut"], ["Mill", "opens"]]) == [("It is n't", "Mill is shut"), ("b", "Mill opens")]
    assert saved([["", "Mill is shut", "Shut"], ["Open"]]) == [("It is n't", "Mill is shut", "Shut"), ("b", "Open")]
    assert saved([["工厂今天关闭"] * 3, ["工厂"]])[0] == ("It is n't", *["工厂今天关闭"] * 3)


def test_numbered_columns_and_lists_of_token_lists_are_several_references(write, read):
    assert read(write("a.csv", "text,Summary 1,summary_2\na,b,c\nd,,e\n")) == [("a", "b", "c"), ("d", "e")]
    assert read(write("a.csv", "text,ref0,ref1,title\na,b,c,d\n")) == [("a", "d")]
    assert read(write("a.jsonl", '{"text": "a", "references": [["b", "c"], ["d"]]}')) == [("a", "b c", "d")]


def test_rows_are_numbered_as_a_spreadsheet_shows_them(write):
    path = write("ratings.csv", 'Ratings\n\nItem; Score ;note\n"a\nb";1\n;;\nc; 2 ;fine\n')
    assert list(read_rows(path, ["score", "item"])) == [
        (4, {"score": "1", "item": "a\nb"}),
        (6, {"score": "2", "item": "c"}),
    ]


def test_json_lines_as_programs_write_them(write, read):
    text = (
        '\ufeff{"Document ": "No title."}\r\n\n'
        '{"Document ": "A year ended.", "SUMMARY": 2020}\n'
        '{"summary": 1.50, "document": "Half \\ud83d an emoji\u2028here."}\n'
        '{"summary": ["One", "Two"], "document": ["First.", "Second."], "more": {"a": [1]}}\n'
        '{"summary": NaN, "document": null}\n{}\n'
    )
    assert read(write("a.jsonl.gz", text)) == [
        ("No title.", ""),
        ("A year ended.", "2020"),
        ("Half \ufffd an emoji\u2028here.", "1.50"),
        ("First.\nSecond.", "One", "Two"),
    ]


def test_parquet_plain_gzipped_or_only_named_so(write, read, tmp_path):
    content = parquet_bytes({"Article": ["A year ended.", None, "No title."], "Highlights": [2020, None, None]})
    (tmp_path / "pandas.parquet.gz").write_bytes(content)
    for path in (write("a.parquet", content), write("a.parquet.gz", content), tmp_path / "pandas.parquet.gz"):
        assert read(path) == [("A year ended.", "2020"), ("No title.", "")]


def test_a_parquet_list_holds_several_references(write, read):
    assert read(write("a.parquet", parquet_bytes({"text": ["a"], "references": [["b", "c"]]}))) == [("a", "b", "c")]


def test_keys_name_other_columns(write, read):
    path = write("a.csv", "Lead Paragraph,summary,title\na,b,c\n")
    assert read(path, source_column="lead_paragraph", target_column="TITLE") == [("a", "c")]
    assert read(path, source_column="summary") == [("b", "c")]


def test_an_agency_column_named_source_is_not_taken_for_the_text(write, read):
    path = write("a.csv", "source,body,headline\nWire,a,b\n")
    with pytest.raises(UserError, match=r"'source' and 'body'.*data\.source_column"):
        read(path)
    assert read(path, source_column="body") == [("a", "b")]
    assert read(write("b.csv", "title,source,target\nc,a,b\n")) == [("a", "b")]
    for label in "Wire", "https://wire.example/business/2020/the-mill-is-shut.html":
        with pytest.raises(UserError, match="'source' and 'text'"):
            read(write("c.csv", f"source,text,target\n{label},The mill is shut.,b\n"))
    lead = "The mill on the river was shut on Monday, its owner said."
    assert read(write("d.tsv", f"source\ttext\ttarget\n{lead}\t{lead} More.\tb\n")) == [(lead, "b")]


GOOD = '{"text": "a", "title": "b"}\n'


def nested(levels):
    return '{"text": "' + "[" * 200 + '", "title": "b", "x": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}\n"


def test_json_may_nest_to_the_limit(write, read):
    assert read(write("a.jsonl", nested(100))) == [("[" * 200, "b")]


BAD_TABLES = {
    "malformed.jsonl": (GOOD + "\n" + GOOD[:-3] + "\n", "line 3: malformed JSON"),
    "joined.jsonl": (GOOD.strip() + GOOD, "line 1: malformed JSON"),
    "texts.json": ('["a", "b"]', "record 1: not a JSON object"),
    "cut.json": ('[\n{"text": "a",\n', "line [23]: malformed JSON"),
    "ragged.json": ('{"text": ["a", "b"], "title": ["c"]}', "columns must be of equal length"),
    "ids.jsonl": ('{"text": "a", "title": [17, 5, 2]}', "line 1: .* not token ids"),
    "reordered.csv": ("text,title\na,b\ntitle,text\nc,d\n", "row 3 repeats the header with its columns in another"),
    "two.xlsx": (workbook(a=[("text", "title")], b=[("body", "title")]), "several sheets that could be meant"),
    "other.xlsx": (zipped({"a.txt": ""}), "cannot be read as a workbook"),
    "text.arrow": ("text,title\n", "cannot be read as Arrow"),
    "deep.jsonl": (GOOD + nested(101), "line 2: .* limit of 100 levels"),
    "endless.jsonl": ('{"a":' * 100_000, "line 1: .* limit of 100 levels"),
    "object.jsonl": ('{"text": {"en": "a"}, "title": "b"}', "line 1: .* must each be text"),
    "nothing.jsonl": ("\n", "is empty"),
    "nothing.csv": (",,\n", "is empty"),
    "header.csv": ("text,title\n", "holds no pairs"),
    "names.csv": ("Export\nlead;title\na;b\n", r"Its columns are: 'lead', 'title'.*data\.source_column"),
    "twice.csv": ("text,title,Title\na,b,c\n", r"'title' and 'Title'.*data\.target_column"),
    "comma.csv": ("text,title\na,b\nwell, then,c\n", "row 3: 3 cells under a header of 2"),
    "quote.csv": ('text,title\n"a,b\nc,d\n', "row 2: a quoted cell does not end"),
    "text.parquet": ("text,title\n", "cannot be read as Parquet"),
    "cp1252.csv": (CLEAN.encode("cp1252"), "--encoding"),
}


@pytest.mark.parametrize("name", BAD_TABLES)
def test_a_bad_table_gets_a_message_with_its_name_and_row(write, read, name):
    content, message = BAD_TABLES[name]
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(write(name, content))


def test_a_record_of_many_lines_or_in_parquet_meets_the_same_limit(write, read, tmp_path):
    half = ("x" * 9_999 + "\n") * 501
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(f'text,title\n"{half}","{half}"\n'.encode(), 1))
    parquet = write("a.parquet", parquet_bytes({"text": ["a", "x" * (MAX_RECORD_CHARACTERS + 1)], "title": ["b", "c"]}))
    for path in (tmp_path / "a.csv.gz", parquet):
        with pytest.raises(UserError, match=r"row 2: .* limit of 10,000,000"):
            read(path)


BARE = [(f"Mill {number}, by the river, was shut on Monday.", f"Mill {number} shut") for number in range(3)]
WITHOUT_HEADER = {
    "a.tsv": "".join(f"{source}\t{target}\n" for source, target in BARE),
    "ids.tsv": "".join(f"{number}\t{target}\t{source}\n" for number, (source, target) in enumerate(BARE, 2)),
    "a.csv": "\n" + "".join(f'"{source}",{target}\n' for source, target in BARE),
    "tabs.csv": "".join(f"{source}\t{target}\n" for source, target in BARE),
    "semicolons.csv": "".join(f"{source};{target}\n" for source, target in BARE),
}


@pytest.mark.parametrize("name", [*WITHOUT_HEADER, "a.xlsx"])
def test_a_missing_header_is_named_and_the_advice_reads_every_row(write, read, name):
    path = write(name, WITHOUT_HEADER.get(name) or workbook(Sheet=BARE))
    with pytest.raises(UserError, match="seems to have no header") as refusal:
        read(path)
    assert read(path, **dict(re.findall(r"data\.(\w+)=(\d)", str(refusal.value)))) == BARE


def test_a_header_is_not_read_as_a_pair_when_columns_are_given_by_number(write, read):
    for header, numbers in [("text\ttitle", "12"), ("Export\ntext\ttitle", "12"), ("0\t1", "01")]:
        path = write("a.tsv", f"{header}\n{WITHOUT_HEADER['a.tsv']}")
        assert read(path, source_column=numbers[0], target_column=numbers[1]) == BARE
    with pytest.raises(UserError, match=r"no column named '1'\. Its columns are: 'id', 'title', 'text'"):
        read(write("a.tsv", f"id\ttitle\ttext\n{WITHOUT_HEADER['ids.tsv']}"), source_column="1", target_column="2")
