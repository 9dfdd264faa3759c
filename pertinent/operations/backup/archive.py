"""The backup file: a zip of an SQLite database, releases, uploads, figures, and a manifest with their checksums."""

import json
import os
import zipfile
import zlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

from django.core.files import File
from django.utils import timezone
from django.utils.crypto import salted_hmac

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.hashing import hash_file
from annotation.synced_writes import sync_while_writing

FORMAT_VERSION = 1
MANIFEST_FILENAME, DATABASE_FILENAME = "manifest.json", "site.sqlite3"
RELEASES_DIRECTORY, UPLOADS_DIRECTORY, FIGURES_DIRECTORY = _DIRECTORIES = ("releases", "uploads", "figures")
_MAX_MANIFEST_BYTES = 50 * 10**6
PARTIAL_SUFFIX = ".partial"
_CORRUPT_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
)


def compute_secret_key_fingerprint() -> str:
    """Return an HMAC that identifies the secret key without revealing it."""
    return salted_hmac("backup", "key", algorithm="sha256").hexdigest()[:16]


def write_backup_zip(
    database: Path, data_directory: Path, target: Path, manifest: dict[str, Any] | None = None
) -> None:
    """Atomically write `database`, the uploads and figures beside it and the releases in `data_directory` to `target`.

    `manifest` is that of an existing backup, whose version, time and key are kept.
    """
    manifest = manifest or {
        "format": FORMAT_VERSION,
        "version": version("pertinent"),
        "made_at": timezone.now().isoformat(timespec="seconds"),
        "key": compute_secret_key_fingerprint(),
    }
    # A fixed name, so that the next backup removes what a killed process left.
    partial_path = target.with_name(f".{target.name}{PARTIAL_SUFFIX}")
    try:
        partial_path.unlink(missing_ok=True)
        with open(partial_path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            with (
                sync_while_writing(partial_path),
                zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
            ):
                checksums = {DATABASE_FILENAME: hash_file(database)}
                archive.write(database, DATABASE_FILENAME)
                checksums |= add_directory_to_zip(archive, data_directory / RELEASES_DIRECTORY)
                checksums |= add_directory_to_zip(archive, database.with_name(UPLOADS_DIRECTORY))
                checksums |= add_directory_to_zip(archive, database.with_name(FIGURES_DIRECTORY), zipfile.ZIP_STORED)
                archive.writestr(MANIFEST_FILENAME, json.dumps(manifest | {"sha256": checksums}, indent=1))
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(target)
    finally:
        partial_path.unlink(missing_ok=True)


def add_directory_to_zip(archive: zipfile.ZipFile, directory: Path, compression: int | None = None) -> dict[str, str]:
    """Add the files in `directory` to `archive`, and return their checksums by name."""
    checksums = {}
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory.parent).as_posix()
        # A dot marks a release that is still being built. A release may be deleted during the loop.
        if path.is_file() and "/." not in name:
            with suppress(FileNotFoundError):
                checksum = hash_file(path)
                archive.write(path, name, compression)
                checksums[name] = checksum
    return checksums


def read_backup_manifest(path: Path) -> dict[str, Any] | None:
    """Return None if `path` is not a backup."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(MANIFEST_FILENAME) as file:
            return dict(json.loads(file.read(_MAX_MANIFEST_BYTES))) if DATABASE_FILENAME in archive.namelist() else None
    except _CORRUPT_ARCHIVE_ERRORS:
        return None


def extract_backup_zip(source: Path | File[bytes], directory: Path) -> dict[str, Any]:
    """Extract `source` into `directory`, verify each file's checksum, and return the manifest."""
    try:
        with zipfile.ZipFile(source) as archive, archive.open(MANIFEST_FILENAME) as file:
            manifest = json.loads(file.read(_MAX_MANIFEST_BYTES))
            if manifest["format"] > FORMAT_VERSION:
                raise InvalidInputError(f"{source.name} was made by a later Pertinent. Upgrade this one first.")
            for name in {DATABASE_FILENAME, *manifest["sha256"]}:
                is_allowed = name == DATABASE_FILENAME or PurePosixPath(name).parts[0] in _DIRECTORIES
                if not is_allowed or hash_file(Path(archive.extract(name, directory))) != manifest["sha256"][name]:
                    raise ValueError(name)
    except _CORRUPT_ARCHIVE_ERRORS:
        raise InvalidInputError(f"{source.name} is damaged, or is not a Pertinent backup.") from None
    return manifest
