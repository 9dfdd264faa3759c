"""Syncing large files as they grow or shrink.

The kernel would otherwise write or discard hundreds of MB at once, and a reader's commit would wait behind them.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_SYNC_INTERVAL_BYTES = 2**21
_SYNC_INTERVAL_SECONDS = 0.1
_TRUNCATION_STEP_BYTES = 2**23
_TRUNCATION_DELAY_SECONDS = 0.02


def _sync_file(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def write_and_sync(file: IO[bytes], content: bytes | memoryview) -> int:
    """Return `file.write(content)`, and sync if the position has passed a multiple of `_SYNC_INTERVAL_BYTES`."""
    offset, size = file.tell(), file.write(content)
    if (offset + size) // _SYNC_INTERVAL_BYTES > offset // _SYNC_INTERVAL_BYTES:
        _sync_file(file)
    return size


def copy_and_sync(source: IO[bytes], target: IO[bytes]) -> None:
    """Copy the rest of `source`. All of it is on the disk on return."""
    while chunk := source.read(_SYNC_INTERVAL_BYTES):
        target.write(chunk)
        _sync_file(target)


def truncate_in_steps(path: Path) -> None:
    """Empty the file `path`, if it exists, so that deleting it frees no blocks."""
    with suppress(OSError), path.open("r+b") as file:
        for size in reversed(range(0, file.seek(0, os.SEEK_END), _TRUNCATION_STEP_BYTES)):
            file.truncate(size)
            _sync_file(file)
            # The file system discards the blocks in the background.
            time.sleep(_TRUNCATION_DELAY_SECONDS)


@contextmanager
def sync_while_writing(path: Path) -> Iterator[None]:
    """Sync `path` periodically during the block, for a file that a library writes."""

    def run_loop() -> None:
        while not finished_event.wait(_SYNC_INTERVAL_SECONDS):
            # The writer reports a full disk itself.
            with suppress(OSError), path.open("r+b") as file:
                _sync_file(file)

    finished_event = threading.Event()
    (thread := threading.Thread(target=run_loop)).start()
    try:
        yield
    finally:
        finished_event.set()
        thread.join()
