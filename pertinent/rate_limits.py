"""Counting requests against `settings.REQUEST_RATES`, in memory, so that no request waits for a write."""

import threading
import time
from array import array
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from multiprocessing.sharedctypes import RawArray
from typing import Any

from django.conf import settings
from limits import RateLimitItemPerSecond
from limits.storage import MemoryStorage
from limits.strategies import SlidingWindowCounterRateLimiter

# A counter is two integers in a table: its key's hash, and its count.
MAX_COUNTER_COUNT = 2**16


def create_shared_table() -> Any:
    """Return a table that can be an argument of a child process."""
    return RawArray("q", 2 * MAX_COUNTER_COUNT)


@lru_cache(maxsize=1024)
def _hash_key(key: str) -> int:
    return int.from_bytes(blake2b(key.encode(), digest_size=7).digest())


def _locate_counter(key: str) -> tuple[int, int]:
    key_hash = _hash_key(key)
    return 2 * (key_hash % MAX_COUNTER_COUNT), key_hash


class SharedMemoryStorage(MemoryStorage):
    """Each process writes its own table and sums all, so there is no lock that a killed process could hold.

    A key evicts any other at its index. Nothing has to expire, because a key contains its window's number.
    """

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        self.attach_tables([array("q", [0, 0]) * MAX_COUNTER_COUNT], 0)

    def attach_tables(self, tables: Sequence[Any], process_index: int) -> None:
        self._tables, self._own_table = tables, tables[process_index]

    def get(self, key: str) -> int:
        index, key_hash = _locate_counter(key)
        return sum([table[index + 1] for table in self._tables if table[index] == key_hash])

    def incr(self, key: str, expiry: float, amount: int = 1) -> int:
        index, key_hash = _locate_counter(key)
        table = self._own_table
        table[index + 1] = amount + (table[index + 1] if table[index] == key_hash else 0)
        table[index] = key_hash
        return self.get(key)

    def decr(self, key: str, amount: int = 1) -> int:
        return self.incr(key, 0, -amount)


storage = SharedMemoryStorage()
_limiter, _lock = SlidingWindowCounterRateLimiter(storage), threading.Lock()


def count_request(scope: str, client: str) -> int:
    """Count a request of `client` and return 0, or else return the seconds until the limit of `scope` allows one."""
    limit = RateLimitItemPerSecond(*settings.REQUEST_RATES[scope])
    with _lock:
        if _limiter.hit(limit, scope, client):
            return 0
        return max(int(_limiter.get_window_stats(limit, scope, client).reset_time - time.time()), 0) + 1
