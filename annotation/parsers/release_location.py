"""Opening a whole release from a directory, a zip file or the Hub. Not for views: see `hub_download`."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.release_schema import CARD_PATH, CASES_TABLE, FORMATS, STUDY_PATH, TABLES
from annotation.domain.text import format_quoted
from annotation.parsers.hub_download import download_if_hf_uri, get_release_file_size_limit
from annotation.parsers.release_reader import ReleaseReader
from annotation.parsers.zip_limits import enforce_zip_directory_limit


@contextmanager
def open_release(location: str | os.PathLike[str]) -> Iterator[ReleaseReader]:
    """Yield a reader of the release at `location`. Its directory may be temporary."""
    with download_if_hf_uri(os.fspath(location), TABLES) as path, TemporaryDirectory(prefix="pertinent-") as directory:
        if not (path := path.expanduser()).exists():
            raise InvalidInputError(
                f"{path} does not exist. A release is a directory, a zip file or hf://datasets/OWNER/NAME@TAG."
            )
        if path.suffix.lower() == ".zip" and path.is_file():
            _extract_release(path, Path(directory))
            path = Path(directory)
        try:
            release = ReleaseReader.from_path(path)
        except InvalidInputError:
            release = None
        if release is None:
            raise InvalidInputError(
                f"{os.fspath(location)} is not a release: it lacks the tables data/cases, data/sentences and "
                "data/answers. Name the release's directory or its zip file."
            )
        yield release


def _extract_release(path: Path, directory: Path) -> None:
    """Extract the release's own files, from whichever directory of the archive has them."""
    case_paths = tuple(CASES_TABLE.get_path(name) for name in FORMATS)
    paths = [CARD_PATH, STUDY_PATH, *(table.get_path(name) for table in TABLES for name in FORMATS)]
    (directory / "data").mkdir()
    try:
        enforce_zip_directory_limit(path)
        with zipfile.ZipFile(path) as archive:
            entries = {entry.filename: entry for entry in archive.infolist()}
            roots = {name.rpartition("data/")[0] for name in entries if name.endswith(case_paths)}
            if len(roots) > 1:
                raise InvalidInputError(f"{path} has {len(roots)} releases. Extract it, and name one's directory.")
            for name, entry in ((name, entries.get(root + name)) for root in roots for name in paths):
                if entry is None:
                    continue
                if entry.file_size > (limit := get_release_file_size_limit(name)):
                    raise InvalidInputError(
                        f"{name} unpacks to more than {limit // 10**6:,} MB. Extract {path}, and name the directory."
                    )
                with archive.open(entry) as source, (directory / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidInputError(f"{path} is not a zip file that can be read: {format_quoted(error)}.") from None
