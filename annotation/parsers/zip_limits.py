"""Refusing a zip before `zipfile` lists it: a listing takes many times the size of the zip's central directory."""

import zipfile
from contextlib import nullcontext
from pathlib import Path
from typing import IO

from annotation.domain.exceptions import InvalidInputError

MAX_ZIP_ENTRY_COUNT = 20_000
TOO_MANY_ENTRIES_MESSAGE = f"The zip has more than {MAX_ZIP_ENTRY_COUNT:,} files. Import it in parts."
_MAX_DIRECTORY_BYTES = 500 * MAX_ZIP_ENTRY_COUNT


def enforce_zip_directory_limit(file: Path | IO[bytes]) -> None:
    """Check the directory's size, because `zipfile` ignores its declared entry count. Accept a file that is no zip."""
    with file.open("rb") if isinstance(file, Path) else nullcontext(file) as stream:
        end_record = zipfile._EndRecData(stream)  # type: ignore[attr-defined]
    if end_record and end_record[zipfile._ECD_SIZE] > _MAX_DIRECTORY_BYTES:  # type: ignore[attr-defined]
        raise InvalidInputError(TOO_MANY_ENTRIES_MESSAGE)
