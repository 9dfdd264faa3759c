import contextlib
import csv
import io
import json
import zipfile
from datetime import datetime

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotation.domain.exceptions import InvalidInputError
from annotation.parsers import tables
from annotation.parsers.cell_parsers import (
    has_decimal_commas,
    parse_collection_literal,
    parse_number,
    sanitize_cell_value,
)
from annotation.parsers.file_formats import read_table_file
from annotation.parsers.import_results import InvalidRowError
from annotation.services.imports.cases import import_cases, parse_case_file
from annotation.services.imports.reads import import_reads
from tests.annotation.services.imports.records import (
    OPTIONS,
    QUESTION,
    SENTENCES,
    VIGNETTE,
    build_case_record,
    get_import_problems,
)

HEADER = "id,text,question,A,B,C,answer"
ROW = f"007,{VIGNETTE},{QUESTION},Cefazolin,None,NA,B"
VALID_CSV = f"{HEADER}\n{ROW}\n"


def assert_expected_case(study):
    case = study.cases.get()
    assert (case.external_id, case.sentences, case.question) == ("007", SENTENCES, QUESTION)
    assert (case.option_texts, case.answer) == (OPTIONS, "B")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "json", "jsonl", "parquet"])
def test_every_format_gives_same_case_with_text_preserved(study, import_records, suffix):
    import_records(build_case_record(), suffix=suffix)
    assert_expected_case(study)


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV.replace(",", ";"),
        "sep=;\r\n" + VALID_CSV.replace(",", ";").replace("\n", "\r\n"),
        VALID_CSV.replace(",", " , ").replace("\n", "\r"),
        f"Question bank, final\n\n{HEADER}\n,,,\n{ROW}\n{HEADER}\n\n",
        f"Case ID ,VIGNETTE,Question Text,Option A,option_b,OptionC,Correct answer,,\n{ROW},,\n",
        VALID_CSV.replace("fever", "fe\0ver"),
        VALID_CSV.replace(" ", "\xa0"),
        VALID_CSV.encode("utf-8-sig"),
        VALID_CSV.replace(",", "\t").encode("utf-16"),
        json.dumps({"007": build_case_record(id=None)}),
        json.dumps({"data": {"0": build_case_record()}, "version": 2}),
        json.dumps({"version": 2, "data": [build_case_record()]}),
        json.dumps(build_case_record(), indent=2),
        json.dumps({name: {"0": value} for name, value in build_case_record().items()}),
    ],
)
def test_delimiter_encoding_and_header_variations_give_same_case(study, write_file, content):
    import_cases(study, write_file(content, "txt"))
    assert_expected_case(study)


@pytest.mark.parametrize(
    ("content", "suffix", "cause"),
    [
        ("", "csv", "no rows"),
        (HEADER, "csv", "no rows"),
        (f'{HEADER}\n"{ROW}\n{ROW}\n', "csv", "Row 2 .* quotation mark"),
        (f"{HEADER},Answer\n{ROW},C\n", "csv", "Two columns are named 'answer'"),
        ("Origin,excerpt\n1,Some text.\n", "csv", "--map text=COLUMN.*'Origin', 'excerpt'"),
        ('[{"id": 1},]', "json", "not valid JSON.*line 1"),
        ("[" * 100_000, "json", "nested more than 20 deep"),
        (b"PK\x03\x04 cut short", "xlsx", "not an xlsx workbook"),
        (b"PAR1 cut short", "parquet", "not a Parquet file"),
        (b"%PDF-1.7", "csv", "another format"),
        ("id,text\n1,発熱、咳。".encode("shift_jis"), "csv", "not UTF-8"),
        (HEADER + ",x" * 2000, "csv", "more than 2,000 columns"),
    ],
    ids=range(12),
)
def test_unreadable_file_is_rejected_with_cause(study, write_file, content, suffix, cause):
    with pytest.raises(InvalidInputError, match=cause):
        import_cases(study, write_file(content, suffix))


def test_option_in_headerless_file_is_not_column_name(study, write_file):
    import_cases(study, write_file("He aches. What now?,Rest,Heat,Ice,A\nShe aches. What now?,Gold,Text,Ice,B\n"))
    assert sorted(study.cases.values_list("text", "answer")) == [("He aches.", "A"), ("She aches.", "B")]


def test_row_with_unquoted_delimiter_is_rejected(study, write_file):
    path = write_file(VALID_CSV + ROW.replace("Cefazolin", "Cefazolin, by vein"))
    assert "8 cells under a header of 7" in get_import_problems(import_cases, study, path)[3]


def test_invalid_json_line_rejects_only_that_row(study, write_file):
    deep = json.dumps(build_case_record(id="deep", notes=json.loads("[" * 30 + "]" * 30)))
    summary = import_cases(
        study, write_file(f'{json.dumps(build_case_record())}\n\n{{"id":\n{deep}', "json"), skip_invalid=True
    )
    assert [problem.row for problem in summary.problems] == [3, 4]
    assert_expected_case(study)


def test_unstorable_characters_are_removed(import_records):
    [case] = import_records(build_case_record(text="He has\0 a fever\ud800.", notes={"\0a": [float("nan"), "b\0"]}))
    assert (case.text, case.metadata) == ("He has a fever.", {"notes": {"a": [None, "b"]}})


def test_oversized_file_is_rejected(study, write_file):
    path = write_file("")
    with path.open("wb") as sparse:
        sparse.truncate(tables.MAX_FILE_BYTES + 1)
    with pytest.raises(InvalidInputError, match="larger than 200 MB"):
        import_cases(study, path)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_file_exceeding_unpacked_size_limit_is_rejected(study, write_file, monkeypatch, suffix):
    monkeypatch.setattr(tables, "MAX_FILE_BYTES", 100_000)
    with pytest.raises(InvalidInputError, match="unpacks to more than"):
        import_cases(study, write_file([build_case_record(text="Fever. " * 1000)] * 50, suffix))


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_string_encodings_are_supported(study, tmp_path, encoding):
    table = pyarrow.Table.from_pylist([build_case_record()])
    pyarrow.parquet.write_table(table, tmp_path / "a", use_dictionary=False, column_encoding=encoding)
    import_cases(study, tmp_path / "a")
    assert_expected_case(study)


def test_non_xlsx_zip_archive_of_reads_is_rejected(study, tmp_path):
    with zipfile.ZipFile(tmp_path / "reads.zip", "w") as archive:
        archive.writestr("reads.csv", VALID_CSV)
    with pytest.raises(InvalidInputError, match="not an xlsx workbook"):
        import_reads(study, tmp_path / "reads.zip")


def test_workbook_cells_use_display_values(study, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on this bank"])
    sheet = workbook.create_sheet("Cases")
    sheet.append(HEADER.split(","))
    sheet.append([7, VIGNETTE, QUESTION, 0.07, 2.0, 0.5, "B", "check this one"])
    sheet.append([8, VIGNETTE, QUESTION, datetime(2026, 1, 2), "3-4", "5-6", "B"])
    sheet["A2"].number_format, sheet["D2"].number_format = "000", "0%"
    workbook.save(tmp_path / "cases.xlsx")
    summary = import_cases(study, tmp_path / "cases.xlsx", skip_invalid=True)
    assert study.cases.get(external_id="007").option_texts == {"A": "7%", "B": "2", "C": "0.5"}
    assert "into the date 2026-01-02" in dict(summary.problems)[3]


@given(
    st.lists(st.tuples(st.text(min_size=1), st.text()), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_delimited_cells_round_trip_with_any_delimiter(tmp_path, rows, delimiter, encoding):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([("id", "text"), *((f"c{a}", b) for a, b in rows)])
    (tmp_path / "a.csv").write_bytes(buffer.getvalue().encode(encoding))
    table = read_table_file(tmp_path / "a.csv", tables.FieldSchema({"id": "", "text": ""}))
    assert [cells for _, cells in table.rows] == [
        {"id": sanitize_cell_value(f"c{a}"), "text": sanitize_cell_value(b)} for a, b in rows
    ]


def test_short_utf8_file_is_decoded_as_utf8(write_file):
    path = write_file("model,score\n" + "gpt,−0.25\n" * 3)
    assert list(read_table_file(path, tables.FieldSchema({"score": ""})).iter_values("score")) == ["−0.25"] * 3


@given(st.binary(max_size=60), st.sampled_from([b"", b"[", b"{", HEADER.encode() + b"\n", b"\xff\xfe"]))
def test_arbitrary_bytes_give_rows_or_invalid_input_error(study, tmp_path, content, start):
    (tmp_path / "a").write_bytes(start + content)
    with contextlib.suppress(InvalidInputError):
        parsed = parse_case_file(study, tmp_path / "a")
        assert parsed.valid or parsed.problems


@given(st.lists(st.text(), min_size=2, max_size=4))
def test_parse_collection_literal_accepts_json_python_and_numpy(items):
    spellings = [json.dumps(items), repr(items), f"[{' '.join(map(repr, items))}]"]
    assert [parse_collection_literal(spelling) for spelling in spellings] == [sanitize_cell_value(items)] * 3


def parse_column(*column):
    return [parse_number(value, "seconds", decimal_commas=has_decimal_commas(column)) for value in column]


def test_parse_number_infers_comma_meaning_from_column():
    assert parse_column("84,593", "0,125", "1.234,5", "n/a") == [84.593, 0.125, 1234.5, None]
    assert parse_column("84.593", "1,234.5", "−1e-3") == [84.593, 1234.5, -0.001]
    for column in (["84,593"], ["1.234", "2,5"]):
        with pytest.raises(InvalidRowError, match="decimal or thousands"):
            parse_column(*column)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_parse_number_round_trips_with_either_decimal_mark(number):
    assert parse_column(repr(number)) == parse_column(repr(number).replace(".", ","), "0,5")[:1] == [number]
