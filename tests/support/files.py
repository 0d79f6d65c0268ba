"""The bytes of files in formats that are not text."""

import io
import tarfile
import zipfile

import openpyxl
import pyarrow as pa


def workbook(**sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    book.save(saved)
    return saved.getvalue()


def arrow(columns, writer=pa.ipc.new_stream):
    table, saved = pa.table(columns), io.BytesIO()
    with writer(saved, table.schema) as stream:
        stream.write_table(table)
    return saved.getvalue()


def zipped(files):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return saved.getvalue()


def tarred(files):
    saved = io.BytesIO()
    with tarfile.open(fileobj=saved, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return saved.getvalue()
