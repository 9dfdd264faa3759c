"""Building data frames from rows and from columns of JSON text, without keeping a Python object per value."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from evaluation.statistics import segments

BATCH_SIZE = 5000


def iter_json_values(texts: pd.Series) -> Iterator[Any]:
    for start in range(0, len(texts), BATCH_SIZE):
        yield from msgspec.json.decode(f"[{','.join(texts.iloc[start : start + BATCH_SIZE].tolist())}]")


def build_typed_frame(rows: Iterable[Sequence[Any]], /, **dtypes: type) -> pd.DataFrame:
    """Build a frame with explicit column `dtypes`, so that an empty frame has the same schema."""

    def build_batch(columns: Iterable[Sequence[Any]]) -> pd.DataFrame:
        arrays = (
            pd.array(column, dtype="str") if dtype is str else pd.Series(np.fromiter(column, dtype), dtype=dtype)
            for column, dtype in zip(columns, dtypes.values(), strict=True)
        )
        return pd.DataFrame(dict(zip(dtypes, arrays, strict=True)), copy=False)

    frames = [build_batch(zip(*batch, strict=True)) for batch in batched(rows, BATCH_SIZE, strict=False)]
    return pd.concat(frames or [build_batch([[]] * len(dtypes))], ignore_index=True)


def _narrow_ids(column: pd.Series) -> pd.Series:
    """Convert an ID column to 32 bits if its values fit, because sentence frames have millions of rows."""
    return column.astype(np.int32) if column.dtype == int and not column.max() >= 2**31 else column


def expand_to_sentence_rows(
    parents: pd.DataFrame, texts: pd.Series, get_score: Callable[[Any], float | None] | None = None
) -> pd.DataFrame:
    """Repeat each row of `parents` per element of its JSON list in `texts`, adding `position` and `score`."""
    lengths: list[int] = []
    scores = [np.empty(0)]
    for lists in batched(iter_json_values(texts), BATCH_SIZE, strict=False):
        lengths += map(len, lists)
        values = chain.from_iterable(lists)
        scores.append(np.array(list(map(get_score, values) if get_score else values), float))
    counts = np.array(lengths, int)
    columns = {name: _narrow_ids(parents[name]).array.repeat(counts) for name in parents}
    sentences = {"position": segments.expand_ranges(1, counts).astype(np.int32), "score": np.concatenate(scores)}
    return pd.DataFrame(columns | sentences, copy=False)
