"""The files that an evaluation writes, and `import_model_results` reads. No file has the text of a case."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from annotation.domain.hashing import hash_text
from annotation.domain.release_schema import MODEL_ANSWERS_TABLE, MODEL_SENTENCES_TABLE, REPORT_PATH, Column, Table

RESULT_FORMAT = "parquet"
PROVENANCE_PATH, REPORT_HTML_PATH = "provenance.json", "report.html"
REPORT_PATHS = (REPORT_PATH, REPORT_HTML_PATH)
OUTPUT_PATHS = ("data", PROVENANCE_PATH, *REPORT_PATHS)
MODEL_TABLES = (MODEL_ANSWERS_TABLE, MODEL_SENTENCES_TABLE)
EVALUATED_CASES_TABLE = Table(
    "evaluated_cases",
    "a case or variant that the model was given",
    [
        Column("sentences_hash", "string", "By which an import checks that the study has the same sentences"),
        Column("kept", "string", "The original's positions in a variant that the second round made", optional=True),
    ],
)


def hash_case_sentences(sentences: Iterable[str]) -> str:
    """Return a digest that depends on where each sentence ends, but not on other white space."""
    return hash_text("\n".join(" ".join(sentence.split()) for sentence in sentences))


def find_result_tables(path: Path) -> tuple[Path, list[Table]] | None:
    """Return the output directory and its model tables that `path` selects, or None if `path` is another file."""
    directory = path if path.is_dir() else path.resolve().parent.parent
    tables = [
        table for table in MODEL_TABLES if path.is_dir() or path.resolve() == directory / table.get_path(RESULT_FORMAT)
    ]
    is_output = (directory / EVALUATED_CASES_TABLE.get_path(RESULT_FORMAT)).is_file()
    return (directory, tables) if is_output and tables else None


@contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which then atomically replaces `path`."""
    path.parent.mkdir(exist_ok=True)
    yield (temporary_path := path.with_name(f".{path.name}.tmp"))
    temporary_path.replace(path)
