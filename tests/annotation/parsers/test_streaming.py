"""Files are read in pieces, with the same result as when they are read whole, and in bounded memory."""

import csv
import io
import json
import tracemalloc
from unittest.mock import patch

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotation.domain.exceptions import InvalidInputError
from annotation.parsers import case_index, import_results, json_stream, json_tables, spool, tables, text_decoding
from annotation.parsers.case_file import parse_case_drafts
from annotation.parsers.case_index import CaseIndex, IndexedCase
from annotation.parsers.file_formats import read_table_file
from annotation.parsers.import_results import InvalidRowError, RowProblem, RowProblems
from annotation.parsers.record_mapping import read_mapped_file
from annotation.parsers.spool import SharedObject, Spool, SpooledDict, SpooledGroups

SCHEMA = tables.FieldSchema({"id": "", "text": ""})
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | st.text(max_size=30),
    lambda values: st.lists(values, max_size=5) | st.dictionaries(st.text(max_size=3), values, max_size=5),
)
RECORDS = [{"id": f"c{index}", "text": f"Text {index} " * 9} for index in range(70)]


def decode_or_describe_error(decode, text):
    try:
        return decode(text)
    except ValueError as error:
        return ValueError, str(error).partition(" (char")[0].rpartition(": ")[2]


def decode_in_pieces(text):
    with patch.multiple(json_stream, _LOOKAHEAD_LENGTH=8, _BATCH_LENGTH=8):
        return json_stream.load_into_memory(json_stream.load_json_document(io.StringIO(text)))


@given(JSON_VALUES, st.sampled_from([None, 1]))
def test_json_stream_equals_json_loads(value, indent):
    assert decode_in_pieces(json.dumps(value, indent=indent)) == value


@pytest.mark.parametrize("suffix", ['{"a" 1}]', "1 2]", "{1: 2}]", "1]\n\n x", "nope]", '"open', ""])
def test_json_stream_reports_line_and_column_of_error(suffix):
    text = "[\n" + '{"a": [1, 2, 3]},\n' * 3 + " " * 40 + suffix
    assert decode_or_describe_error(decode_in_pieces, text) == decode_or_describe_error(json.loads, text)


@pytest.mark.parametrize(
    "document",
    [
        RECORDS,
        {"version": 1, "data": RECORDS},
        {record["id"]: {"text": record["text"]} for record in RECORDS},
        {name: {str(index): record[name] for index, record in enumerate(RECORDS)} for name in ("id", "text")},
        [{"questions": RECORDS[:30]}, {"questions": RECORDS[30:]}],
    ],
    ids=["list", "wrapped", "keyed", "columns", "groups"],
)
@pytest.mark.parametrize("lookahead_length", [50, 500, 2**20])
def test_json_layout_gives_same_rows_at_any_size(tmp_path, monkeypatch, document, lookahead_length):
    monkeypatch.setattr(json_stream, "_LOOKAHEAD_LENGTH", lookahead_length)
    (path := tmp_path / "a.json").write_text(json.dumps(document))
    expected = [record | {"text": record["text"].strip()} for record in RECORDS]
    assert [row for _, row in read_table_file(path, SCHEMA).rows] == expected


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_json_record_with_too_many_values_invalidates_its_row(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(json_stream, "_LOOKAHEAD_LENGTH", 100)
    monkeypatch.setattr(tables, "MAX_ROW_VALUE_COUNT", 100)
    records = [{"id": "a", "text": [0] * 200}, {"id": "b"}]
    content = json.dumps(records) if suffix == "json" else "\n".join(map(json.dumps, records))
    (path := tmp_path / f"a.{suffix}").write_text(content)
    table = read_table_file(path, SCHEMA)
    assert ([row for row, _ in table.problems], list(table.iter_values("id"))) == ([1], ["b"])


def test_json_columns_are_transposed_in_batches_within_the_row_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(json_tables, "_TRANSPOSED_BATCH_LENGTH", 30)
    texts = ["a" * length for length in (1, 2, 95, 3, 40, 1)]
    (path := tmp_path / "a.json").write_text(json.dumps({name: dict(enumerate(texts)) for name in ("id", "text")}))
    assert [row for _, row in read_table_file(path, SCHEMA).rows] == [{"id": text, "text": text} for text in texts]
    monkeypatch.setattr(tables, "MAX_ROW_LENGTH", 150)
    with pytest.raises(InvalidInputError, match="A row is longer"):
        read_table_file(path, SCHEMA)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([{name * 60: 1} for name in "abc"], "column names"),
        ([{"exam": "a" * 90, "questions": [{"id": 1}] * 20}], "unpacks to more"),
        ({"id": {"0": "a", "1": "b"}, "text": {"0": "c"}}, "different row numbers"),
    ],
)
def test_json_that_is_large_only_in_total_is_refused(tmp_path, monkeypatch, document, cause):
    monkeypatch.setattr(tables, "MAX_ROW_LENGTH", 150)
    monkeypatch.setattr(tables, "MAX_FILE_BYTES", 1500)
    (path := tmp_path / "a.json").write_text(json.dumps(document))
    with pytest.raises(InvalidInputError, match=cause):
        read_table_file(path, SCHEMA)


def test_encoding_error_names_line_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(text_decoding, "_CHUNK_SIZE", 3)
    (path := tmp_path / "a.csv").write_bytes("id\r\n≤\r\n≥\rb\r\n".encode() + b"\xb2")
    with pytest.raises(InvalidInputError, match="line 5 has the byte 0xB2"):
        read_table_file(path, SCHEMA)


def test_wide_file_over_record_limit_is_refused_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROW_COUNT", 5)
    (path := tmp_path / "a.csv").write_text("id,text1,text2\n" + "a,b,c\n" * 3)
    with pytest.raises(InvalidInputError, match="more than 5 rows"):
        next(read_mapped_file(path, SCHEMA, lambda mapper: dict, mapping={"text": "text{n}"})[0].iter_records())


CASE_ROW = {"id": "a", "text": "A man has a fever. What next?", "A": "Wait", "B": "X-ray", "answer": "A"}


def parse_case_rows(path, rows, **options):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        path.write_text("\n".join(map(",".join, [rows[0], *(row.values() for row in rows)])))
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    return parse_case_drafts("relevance", path, **options)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_file_is_refused_after_a_sample_of_invalid_rows(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(tables, "SAMPLE_ROW_COUNT", 5)
    path, invalid_row, trace = tmp_path / f"a.{suffix}", CASE_ROW | {"A": "", "B": ""}, tables.ParseTrace()
    with pytest.raises(InvalidInputError, match="none of the first 5 rows"):
        parse_case_rows(path, [invalid_row] * 5 + [CASE_ROW] * 5, trace=trace)
    assert len(trace.mapper.table.rows) == 5
    parsed = parse_case_rows(path, [invalid_row] * 4 + [CASE_ROW] + [invalid_row] * 9)
    assert (len(parsed.valid), parsed.problems.row_count) == (1, 13)


def test_json_column_can_first_occur_after_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "SAMPLE_ROW_COUNT", 2)
    rows = [CASE_ROW] * 3 + [CASE_ROW | {"bank": "late"}]
    parsed = parse_case_rows(tmp_path / "a.jsonl", rows, mapping={"source": "bank"})
    assert [draft.source for _, draft in parsed.valid][-1] == "late"


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl"])
def test_memory_use_is_below_file_size(tmp_path, suffix):
    records = ({"id": str(index), "text": f"{index:6}" * 5000} for index in range(800))
    with (path := tmp_path / f"a.{suffix}").open("w") as file:
        if suffix == "csv":
            csv.writer(file).writerows([("id", "text"), *(record.values() for record in records)])
        else:
            file.write(json.dumps(list(records)) if suffix == "json" else "\n".join(map(json.dumps, records)))
    tracemalloc.start()
    try:
        row_count = sum(1 for _ in read_table_file(path, SCHEMA).rows)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert row_count == 800
    assert peak_bytes < path.stat().st_size / 2


@given(st.lists(JSON_VALUES), st.integers(1, 5))
def test_spool_iterates_like_list(items, batch_size):
    with patch.multiple(spool, _CHUNK_BYTES=30, _MAX_MEMORY_BYTES=60, _BATCH_BYTES=90):
        spooled = Spool(items)
        batches = list(spooled.iter_batches(batch_size))
    assert list(zip(spooled, spooled, strict=True)) == list(zip(items, items, strict=True))
    assert [item for batch in batches for item in batch] == items
    assert len(spooled) == len(items) and all(0 < len(batch) <= batch_size for batch in batches)


def test_spool_copies_values_but_not_shared_objects():
    values, shared = [], SharedObject()
    [(loaded_values, loaded_shared)] = Spool([(values, shared)])
    assert loaded_values is not values and loaded_shared is shared


VALUES = st.integers() | st.text(max_size=3).map(lambda text: text * 2000)


@given(st.lists(st.tuples(st.tuples(st.text(max_size=1), st.integers(0, 2)), VALUES, st.booleans())))
def test_spooled_dict_behaves_like_dict(operations):
    spooled, expected = SpooledDict(), {}
    for key, value, is_assignment in operations:
        assert (key in spooled) == (key in expected)
        if is_assignment:
            spooled[key] = expected[key] = value
        assert spooled.setdefault(key, value) == expected.setdefault(key, value)
    assert (list(spooled.iter_items()), len(spooled)) == (list(expected.items()), len(expected))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers())))
def test_spooled_groups_collect_values_in_order(pairs):
    with patch.object(spool, "_GROUP_BATCH_SIZE", 2):
        groups = SpooledGroups(pairs)
    assert list(groups.items()) == [(key, [value for other, value in pairs if other == key]) for key in dict(pairs)]
    assert groups[4] == [] and 4 not in groups


def build_case_index(*names):
    return CaseIndex(IndexedCase(pk, name, "", 1, {"A": "a" * 1000}, "A", 0) for pk, name in enumerate(names))


def test_case_index_prefers_exact_name_and_returns_the_same_object():
    index = build_case_index("a", "A", "7")
    assert [index.find_case(name, None).pk for name in ("A", "a", "7.0")] == [1, 0, 2]
    assert index.find_case("7", "") is index.find_case("7.0", "original")
    with pytest.raises(InvalidRowError):
        index.find_case("a.", None)
    assert index and not build_case_index()


@pytest.mark.parametrize(("name", "limit"), [("_MAX_CASE_COUNT", 2), ("_MAX_OPTION_BYTES", 2500)])
def test_case_index_limits_only_the_cases_that_are_referred_to(monkeypatch, name, limit):
    monkeypatch.setattr(case_index, name, limit)
    index = build_case_index(*"abcde")
    assert [index.find_case(name, None).pk for name in "abab"] == [0, 1, 0, 1]
    with pytest.raises(InvalidInputError, match="in parts"):
        index.find_case("c", None)


def test_row_problems_lists_first_rows_and_counts_all(monkeypatch):
    monkeypatch.setattr(import_results, "MAX_LISTED_PROBLEM_COUNT", 2)
    problems = RowProblems(RowProblem(row, "cause") for row in (9, 8, 3, 7, 6, 5, 1, 9))
    assert ([row for row, _ in problems], problems.row_count) == ([1, 3], 7)
    assert [row for row in range(12) if problems.has_row(row)] == [1, 3, 5, 6, 7, 8, 9]
