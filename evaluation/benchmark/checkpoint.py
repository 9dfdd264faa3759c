"""The finished judgments of an evaluation, in its output directory, so that it can resume."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.hashing import hash_text
from evaluation.datasets.result_files import OUTPUT_PATHS, PROVENANCE_PATH, replace_file
from evaluation.inference.types import Judgment

_CHECKPOINT_PATH, _LOCK_PATH, _RESPONSES_PATH = "checkpoint.jsonl", ".lock", ".responses"
_RUN_SECTIONS = ("settings", "provenance", "release")
# A case's ID and variant, and a question's name.
type JudgmentKey = tuple[str, str, str]


class Checkpoint:
    def __init__(self, directory: Path, file: BinaryIO) -> None:
        self.directory, self._file = directory, file
        self.judgments = dict(self._read_judgments())
        # The content of provenance.json. Without a judgment there is nothing that other settings could mix with.
        self.run: dict[str, Any] = self._read_run() if self.judgments else {}

    def get_response_directory(self, key: JudgmentKey) -> Path:
        return self.directory / _RESPONSES_PATH / hash_text(ascii(key))

    def save_run(self, run: dict[str, Any]) -> None:
        with replace_file(self.directory / PROVENANCE_PATH) as path:
            path.write_text(json.dumps(run, indent=1) + "\n", "utf-8")

    def save_judgment(self, key: JudgmentKey, judgment: Judgment) -> None:
        """Store `judgment`, unless it failed: a failed one is tried again, with its stored responses."""
        self.judgments[key] = judgment
        if judgment.status != "failed":
            self._file.write(json.dumps([key, asdict(judgment)]).encode() + b"\n")
            self._file.flush()
            shutil.rmtree(self.get_response_directory(key), ignore_errors=True)

    def _read_judgments(self) -> Iterator[tuple[JudgmentKey, Judgment]]:
        self._file.seek(0)
        *lines, partial_line = self._file.read().split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                (case_id, variant, question), fields = json.loads(line)
                yield (case_id, variant, question), Judgment(**fields)
            except ValueError, TypeError:
                message = f"Line {number} of {self.directory / _CHECKPOINT_PATH} is damaged. Delete that line."
                raise InvalidInputError(message) from None
        # An interrupted write leaves a line without its end.
        self._file.truncate(self._file.tell() - len(partial_line))

    def _read_run(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            run = json.loads((self.directory / PROVENANCE_PATH).read_bytes())
            if isinstance(run, dict) and all(isinstance(run.get(name), dict) for name in _RUN_SECTIONS):
                return run
        raise InvalidInputError(
            f"{self.directory / PROVENANCE_PATH} is missing or damaged. Use a new output directory."
        )


@contextmanager
def open_checkpoint(directory: Path) -> Iterator[Checkpoint]:
    """Lock `directory`, which is created if need be, and removed again if nothing is stored in it."""
    path, is_new = directory / _CHECKPOINT_PATH, not directory.exists()
    if not is_new and not directory.is_dir():
        raise InvalidInputError(f"The output directory {directory} is a file.")
    if not path.exists() and (name := next((name for name in OUTPUT_PATHS if (directory / name).exists()), None)):
        raise InvalidInputError(f"{directory / name} is not from an evaluation. Use another output directory.")
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(directory / _LOCK_PATH, timeout=0))
        except filelock.Timeout:
            raise InvalidInputError(f"Another evaluation is writing to {directory}.") from None
        stack.callback(_remove_unused_files, directory, is_new=is_new)
        yield Checkpoint(directory, stack.enter_context(path.open("a+b")))


def _remove_unused_files(directory: Path, *, is_new: bool) -> None:
    with suppress(OSError):
        (directory / _RESPONSES_PATH).rmdir()
    if is_new and not (directory / _CHECKPOINT_PATH).stat().st_size and not (directory / _RESPONSES_PATH).exists():
        shutil.rmtree(directory, ignore_errors=True)
