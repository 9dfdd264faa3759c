"""Reading the image files that a case file names, from a directory or a zip, and holding them until they are saved."""

import hashlib
import os
import pickle
import posixpath
import re
import shutil
import weakref
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Protocol

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.domain.units import Figure
from annotation.parsers.cell_parsers import normalize_unicode
from annotation.parsers.images import MAX_IMAGE_BYTES, EncodedImage, encode_image
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.spool import SharedObject
from annotation.parsers.tables import enforce_unpacked_size_limit
from annotation.parsers.zip_limits import MAX_ZIP_ENTRY_COUNT, TOO_MANY_ENTRIES_MESSAGE, enforce_zip_directory_limit

MAX_ZIP_UNPACKED_BYTES = 2 * 10**9
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff")
_CASE_FILE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".parquet")
# MedXpertQA names files without their directory, `images`.
_SUBDIRECTORIES = ("", "images", "figures")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)
_OUTSIDE_MESSAGE = "is outside the figure directory"


class FigureSource(Protocol):
    def list_names(self) -> list[str]:
        """Return the relative paths of the image files."""

    def read_file(self, name: str) -> bytes | None:
        """Return at most `MAX_IMAGE_BYTES` + 1 bytes of the file `name`, or None if there is no such file."""


class DirectorySource:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self._list_paths_by_normalized_name = cache(_list_paths_by_normalized_name)

    def list_names(self) -> list[str]:
        paths = (path for path in self.directory.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
        return sorted(filter(_is_visible, (path.relative_to(self.directory).as_posix() for path in paths)))

    def read_file(self, name: str) -> bytes | None:
        for subdirectory in _SUBDIRECTORIES:
            path = Path(os.path.realpath(self.directory / subdirectory / name.replace("\\", "/")))
            if path.parent.is_relative_to(self.directory) and not path.is_file():
                matches = self._list_paths_by_normalized_name(path.parent).get(_normalize_file_name(path.name), [])
                path = Path(os.path.realpath(matches[0])) if len(matches) == 1 else path
            if not path.is_relative_to(self.directory):
                # A subdirectory that links elsewhere is merely not searched.
                if subdirectory:
                    continue
                raise InvalidRowError(_OUTSIDE_MESSAGE)
            if path.is_file():
                try:
                    with path.open("rb") as file:
                        return file.read(MAX_IMAGE_BYTES + 1)
                except OSError as error:
                    raise InvalidRowError(f"cannot be read: {error.strerror}") from None
        return None


def _normalize_file_name(name: str) -> str:
    """Ignore case and Unicode normalization, as the macOS or Windows file system on which a case file was made does."""
    return normalize_unicode("NFC", name).casefold()


def _list_paths_by_normalized_name(directory: Path) -> dict[str, list[Path]]:
    paths = defaultdict(list)
    for path in directory.glob("*"):
        paths[_normalize_file_name(path.name)].append(path)
    return paths


class ZipSource:
    """Entries are read into memory and never extracted, so their paths cannot escape."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        entries = archive.infolist()
        if len(entries) > MAX_ZIP_ENTRY_COUNT:
            raise InvalidInputError(TOO_MANY_ENTRIES_MESSAGE)
        if sum(entry.file_size for entry in entries) > MAX_ZIP_UNPACKED_BYTES:
            raise InvalidInputError(
                f"The zip unpacks to more than {MAX_ZIP_UNPACKED_BYTES // 10**9} GB. Import it in parts."
            )
        # zipfile does not bound the memory that it uses for the other methods.
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
            raise InvalidInputError("The zip uses a compression other than Deflate. Make it with the default settings.")
        if any(entry.flag_bits & 1 for entry in entries):
            raise InvalidInputError("The zip has a password. Make it without one.")
        names = ((_normalize_entry_name(entry.filename), entry) for entry in entries if not entry.is_dir())
        self.archive, self.entries = archive, {name: entry for name, entry in names if _is_visible(name)}
        # The directory of the case file, to which names are relative.
        self.root = ""

    @cached_property
    def _names_by_file_name(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.entries:
            names[posixpath.basename(name).casefold()].append(name)
        return names

    def list_names(self) -> list[str]:
        return sorted(name for name in self.entries if name.lower().endswith(IMAGE_SUFFIXES))

    def read_file(self, name: str) -> bytes | None:
        name = _normalize_entry_name(name)
        if (path := posixpath.normpath(posixpath.join(self.root, name))).startswith(("/", "../")):
            raise InvalidRowError(_OUTSIDE_MESSAGE)
        namesakes = self._names_by_file_name.get(posixpath.basename(name).casefold(), [])
        matches = [other for other in namesakes if f"/{other}".casefold().endswith(f"/{name}".casefold())]
        if path not in self.entries and len(matches) > 1:
            raise InvalidRowError("is in several of the zip's directories; give its path")
        if not (entry := self.entries.get(path) or (self.entries[matches[0]] if matches else None)):
            return None
        try:
            with self.archive.open(entry) as file:
                return file.read(MAX_IMAGE_BYTES + 1)
        except _ZIP_ERRORS:
            raise InvalidRowError("is damaged in the zip") from None

    def extract_case_file(self, directory: Path) -> Path:
        names = sorted(name for name in self.entries if name.lower().endswith(_CASE_FILE_SUFFIXES))
        if len(names) != 1:
            found = f"{len(names):,}: {', '.join(map(format_quoted, names[:3]))}" if names else "none"
            raise InvalidInputError(f"A zip must hold one file of cases beside its images, and this one has {found}.")
        entry, self.root = self.entries[names[0]], posixpath.dirname(names[0])
        enforce_unpacked_size_limit(entry.file_size)
        path = directory / "".join(filter(str.isprintable, posixpath.basename(names[0])))[-50:]
        try:
            with self.archive.open(entry) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)
        except _ZIP_ERRORS:
            raise InvalidInputError(f"{format_quoted(names[0])} is damaged in the zip.") from None
        return path


def _normalize_entry_name(name: str) -> str:
    return posixpath.normpath(normalize_unicode("NFC", name).replace("\\", "/"))


def _is_visible(name: str) -> bool:
    """Return False for the files that macOS and Office add, and for hidden ones."""
    return not any(re.match(r"\.|~\$|__MACOSX$", part) for part in PurePosixPath(name).parts)


@contextmanager
def open_zip_source(file: Path | IO[bytes]) -> Iterator[ZipSource]:
    try:
        enforce_zip_directory_limit(file)
        archive = zipfile.ZipFile(file)
    except _ZIP_ERRORS:
        raise InvalidInputError("The file is not a zip that can be read.") from None
    with archive:
        yield ZipSource(archive)


@contextmanager
def open_figure_source(path: Path) -> Iterator[FigureSource]:
    if path.is_dir():
        yield DirectorySource(path)
    elif path.is_file():
        with open_zip_source(path) as source:
            yield source
    else:
        raise InvalidInputError(f"There is no directory {path}.")


def _is_zip_of_files(path: Path) -> bool:
    """Return False also for an xlsx workbook, which is a zip."""
    if not path.is_file() or path.suffix.lower() in _CASE_FILE_SUFFIXES:
        return False
    try:
        enforce_zip_directory_limit(path)
        with zipfile.ZipFile(path) as archive:
            return {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist())
    except _ZIP_ERRORS:
        return path.suffix.lower() == ".zip"


@contextmanager
def open_case_file(path: Path, figure_directory: Path | None) -> Iterator[tuple[Path, FigureSource, bool]]:
    """Yield the case file, which `path` is or holds, the source of its figures, and whether the user supplied that."""
    if _is_zip_of_files(path):
        if figure_directory:
            raise InvalidInputError("A zip of cases holds their figures too. Omit --figure-directory.")
        with open_zip_source(path) as archive, TemporaryDirectory(prefix="pertinent-zip-") as directory:
            yield archive.extract_case_file(Path(directory)), archive, len(archive.entries) > 1
    elif figure_directory:
        with open_figure_source(figure_directory) as source:
            yield path, source, True
    else:
        yield path, DirectorySource(path.parent), False


class ImageSpool(SharedObject):
    """Encodes each distinct image once, and holds it in an unnamed temporary file, so that memory use is bounded."""

    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[Figure, int]] = {}

    @cached_property
    def _file(self) -> IO[bytes]:
        file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def add_image(self, source: bytes, *, limit_bytes: bool = True) -> tuple[Figure, Callable[[], EncodedImage]]:
        """Return the figure that `source` encodes to, and a function that loads its files."""
        if (key := hashlib.sha256(source).digest()) not in self._entries:
            image = encode_image(source, limit_bytes=limit_bytes)
            self._entries[key] = image.figure, self._file.seek(0, os.SEEK_END)
            pickle.dump(image, self._file)
        figure, offset = self._entries[key]
        return figure, partial(self._load_image, offset)

    def _load_image(self, offset: int) -> EncodedImage:
        self._file.seek(offset)
        return pickle.load(self._file)
