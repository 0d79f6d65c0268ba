import gzip
import os
import random
import sys
from pathlib import Path
from threading import Timer
from types import SimpleNamespace

import pytest

from jaxsumm.data.formats import files
from jaxsumm.data.formats.files import MAX_RECORD_CHARACTERS, read_line_chunks, read_lines
from jaxsumm.data.parallel import map_on_threads
from jaxsumm.errors import UserError
from tests.support.files import tarred, zipped


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "a.bz2", "a.txt.XZ", "a.txt.zst"])
def test_only_lf_and_crlf_end_a_line_of_a_file_that_has_them(write, name):
    path = write(name, "\ufeffone\u2028still\x0cone\rtoo\r\n\ntwo \nlast")
    assert list(read_lines(path)) == ["one\u2028still\x0cone\rtoo", "", "two ", "last"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_do_not_depend_on_where_blocks_end(write, monkeypatch, encoding):
    draw = random.Random(0)
    for size in range(1, 12):
        monkeypatch.setattr(files, "_BLOCK_BYTES", size)
        expected = ["".join(draw.choices("aé€😀 ", k=draw.randrange(6))) for _ in range(20)]
        text = "".join(line + draw.choice(["\n", "\r\n"]) for line in expected)
        assert list(read_lines(write("a.txt", text.encode(encoding)), encoding.removesuffix("-sig"))) == expected


@pytest.mark.parametrize("end", ["", "\r", "\n", "\r\n"])
def test_cr_ends_the_lines_of_a_file_that_has_no_others(write, end):
    assert list(read_lines(write("a.txt", "one\r\rtwo" + end))) == ["one", "", "two"]


def test_a_file_with_cr_line_ends_may_be_longer_than_a_line_may(write):
    assert sum(1 for _ in read_lines(write("a.txt", ("x" * 9_999 + "\r") * 1_100))) == 1_100


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_gives_the_encoding_and_is_no_text_where_files_were_joined(write, encoding):
    path = write("a.txt", "café\n".encode(encoding) + "two\n".encode(encoding))
    assert list(read_lines(path)) == list(read_lines(path, "cp1252")) == ["café", "two"]


def test_an_archive_stands_for_its_only_file(write):
    assert list(read_lines(write("a.zip", zipped({"in/a.txt": "a", "__MACOSX/._a.txt": ""})))) == ["a"]
    path = write("b.zip", zipped({"a.txt": "a", "b.txt": "b"}))
    assert list(read_lines(f"{path}/b.txt")) == ["b"]
    with pytest.raises(UserError, match=r"holds 2 files. Name one, such as .*b\.zip/a\.txt"):
        list(read_lines(path))
    with pytest.raises(UserError, match=r"c\.txt: the archive has no such file"):
        list(read_lines(f"{path}/c.txt"))


@pytest.mark.parametrize("name", ["a.bz2", "a.xz", "a.zst", "a.zip", "a.tar.gz"])
def test_no_cut_file_passes_for_a_short_one(write, name):
    pack = {"a.zip": zipped, "a.tar.gz": tarred}.get(name, lambda files: files["a.txt"])
    path = Path(write(name, pack({"a.txt": "".join(f"{number}\n" for number in range(999))})))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match=name):
        list(read_lines(str(path)))


def test_chunks_hold_every_line_once(write):
    chunks = read_line_chunks(write("a.txt", "1\n2\n3\n4\n5"), "utf-8", 2)
    assert list(filter(None, chunks)) == [["1", "2"], ["3", "4"], ["5"]]


def test_a_chunk_is_filled_from_many_blocks_and_is_given_before_a_later_fault(write):
    chunks = read_line_chunks(write("a.txt", (b"x" * 1023 + b"\n") * 320 + b"\xff\n"), "utf-8", 200)
    assert [len(next(chunks)) for _ in range(3)] == [200, 120, 0]
    with pytest.raises(UserError, match="decoded"):
        next(chunks)


@pytest.mark.parametrize("path", [None, "-"])
def test_a_pipe_gets_an_answer_before_it_sends_more(monkeypatch, path):
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as source, os.fdopen(writer, "wb", buffering=0) as sink:
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=source))
        deadline = Timer(60, sink.close)  # A reader that asks for too much fails, where it would have hung.
        deadline.start()
        answers = map_on_threads("".join, read_line_chunks(path, "utf-8", 32))
        sink.write(b"a\nb")
        assert next(answers) == "a"
        sink.write(b"c\n")
        assert next(answers) == "bc"
        sink.write(b"\xff")
        with pytest.raises(UserError, match="standard input"):
            next(answers)
        deadline.cancel()


def test_undecodable_bytes_name_the_file_and_the_option(write):
    path = write("old.txt", "café\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"old\.txt.*--encoding"):
        list(read_lines(path))
    assert list(read_lines(path, "cp1252")) == ["café"]


@pytest.mark.parametrize("encoding", ["utf-99", "hex"])
def test_an_unknown_encoding_is_named(write, encoding):
    with pytest.raises(UserError, match=f"'{encoding}' is not a text encoding"):
        list(read_lines(write("a.txt", "a"), encoding))


def test_a_missing_or_cut_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*absent\.txt"):
        list(read_lines(str(tmp_path / "absent.txt")))
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"a\n" * 100)[:-10])
    with pytest.raises(UserError, match=r"cut\.gz is not a whole gzip file"):
        list(read_lines(str(tmp_path / "cut.gz")))


def test_an_endless_line_is_refused_at_the_limit(write):
    assert len(next(read_lines(write("a.txt", "x" * MAX_RECORD_CHARACTERS + "\n")))) == MAX_RECORD_CHARACTERS
    with pytest.raises(UserError, match=r"/dev/zero, line 1: .* limit of 10,000,000"):
        list(read_lines("/dev/zero"))
