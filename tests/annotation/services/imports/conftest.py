import csv
import json
from io import StringIO
from itertools import count

import pytest
from django.core.management import call_command

from annotation.services.imports.cases import import_cases


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes bytes or text verbatim, or records in the format of `suffix`."""
    numbers = count()

    def write_content(content, suffix="csv"):
        path = tmp_path / f"{next(numbers)}.{suffix}"
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif suffix == "json":
            path.write_text(json.dumps(content))
        elif suffix == "jsonl":
            path.write_text("".join(json.dumps(record) + "\n" for record in content))
        elif suffix == "parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
        else:
            header = list(dict.fromkeys(name for record in content for name in record))
            write_grid(path, [header, *([record.get(name, "") for name in header] for record in content)])
        return path

    return write_content


def write_grid(path, rows):
    if path.suffix == ".xlsx":
        import openpyxl

        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8") as csv_file:
            csv.writer(csv_file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(rows)


@pytest.fixture
def import_records(study, write_file):
    """Return a function that imports records as cases, and returns the study's cases in order."""

    def run_import(*records, suffix="jsonl", **options):
        import_cases(study, write_file(list(records), suffix), **options)
        return list(study.cases.order_by("pk"))

    return run_import


@pytest.fixture
def run_command(db):
    """Return a function that runs a management command and returns its stdout. Its `errors` attribute holds stderr."""

    def capture_output(*arguments):
        stdout = StringIO()
        call_command(*map(str, arguments), stdout=stdout, stderr=capture_output.errors)
        return stdout.getvalue()

    capture_output.errors = StringIO()
    return capture_output
