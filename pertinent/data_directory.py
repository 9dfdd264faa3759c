"""The data directory, which holds a site's SQLite database, secret key, releases, uploads and upgrade backups."""

import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

SECRET_KEY_FILENAME, SQLITE_FILENAME = "secret_key", "pertinent.sqlite3"
_SUBDIRECTORIES = ("backups", "metrics", "releases", "uploads")


def get_data_directory() -> Path:
    path = os.environ.get("PERTINENT_DATA_DIR")
    return Path(path).expanduser().resolve() if path else platformdirs.user_data_path("pertinent", False)


def create_private_data_directory(directory: Path, sqlite_path: Path | None = None) -> None:
    """Create what is missing, and restrict the site's files to their owner.

    An existing `directory` keeps its mode, because it may be a home or shared directory.
    """
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in _SUBDIRECTORIES:
        (directory / name).mkdir(mode=0o700, exist_ok=True)
    paths = [directory / name for name in (*_SUBDIRECTORIES, SECRET_KEY_FILENAME)]
    if sqlite_path:
        # SQLite creates the WAL and SHM files with the mode of the database file.
        with suppress(FileExistsError):
            sqlite_path.touch(mode=0o600, exist_ok=False)
        paths += [Path(f"{sqlite_path.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")]
    for path in paths:
        with suppress(FileNotFoundError):
            if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
                path.chmod(mode & 0o700)


def read_secret_key(directory: Path) -> str:
    """Return PERTINENT_SECRET_KEY, else the key file's content, else the empty string."""
    try:
        return os.environ.get("PERTINENT_SECRET_KEY") or (directory / SECRET_KEY_FILENAME).read_text()
    except FileNotFoundError, NotADirectoryError:
        return ""


def create_secret_key(directory: Path) -> str:
    path, key = directory / SECRET_KEY_FILENAME, secrets.token_urlsafe(50)
    path.touch(mode=0o600)
    with path.open("w") as file:
        file.write(key)
        file.flush()
        os.fsync(file.fileno())
    return key
