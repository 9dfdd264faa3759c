"""Decoding a JSON document of any size. A list or object that exceeds the read buffer is held on disk.

Streaming libraries reject NaN and raw control characters, which `json` accepts and people's files have.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self

from annotation.parsers.cell_parsers import MAX_NESTING_DEPTH
from annotation.parsers.spool import SpooledDict
from annotation.parsers.tables import MAX_ROW_LENGTH

# The buffer holds one to two times as many characters. Decoded, each can take 50 bytes.
_LOOKAHEAD_LENGTH = 2**20
_BATCH_LENGTH = 2**16
_WHITESPACE_PATTERN = re.compile(r"[ \t\n\r]*")
_DECODER = json.JSONDecoder(strict=False)


@dataclass
class LargeCollection:
    store: SpooledDict[int, list[Any]]
    # Each is the key of a batch of entries in `store`, or a batch that has a `LargeCollection`.
    batches: list[int | list[Any]] = field(default_factory=list)
    entry_count: int = 0
    # Of its text: the number of characters, and `count_json_values`.
    length: int = 0
    value_count: int = 0

    def __len__(self) -> int:
        return self.entry_count

    def _iter_entries(self) -> Iterator[Any]:
        for batch in self.batches:
            yield from self.store[batch] if isinstance(batch, int) else batch


class LargeList(LargeCollection):
    def __iter__(self) -> Iterator[Any]:
        return self._iter_entries()


class LargeObject(LargeCollection):
    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self.items())

    def __ror__(self, other: dict[str, Any]) -> Self:
        return replace(self, batches=[list(other.items()), *self.batches], entry_count=len(self) + len(other))

    def get(self, key: str) -> Any:
        return next((value for name, value in self.items() if name == key), None)

    def items(self) -> Iterator[tuple[str, Any]]:
        return self._iter_entries()

    def values(self) -> Iterator[Any]:
        return (value for _, value in self.items())


def count_json_values(text: str, start: int = 0, end: int | None = None) -> int:
    """Return an upper bound of the number of values in `text[start:end]`."""
    return sum(text.count(character, start, end) for character in ",[{")


def load_into_memory(value: Any) -> Any:
    """Return `value` with each `LargeCollection` replaced by a list or dict."""
    if isinstance(value, LargeObject):
        return {name: load_into_memory(item) for name, item in value.items()}
    return list(map(load_into_memory, value)) if isinstance(value, LargeList) else value


def load_json_document(file: IO[str]) -> Any:
    """Decode `file` as `json.load` does, and raise the same `ValueError` messages and `RecursionError`."""
    reader = _JsonReader(file)
    document = reader.read_value(depth=0)
    if reader.peek_character():
        raise reader.build_error("Extra data")
    return document


class _JsonReader:
    def __init__(self, file: IO[str]) -> None:
        self._file, self._buffer, self._index, self._is_at_end = file, "", 0, False
        # Totals of the text that precedes the buffer.
        self._offset = self._value_count = self._line_count = self._column = 0
        self._store: SpooledDict[int, list[Any]] = SpooledDict()

    def build_error(self, cause: str, index: int | None = None) -> ValueError:
        error = json.JSONDecodeError(cause, self._buffer, self._index if index is None else index)
        column = error.colno + (self._column if error.lineno == 1 else 0)
        return ValueError(f"{cause}: line {self._line_count + error.lineno} column {column}")

    def peek_character(self) -> str:
        """Skip white space, and return the next character, or "" at the end of the file."""
        while True:
            self._index = _WHITESPACE_PATTERN.match(self._buffer, self._index).end()  # type: ignore[union-attr]
            if self._is_at_end or len(self._buffer) - self._index >= _LOOKAHEAD_LENGTH:
                return self._buffer[self._index : self._index + 1]
            self._extend_buffer()

    def read_value(self, depth: int) -> Any:
        character = self.peek_character()
        while True:
            try:
                value, self._index = _DECODER.raw_decode(self._buffer, self._index)
                return value
            except json.JSONDecodeError as error:
                if self._is_at_end or character not in '[{"':
                    raise self.build_error(error.msg, error.pos) from None
            if character != '"':
                return self._read_large_collection(character == "{", depth)
            if len(self._buffer) - self._index > MAX_ROW_LENGTH:
                raise self.build_error(f"A string is invalid, or longer than {MAX_ROW_LENGTH:,} characters")
            self._extend_buffer()

    def _extend_buffer(self) -> None:
        consumed, text = self._buffer[: self._index], self._file.read(_LOOKAHEAD_LENGTH)
        self._offset += len(consumed)
        self._value_count += count_json_values(consumed)
        self._line_count += consumed.count("\n")
        self._column = len(consumed.rpartition("\n")[2]) + (0 if "\n" in consumed else self._column)
        self._buffer, self._index = self._buffer[self._index :] + text, 0
        self._is_at_end = len(text) < _LOOKAHEAD_LENGTH

    def _get_totals(self) -> tuple[int, int]:
        """Return the number of characters and of values that have been consumed."""
        return self._offset + self._index, self._value_count + count_json_values(self._buffer, 0, self._index)

    def _consume_if_next(self, character: str) -> bool:
        is_next = self.peek_character() == character
        self._index += is_next
        return is_next

    def _read_property_name(self) -> str:
        if self.peek_character() != '"':
            raise self.build_error("Expecting property name enclosed in double quotes")
        name = self.read_value(depth=0)
        if not self._consume_if_next(":"):
            raise self.build_error("Expecting ':' delimiter")
        return name

    def _read_large_collection(self, is_object: bool, depth: int) -> LargeCollection:
        if depth > MAX_NESTING_DEPTH:
            raise RecursionError
        collection = LargeObject(self._store) if is_object else LargeList(self._store)
        start_offset, start_value_count = self._get_totals()
        self._index += 1
        batch, batch_offset = [], start_offset
        is_closed = self._consume_if_next(closing_bracket := "}" if is_object else "]")
        while not is_closed:
            name = self._read_property_name() if is_object else None
            value = self.read_value(depth + 1)
            is_closed = not self._consume_if_next(",")
            if is_closed and not self._consume_if_next(closing_bracket):
                raise self.build_error("Expecting ',' delimiter")
            batch.append((name, value) if is_object else value)
            collection.entry_count += 1
            large_entries = [batch.pop()] if isinstance(value, LargeCollection) else []
            if large_entries or is_closed or self._offset + self._index - batch_offset > _BATCH_LENGTH:
                self._store[key := len(self._store)] = batch
                collection.batches += [key, large_entries]
                batch, batch_offset = [], self._offset + self._index
        end_offset, end_value_count = self._get_totals()
        collection.length, collection.value_count = end_offset - start_offset, end_value_count - start_value_count
        return collection
