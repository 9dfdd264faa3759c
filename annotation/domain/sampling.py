"""Seeded pseudorandom sampling that depends only on names, so that every site gets the same result."""

import hashlib
from collections.abc import Iterable

HASH_RANGE = 2**24


def compute_stable_hash(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:3])


def shuffle_case_families(families: Iterable[str], seed: int) -> list[str]:
    """Shuffle `families`. A sample is a prefix of the result, so a larger sample contains every smaller one."""
    return sorted(families, key=lambda family: (compute_stable_hash(seed, "sample", family), family))
