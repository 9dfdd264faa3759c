"""Writers of files that exceed a limit, directly or once decompressed, each with its expected error message."""

import io
import json
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet

from tests.annotation.services.imports.records import QUESTION, build_case_record

MB = 10**6


def write_sparse_file(path):
    with path.open("wb") as file:
        file.truncate(200 * MB + 1)


def build_text_writer(build_content):
    return lambda path: path.write_text(build_content())


def build_case_writer(**fields):
    return build_text_writer(lambda: json.dumps(build_case_record(question=QUESTION, **fields)))


def build_workbook_writer(part, chunks):
    """Return a writer of a valid workbook in which the member `part` is replaced by `chunks`."""

    def write_file(path):
        openpyxl.Workbook().save(valid_workbook := io.BytesIO())
        with (
            zipfile.ZipFile(valid_workbook) as source,
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, True, 1) as target,
        ):
            for name in set(source.namelist()) - {part}:
                target.writestr(name, source.read(name))
            with target.open(part, "w") as file:
                for chunk in chunks:
                    file.write(chunk)

    return write_file


def build_sheet_writer(rows, prolog=""):
    namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    content = f'{prolog}<worksheet xmlns="{namespace}"><sheetData>{rows}</sheetData></worksheet>'
    return build_workbook_writer("xl/worksheets/sheet1.xml", [content.encode()])


def build_parquet_writer(build_content):
    def write_file(path):
        pyarrow.parquet.write_table(pyarrow.table({"text": build_content()}), path, store_schema=False)

    return write_file


def build_repeated_string_array(size, count):
    return pyarrow.DictionaryArray.from_arrays(pyarrow.array([0] * count, "int32"), ["x" * size])


def nest_in_one_row(values):
    return pyarrow.ListArray.from_arrays([0, len(values)], values)


NESTED_ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
OVERSIZED_FILES = {
    "large.csv": (write_sparse_file, "200 MB"),
    "sentences.json": (build_case_writer(text="He has a fever. " * 201), "more than 200 sentences"),
    "characters.json": (build_case_writer(text="x" * 50_001), "longer than 50,000 characters"),
    "deep.json": (build_text_writer(lambda: "[" * MB), "nested more than 20 deep"),
    "deep_field.json": (build_case_writer(notes=json.loads("[" * 21 + "]" * 21)), "nested more than 20 deep"),
    "objects.json": (build_text_writer(lambda: f"[{'{},' * 6 * MB}0]"), "5,000,000 lists and objects"),
    "lines.jsonl": (build_text_writer(lambda: "{}\n" * 3 * MB), "2,000,000 rows"),
    "rows.csv": (build_text_writer(lambda: "id,text\n" + "1,a\n" * 3 * MB), "2,000,000 rows"),
    "values.csv": (build_text_writer(lambda: "id,text\n" + ("," * 1999 + "\n") * 16_000), "30,000,000 values"),
    "columns.csv": (build_text_writer(lambda: "id,text" + ",x" * 2000), "2,000 columns"),
    "line.csv": (build_text_writer(lambda: "id,text\n1," + "x" * 11 * MB), "longer than 10,000,000 characters"),
    "unpacked.xlsx": (build_workbook_writer("xl/sharedStrings.xml", [bytes(MB)] * 201), "unpacks to more than 200 MB"),
    "styles.xlsx": (build_workbook_writer("xl/styles.xml", [b"<xf/>" * MB] * 5), "formatting takes over 20 MB"),
    "entities.xlsx": (
        build_sheet_writer("&e10;", f'<!DOCTYPE x [<!ENTITY e0 "ha">{NESTED_ENTITIES}]>'),
        "not an xlsx workbook",
    ),
    "cell.xlsx": (
        lambda path: build_sheet_writer(f"<row><c><v>{'1' * 11 * MB}</v></c></row>")(path),
        "longer than 10,000,000 characters",
    ),
    "repeated.parquet": (
        build_parquet_writer(lambda: build_repeated_string_array(MB // 2, 10_000)),
        "unpacks to more than 200 MB",
    ),
    "listed.parquet": (
        build_parquet_writer(lambda: nest_in_one_row(build_repeated_string_array(MB // 2, 10_000))),
        "unpacks to more than 200 MB",
    ),
    "rows.parquet": (build_parquet_writer(lambda: pyarrow.nulls(3 * MB, "int8")), "2,000,000 rows"),
}
