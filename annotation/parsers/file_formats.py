"""Reading a file of any supported format into a `Table`."""

from pathlib import Path

from annotation.domain.exceptions import InvalidInputError
from annotation.parsers.delimited import parse_delimited_table
from annotation.parsers.json_tables import parse_json_table
from annotation.parsers.tables import MAX_FILE_BYTES, FieldSchema, Table
from annotation.parsers.text_decoding import decode_text_file
lazy from annotation.parsers.excel import read_xlsx_table
lazy from annotation.parsers.parquet import read_parquet_table

_SUPPORTED_FORMATS_TEXT = "CSV, TSV, xlsx, JSON, JSON Lines or Parquet"
UNSUPPORTED_SIGNATURES = (b"\xd0\xcf\x11\xe0", b"%PDF", b"\x1f\x8b", b"\x89PNG", b"\xff\xd8\xff", b"ARROW1", b"{\\rtf")


class EmptyTableError(InvalidInputError):
    def __init__(self, path: Path, table: Table) -> None:
        self.table = table
        detail = f" {min(table.problems)}" if table.problems else ""
        super().__init__(f"{path.name} has no rows to import.{detail}")


def read_table_file(path: Path, schema: FieldSchema, *, encoding: str | None = None) -> Table:
    """Read `path` in the format of its content. Extensions mislead: MedMCQA's `.json` files are JSON Lines."""
    if not path.is_file():
        raise InvalidInputError(f"There is no file {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InvalidInputError(f"{path.name} is larger than {MAX_FILE_BYTES // 10**6} MB. Import it in parts.")
    try:
        table = _detect_format_and_read(path, schema, encoding)
    except MemoryError:
        raise InvalidInputError(f"There is not enough memory to read {path.name}. Import it in parts.") from None
    if not table.rows:
        raise EmptyTableError(path, table)
    return table


def _detect_format_and_read(path: Path, schema: FieldSchema, encoding: str | None) -> Table:
    with path.open("rb") as file:
        signature = file.read(8)
    if signature.startswith(b"PK\x03\x04"):
        return read_xlsx_table(path, schema)
    if signature.startswith(b"PAR1"):
        return read_parquet_table(path)
    if signature.startswith(UNSUPPORTED_SIGNATURES):
        raise InvalidInputError(
            f"{path.name} is in another format, or has a password. Save it as {_SUPPORTED_FORMATS_TEXT}."
        )
    with decode_text_file(path, encoding) as text:
        suffix = path.suffix.lower()
        looks_like_json = text.find_first_character() in ("[", "{") and suffix not in (".csv", ".tsv")
        if looks_like_json or suffix in (".json", ".jsonl", ".ndjson"):
            return parse_json_table(text, schema, is_json_lines=suffix in (".jsonl", ".ndjson"))
        return parse_delimited_table(text, schema)
