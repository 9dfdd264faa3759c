"""Building an upload's preview: `Upload.findings` and its `UploadLine` rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

from django.utils.text import Truncator, capfirst

from annotation.models import UploadLine
from annotation.parsers.cell_parsers import is_blank, normalize_id_text, split_list_cell
from annotation.parsers.column_selectors import ColumnFinder
from annotation.parsers.field_bindings import CONTEXT_FIELDS
from annotation.parsers.import_results import MAX_LISTED_PROBLEM_COUNT, ImportSummary, InvalidRowError, ParseResult
from annotation.parsers.record_mapping import LIST_FIELDS, RecordMapper
from annotation.parsers.spool import Spool
from annotation.parsers.tables import MAX_ROW_COUNT, ParseTrace, Table, normalize_column_name
from annotation.services.imports.importer_registry import RowPreview

_Verdict = UploadLine.Verdict

# Per verdict.
MAX_PREVIEW_LINE_COUNT = 2000
_EXAMPLE_ROW_COUNT = 20
_MAX_CODE_COUNT = 30
_MAX_CODE_LENGTH = 60
_MAX_SAMPLED_CELL_COUNT = 100_000
_MAX_NAME_LENGTH = 100
# Error messages name command-line flags. The upload page names its form controls instead.
_CLI_HINT_REPLACEMENTS = {
    r"; name one with --map \S+=COLUMN": ". Choose its column",
    r"give all rows one value with --set \S+=(?:VALUE|'.*?')": "“The same in every row”",
    r"name the part with --map \S+=COLUMN\.KEY": "choose the part of the column that holds it",
    r"name the sentence's number with --map position=COLUMN": "choose the column of the sentence's number",
    r" The file's columns are .*": "",
    r"list them with --map .*": "choose the first and last of them.",
    r", as in --map labels=FIRST:LAST": " by the first and last of them",
    r", as in --map labels=COLUMN": "",
    r"with --recode .*?(?=\.?$)": "under “Coded values”",
    r"name its encoding with --encoding, .*": "choose its encoding below.",
    r"import their answers alone with --allow-unlabelled": "tick “The readers gave no labels”",
    r"with --cohort-role voting or --cohort-role compared": "under “Role of a new cohort”",
    r" with --cohort NAME": "",
    r"with --answer-base 0 or --answer-base 1": "under “Numbers as keys”",
    r"or --answer-base$": "or say which under “Numbers as keys”",
    r"^--answer-base is": "The first option is set to",
    r"Run `pertinent import_cases` first": "Upload them first",
}


def rewrite_cli_hints_for_web(message: str) -> str:
    for pattern, replacement in _CLI_HINT_REPLACEMENTS.items():
        message = re.sub(pattern, replacement, message)
    return message.replace("`", "")


def serialize_import_summary(summary: ImportSummary) -> dict[str, Any]:
    return {
        "noun": summary.noun,
        "added": summary.added,
        "completed": summary.completed,
        "unchanged": summary.unchanged,
        "invalid": summary.invalid_row_count,
        "counts": [(name, count) for name, count in summary.counts.items() if count],
        "warnings": summary.warnings,
    }


def describe_upload_columns(trace: ParseTrace) -> dict[str, Any]:
    """Return the file's columns, each with an example value, and the columns and distinct values of each field."""
    finder = ColumnFinder(trace.table or Table())
    # A later column of the same name cannot be chosen.
    examples = {
        column: ""
        for column in (*finder.columns.values(), *finder.nested_columns)
        if column.path or column.key == normalize_column_name(column.name)
    }
    for _, row in islice(finder.table.rows, _EXAMPLE_ROW_COUNT):
        for column in (column for column, example in examples.items() if not example):
            examples[column] = next((str(cell)[:100] for cell in column.iter_values([row]) if not is_blank(cell)), "")
    columns = [
        (column.selector, column.name[:_MAX_NAME_LENGTH], Truncator(example).chars(30))
        for column, example in examples.items()
    ]
    if not (mapper := trace.mapper):
        return {"columns": columns}
    names = [name for name in mapper.schema.aliases if name in mapper.bindings.sources]
    return {
        "columns": columns,
        "matched": {
            name: [column.name[:_MAX_NAME_LENGTH] for column in mapper.bindings.iter_columns(name)] for name in names
        },
        "codes": {name: _list_codes(mapper, name) for name in names if name not in CONTEXT_FIELDS - {"variant"}},
    }


def _list_codes(mapper: RecordMapper, field: str) -> list[str]:
    """Return the distinct values of `field` before recoding, or none if they are too many or too long to be codes."""
    codes: dict[str, str] = {}
    for cell in islice(mapper.iter_cells(field), _MAX_SAMPLED_CELL_COUNT):
        with suppress(InvalidRowError):
            values = split_list_cell(cell) if field in LIST_FIELDS or isinstance(cell, list) else [cell]
            for text in (str(value) for value in values if not is_blank(value) and not isinstance(value, list | dict)):
                if len(text) > _MAX_CODE_LENGTH or len(codes) > _MAX_CODE_COUNT:
                    return []
                codes.setdefault(normalize_id_text(text), text)
    return sorted(codes.values())


def build_upload_preview_lines(
    parsed: ParseResult[Any], summary: ImportSummary, build_preview: Callable[[Any], RowPreview]
) -> Spool[dict[str, Any]]:
    """Return the field values of each `UploadLine`."""
    errors: dict[int, list[str]] = defaultdict(list)
    for row, cause in summary.problems:
        errors[row].append(cause)
    warnings: dict[int, list[str]] = defaultdict(list)
    warned_rows = bytearray(MAX_ROW_COUNT + 1)
    for warning, rows in summary.rows_by_warning.items():
        for index, row in enumerate(rows):
            warned_rows[row] = 1
            if index < MAX_LISTED_PROBLEM_COUNT and warning not in warnings[row]:
                warnings[row].append(warning)
    lines, line_counts, unparsed_rows = Spool[dict[str, Any]](), Counter[str](), set(errors)

    def add_line(row: int, item: Any) -> None:
        is_invalid = summary.problems.has_row(row)
        verdict = _Verdict.INVALID if is_invalid else _Verdict.WARNED if warned_rows[row] else _Verdict.CLEAN
        messages = (errors if is_invalid else warnings).get(row, [])
        if line_counts[verdict] < MAX_PREVIEW_LINE_COUNT and (messages or verdict == _Verdict.CLEAN):
            line_counts[verdict] += 1
            remarks = [capfirst(rewrite_cli_hints_for_web(message)) for message in messages]
            preview = build_preview(item) if item else {}
            lines.append({"row": row, "verdict": verdict.value, "remarks": remarks, "shown": preview})

    for row, item in parsed.valid:
        unparsed_rows.discard(row)
        add_line(row, item)
    for row in sorted(unparsed_rows):
        add_line(row, None)
    return lines
