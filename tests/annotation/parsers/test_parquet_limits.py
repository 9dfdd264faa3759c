"""Limits on the rows and row groups of a Parquet file."""

import pyarrow.parquet
import pytest

from annotation.domain.exceptions import InvalidInputError
from annotation.parsers import parquet, tables
from annotation.parsers.file_formats import read_table_file

SCHEMA = tables.FieldSchema({"id": "", "text": ""})


def read_texts(directory, texts, **options):
    table = pyarrow.table({"id": range(len(texts)), "text": texts})
    pyarrow.parquet.write_table(table, path := directory / "a.parquet", **options)
    return read_table_file(path, SCHEMA)


def test_row_group_of_large_rows_is_refused_until_it_is_split(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_PAGE_BYTES", 50_000)
    texts = [f"{index:1000}" for index in range(60)]
    with pytest.raises(InvalidInputError, match="smaller row groups"):
        read_texts(tmp_path, texts)
    assert len(read_texts(tmp_path, texts, row_group_size=30).rows) == 60


def test_large_row_group_of_small_rows_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_PAGE_BYTES", 50_000)
    assert len(read_texts(tmp_path, [f"{index:020}" for index in range(3000)]).rows) == 3000


def test_long_text_invalidates_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROW_LENGTH", 500)
    assert [row for row, _ in read_texts(tmp_path, ["a", "b" * 501, "c"]).problems] == [2]
