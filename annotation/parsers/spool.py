"""Collections that hold pickled values in an unnamed temporary file, so that memory use does not grow with a file.

A value that is read is a copy: changing it does not change the collection.
"""

import os
import pickle
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from io import BytesIO
from itertools import batched, groupby
from operator import attrgetter, itemgetter
from tempfile import SpooledTemporaryFile
from typing import Any

from annotation.synced_writes import write_and_sync

_CHUNK_BYTES = 2**17
_MAX_MEMORY_BYTES = 2**21
_BATCH_BYTES = 2**21
_GROUP_BATCH_SIZE = 256
_MAX_INLINE_ITEM_BYTES = 1000


class _AppendOnlyFile:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, content: bytes | memoryview) -> tuple[int, int]:
        """Return the arguments of `read`."""
        return self._file.seek(0, os.SEEK_END), write_and_sync(self._file, content)

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)


class SharedObject:
    """A base class for objects that spooled values refer to. They stay in memory, and keep their identity."""

    __slots__ = ()


class _Pickler(pickle.Pickler):
    def __init__(self, file: BytesIO, shared_objects: dict[int, SharedObject]) -> None:
        super().__init__(file)
        self._shared_objects = shared_objects

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, SharedObject):
            self._shared_objects[id(value)] = value
            return SharedObject, (id(value),)
        value_type: Any = type(value)
        get_arguments = _build_argument_getter(value_type)
        return (value_type, get_arguments(value)) if get_arguments else NotImplemented


@cache
def _build_argument_getter(value_type: Any) -> Callable[[Any], tuple[Any, ...]] | None:
    """Return a getter of a plain dataclass's constructor arguments, which pickle in half the time of its state."""
    if not (is_dataclass(value_type) and "__slots__" in vars(value_type)) or hasattr(value_type, "__post_init__"):
        return None
    names = [field.name for field in fields(value_type)]
    return attrgetter(*names) if len(names) > 1 and tuple(names) == vars(value_type).get("__match_args__") else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, shared_objects: dict[int, SharedObject]) -> None:
        super().__init__(BytesIO(content))
        self._shared_objects = shared_objects

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._shared_objects.__getitem__ if found is SharedObject else found


class Spool[T]:
    """An append-only list that can be iterated any number of times."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._file = _AppendOnlyFile()
        self._shared_objects: dict[int, SharedObject] = {}
        # The offset, byte count and item count of each chunk. A chunk's items share one pickle memo.
        self._chunks: list[tuple[int, int, int]] = []
        self._item_count = 0
        self._start_chunk()
        self.extend(items)

    def __len__(self) -> int:
        return self._item_count

    def __iter__(self) -> Iterator[T]:
        for _, load_item, item_count in self._iter_chunks():
            for _ in range(item_count):
                yield load_item()

    def iter_batches(self, max_item_count: int | None = None) -> Iterator[list[T]]:
        """Yield the items in lists of at most `max_item_count`, and of about `_BATCH_BYTES` at most."""
        batch: list[T] = []
        batch_bytes = 0
        for byte_count, load_item, item_count in self._iter_chunks():
            for _ in range(item_count):
                batch.append(load_item())
                if len(batch) == max_item_count:
                    yield batch
                    batch, batch_bytes = [], 0
            if batch and (batch_bytes := batch_bytes + byte_count) >= _BATCH_BYTES:
                yield batch
                batch, batch_bytes = [], 0
        if batch:
            yield batch

    def append(self, item: T) -> None:
        self._pickler.dump(item)
        self._item_count += 1
        if self._buffer.tell() >= _CHUNK_BYTES:
            self._write_chunk()

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def _start_chunk(self) -> None:
        self._buffer, self._chunk_start_index = BytesIO(), self._item_count
        self._pickler = _Pickler(self._buffer, self._shared_objects)

    def _write_chunk(self) -> None:
        if item_count := self._item_count - self._chunk_start_index:
            self._chunks.append((*self._file.append(self._buffer.getvalue()), item_count))
            self._start_chunk()

    def _iter_chunks(self) -> Iterator[tuple[int, Callable[[], T], int]]:
        self._write_chunk()
        for offset, byte_count, item_count in self._chunks:
            yield byte_count, _Unpickler(self._file.read(offset, byte_count), self._shared_objects).load, item_count


class SpooledDict[K, V](Mapping[K, V]):
    """A dict in insertion order, without deletion. Keys are strings, numbers, None, or tuples of those."""

    def __init__(self, items: Iterable[tuple[K, V]] = ()) -> None:
        # A database without a name stays in the page cache until that is full.
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute("PRAGMA cache_size = -16000")
        self._database.execute("CREATE TABLE items (key TEXT UNIQUE, item BLOB)")
        self._long_item_file = _AppendOnlyFile()
        for key, value in items:
            self[key] = value

    def _dump_item(self, key: K, value: V) -> bytes | str:
        """Return the pickle, or a long one's range in the file."""
        content = pickle.dumps((key, value))
        if len(content) <= _MAX_INLINE_ITEM_BYTES:
            return content
        return "{} {}".format(*self._long_item_file.append(content))

    def _load_item(self, item: bytes | str) -> tuple[K, V]:
        return pickle.loads(self._long_item_file.read(*map(int, item.split())) if isinstance(item, str) else item)

    def __setitem__(self, key: K, value: V) -> None:
        self._database.execute(
            "INSERT INTO items VALUES (?, ?) ON CONFLICT DO UPDATE SET item = excluded.item",
            (repr(key), self._dump_item(key, value)),
        )

    def __getitem__(self, key: K) -> V:
        if not (row := self._database.execute("SELECT item FROM items WHERE key = ?", (repr(key),)).fetchone()):
            raise KeyError(key)
        return self._load_item(row[0])[1]

    def __contains__(self, key: object) -> bool:
        return bool(self._database.execute("SELECT 1 FROM items WHERE key = ?", (repr(key),)).fetchone())

    def __len__(self) -> int:
        return self._database.execute("SELECT max(rowid) FROM items").fetchone()[0] or 0

    def __iter__(self) -> Iterator[K]:
        return (key for key, _ in self.iter_items())

    def iter_items(self) -> Iterator[tuple[K, V]]:
        for (item,) in self._database.execute("SELECT item FROM items ORDER BY rowid"):
            yield self._load_item(item)

    def setdefault(self, key: K, value: V) -> V:
        row = (repr(key), self._dump_item(key, value))
        return value if self._database.execute("INSERT OR IGNORE INTO items VALUES (?, ?)", row).rowcount else self[key]


class SpooledFiles(Mapping[str, bytes]):
    """Large contents by name. A `SpooledDict` would copy each one three times."""

    def __init__(self) -> None:
        self._file = _AppendOnlyFile()
        # The offset and size of each.
        self._ranges: SpooledDict[str, tuple[int, int]] = SpooledDict()

    def add_file(self, name: str, content: bytes | memoryview) -> None:
        if name not in self._ranges:
            self._ranges[name] = self._file.append(content)

    def __getitem__(self, name: str) -> bytes:
        return self._file.read(*self._ranges[name])

    def __contains__(self, name: object) -> bool:
        return name in self._ranges

    def __len__(self) -> int:
        return len(self._ranges)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ranges)


class SpooledGroups[K, V](Mapping[K, list[V]]):
    """The values of `pairs` by key, in order of first occurrence. A missing key has an empty list."""

    def __init__(self, pairs: Iterable[tuple[K, V]], sort_key: Callable[[V], Any] | None = None) -> None:
        self._sort_key = sort_key
        # Adjacent values of a key are stored together, under the key and the index of the first one.
        self._batches: SpooledDict[tuple[K, int], list[V]] = SpooledDict()
        self._sizes: SpooledDict[K, int] = SpooledDict()
        for key, adjacent_pairs in groupby(pairs, itemgetter(0)):
            size = self.get_size(key)
            for batch in batched(adjacent_pairs, _GROUP_BATCH_SIZE, strict=False):
                self._batches[key, size] = [value for _, value in batch]
                size += len(batch)
            self._sizes[key] = size

    def __getitem__(self, key: K) -> list[V]:
        values: list[V] = []
        size = self.get_size(key)
        while len(values) < size:
            values += self._batches[key, len(values)]
        return sorted(values, key=self._sort_key) if self._sort_key else values

    def __contains__(self, key: object) -> bool:
        return key in self._sizes

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[K]:
        return iter(self._sizes)

    def get_size(self, key: K) -> int:
        return self._sizes.get(key, 0)
