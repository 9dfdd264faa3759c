"""Reading xlsx workbooks as a stream, with each cell as Excel displays it.

openpyxl's read-only mode keeps every string, style and row element in memory, so only its part parsers are used.
"""

import re
import warnings
import zipfile
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from xml.etree.ElementTree import Element

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.parsers import tables
from annotation.parsers.cell_parsers import sanitize_cell_value
from annotation.parsers.delimited import MAX_HEADER_SEARCH_ROWS, build_table_from_rows, count_known_headers
from annotation.parsers.zip_limits import enforce_zip_directory_limit

_MAX_WORKSHEET_COUNT = 200
# Excel's own limit. Cells past `MAX_COLUMN_COUNT` are ignored.
_MAX_ROW_CELL_COUNT = 16_384
# These parts are held in memory, at many times their size.
_UNSTREAMED_PART_PATTERN = re.compile(r"(?:styles|workbook|\[Content_Types])\.xml$|\.rels$")
_MAX_UNSTREAMED_PART_BYTES = 20 * 10**6
_MAX_STRING_MEMORY_BYTES = 2**24


class _SharedStrings:
    """The workbook's strings by index, in `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._offsets = file, array("I", [0])
        # Of the current row, which can refer to one long string thousands of times.
        self.loaded_length = 0

    def append(self, text: str) -> None:
        self._offsets.append(self._offsets[-1] + self._file.write(text.encode()))

    def __getitem__(self, index: int) -> str:
        self._file.seek(self._offsets[index])
        text = self._file.read(self._offsets[index + 1] - self._offsets[index]).decode()
        self.loaded_length += len(text)
        tables.enforce_row_length_limit(self.loaded_length, "A row or cell")
        return text


class _LimitedReader:
    """Limits the bytes that are read after `start_offset`. The XML parser buffers a whole text before any event."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.offset, self.start_offset = file, 0, 0

    def read(self, size: int) -> bytes:
        tables.enforce_row_length_limit(self.offset - self.start_offset, "A row or cell")
        self.offset += len(content := self._file.read(size))
        return content


class _Workbook:
    def __init__(self, file: IO[bytes], string_file: IO[bytes]) -> None:
        enforce_zip_directory_limit(file)
        self.reader, self.strings = ExcelReader(file, read_only=True, keep_links=False), _SharedStrings(string_file)
        _check_xlsx_size_limits(self.reader.archive.infolist())
        self.reader.read_manifest()
        self.reader.read_workbook()
        if part := self.reader.package.find(SHARED_STRINGS):
            for element in self.iter_elements(part.PartName[1:], "sst", "si"):
                self.strings.append(Text.from_tree(element).content.replace("x005F_", ""))

    @cached_property
    def number_formats(self) -> list[str]:
        """The number format of each cell style."""
        if ARC_STYLE not in self.reader.valid_files:
            return []
        codes = BUILTIN_FORMATS | {
            int(element.attrib["numFmtId"]): element.attrib["formatCode"]
            for element in self.iter_elements(ARC_STYLE, "numFmts", "numFmt")
        }
        styles = self.iter_elements(ARC_STYLE, "cellXfs", "xf")
        return [codes.get(int(style.get("numFmtId", 0)), "General") for style in styles]

    def build_row_parser(self) -> WorkSheetParser:
        date_styles, duration_styles = (
            {index for index, code in enumerate(self.number_formats) if code in matching_codes}
            for matching_codes in (
                set(filter(test, set(self.number_formats))) for test in (is_date_format, is_timedelta_format)
            )
        )
        return WorkSheetParser(None, self.strings, True, self.reader.wb.epoch, date_styles, duration_styles)

    def iter_elements(self, part_name: str, parent_name: str, name: str) -> Iterator[Element]:
        """Yield each element `name` of a `parent_name`. All others are discarded as they end."""
        parent_tag, tag = (f"{{{SHEET_MAIN_NS}}}{local_name}" for local_name in (parent_name, name))
        ancestors: list[Element] = []
        target = None
        with self.reader.archive.open(part_name) as file:
            for event, element in iterparse(reader := _LimitedReader(file), ("start", "end")):
                if target is not None:
                    if element is not target:
                        continue
                    yield element
                    target = None
                    ancestors[-1].clear()
                elif event == "end":
                    ancestors.pop().clear()
                    if ancestors:
                        ancestors[-1].clear()
                elif element.tag == tag and ancestors and ancestors[-1].tag == parent_tag:
                    target = element
                else:
                    ancestors.append(element)
                reader.start_offset = reader.offset


@dataclass(frozen=True)
class Worksheet:
    workbook: _Workbook
    title: str
    part_name: str


def read_xlsx_table(path: Path, schema: tables.FieldSchema) -> tables.Table:
    with path.open("rb") as file, open_visible_worksheets(file, path.name) as sheets:
        return _read_best_worksheet(sheets, schema)


@contextmanager
def open_visible_worksheets(file: IO[bytes], name: str) -> Iterator[list[Worksheet]]:
    try:
        with warnings.catch_warnings(action="ignore"), SpooledTemporaryFile(_MAX_STRING_MEMORY_BYTES) as string_file:
            workbook = _Workbook(file, string_file)
            sheets = [
                (sheet, part.target)
                for sheet, part in workbook.reader.parser.find_sheets()
                if part.target in workbook.reader.valid_files and "chartsheet" not in part.Type
            ]
            if len(sheets) > _MAX_WORKSHEET_COUNT:
                raise InvalidInputError(
                    f"{name} has more than {_MAX_WORKSHEET_COUNT} sheets. Save the one to import by itself."
                )
            yield [Worksheet(workbook, sheet.name, part) for sheet, part in sheets if sheet.state == "visible"]
    except InvalidInputError, MemoryError:
        raise
    except Exception as error:
        # openpyxl raises no specific exception type for a corrupt workbook.
        raise InvalidInputError(f"{name} is not an xlsx workbook that can be read: {format_quoted(error)}.") from None


def _check_xlsx_size_limits(parts: list[zipfile.ZipInfo]) -> None:
    tables.enforce_unpacked_size_limit(sum(part.file_size for part in parts))
    unstreamed_sizes = [part.file_size for part in parts if _UNSTREAMED_PART_PATTERN.search(part.filename)]
    if max(unstreamed_sizes, default=0) > _MAX_UNSTREAMED_PART_BYTES:
        raise InvalidInputError(
            f"The workbook's formatting takes over {_MAX_UNSTREAMED_PART_BYTES // 10**6} MB. Save it as CSV."
        )


def _read_best_worksheet(sheets: list[Worksheet], schema: tables.FieldSchema) -> tables.Table:
    """Read the sheet whose header best matches `schema`, because notes and code books often come first."""
    scores = [count_known_headers(iter_worksheet_rows(sheet), schema) for sheet in sheets]
    best_sheet, *tied_sheets = (sheet for sheet, score in zip(sheets, scores, strict=True) if score == max(scores))
    rows = (list(map(sanitize_cell_value, row)) for row in iter_worksheet_rows(best_sheet))
    table = build_table_from_rows(rows, schema, ignore_extra_cells=True)
    ignored_sheets = [sheet for sheet in tied_sheets if any(islice(iter_worksheet_rows(sheet), MAX_HEADER_SEARCH_ROWS))]
    if titles := ", ".join(format_quoted(sheet.title) for sheet in ignored_sheets):
        table.warnings.append(f"Only the sheet {format_quoted(best_sheet.title)} was read, not {titles}")
    return table


def iter_worksheet_rows(sheet: Worksheet) -> Iterator[list[Any]]:
    parser, number_formats = sheet.workbook.build_row_parser(), sheet.workbook.number_formats
    byte_count = row_count = 0
    for element in sheet.workbook.iter_elements(sheet.part_name, "sheetData", "row"):
        if len(element) > _MAX_ROW_CELL_COUNT:
            tables.enforce_column_limit(len(element))
        sheet.workbook.strings.loaded_length = 0
        row_number, cells = parser.parse_row(element)
        parser.row_dimensions.clear()
        tables.enforce_row_limit(max(row_number, row_count + 1))
        yield from repeat([], row_number - row_count - 1)
        row_count = max(row_number, row_count + 1)
        row: list[Any] = [""] * min(max((cell["column"] for cell in cells), default=0), tables.MAX_COLUMN_COUNT)
        for cell in cells:
            if cell["column"] <= len(row):
                row[cell["column"] - 1] = _format_excel_cell(cell["value"], cell["style_id"], number_formats)
        # xlsx stores a repeated string once and omits empty cells, so the expanded size is known only here.
        byte_count += 10 * len(row) + sum(len(value) for value in row if isinstance(value, str))
        tables.enforce_unpacked_size_limit(byte_count)
        yield row


def _format_excel_cell(value: Any, style_index: int, number_formats: list[str]) -> Any:
    """Apply the cell's number format: Excel stores the option "25%" as 0.25, and the ID "007" as 7."""
    if type(value) not in (int, float) or not number_formats:
        return "" if value is None else value
    number_format = number_formats[style_index or 0]
    if number_format.endswith("%"):
        return f"{value * 100:.10g}%"
    if set(number_format) == {"0"} and isinstance(value, int):
        return str(value).zfill(len(number_format))
    return value
