"""Vote counts by item, and the same counts without each reader's vote, for intervals over readers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from evaluation.statistics.bootstrap import bootstrap_sums
from evaluation.statistics.panels import ReaderPanels
from evaluation.statistics.segments import expand_ranges

# Computes terms from vote counts, which have a row per value, and the size of each full panel.
TermFunction = Callable[[np.ndarray, np.ndarray], Iterable[np.ndarray]]


def has_majority(max_count: np.ndarray, total: np.ndarray) -> np.ndarray:
    return 2 * max_count > total


def number_items(judgments: pd.DataFrame) -> np.ndarray:
    """Return each judgment's item index, counting in order of `case` and, if there is one, `position`."""
    keys = judgments["case"].to_numpy(int)
    if "position" in judgments:
        positions = judgments["position"].to_numpy()
        keys = keys * (positions.max(initial=0) + 1) + positions
    return np.searchsorted(np.sort(pd.unique(keys)), keys).astype(np.int32)


@dataclass(frozen=True)
class ItemVotes:
    """`counts` has a row per value and a column per item. The other arrays have an element per vote, in item order."""

    counts: np.ndarray
    item: np.ndarray
    value: np.ndarray
    reader: np.ndarray

    @classmethod
    def count_votes(cls, item: np.ndarray, value: np.ndarray, reader: np.ndarray, shape: tuple[int, int]) -> ItemVotes:
        counts = np.bincount(value * shape[1] + item, minlength=shape[0] * shape[1]).reshape(shape)
        order = np.argsort(item, kind="stable")
        return cls(counts.astype(np.int32), item[order].astype(np.int32), value[order].astype(np.int16), reader[order])

    @classmethod
    def count_judgments(cls, judgments: pd.DataFrame, values: np.ndarray | None = None) -> ItemVotes:
        """Count `judgments` (item, reader, value) for the sorted `values`. Items are numbered in sorted order."""
        item, items = pd.factorize(judgments["item"], sort=True)
        value, distinct_values = pd.factorize(judgments["value"], sort=True)
        if values is not None:
            value = np.searchsorted(values, distinct_values)[value]
        value_count = max(len(distinct_values if values is None else values), 1)
        return cls.count_votes(item, value, judgments["reader"].to_numpy(), (value_count, len(items)))

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.counts.sum(axis=0)

    def select_items(self, items: np.ndarray) -> ItemVotes:
        """Return the votes on the indices `items`, renumbered in that order. An index may repeat."""
        if np.array_equal(items, np.arange(len(self.sizes))):
            return self
        sizes = self.sizes[items]
        item = np.repeat(np.arange(len(items)), sizes)
        votes = expand_ranges(self.sizes.cumsum()[items] - sizes, sizes)
        return ItemVotes(self.counts.take(items, axis=1), item, self.value[votes], self.reader[votes])

    def count_other_votes(self) -> np.ndarray:
        """Return a column per vote: the counts of its item without it."""
        return self.counts.take(self.item, axis=1) - (np.arange(len(self.counts))[:, None] == self.value)

    def bootstrap_terms(
        self, families: np.ndarray, compute_terms: TermFunction, min_size: int = 2
    ) -> tuple[np.ndarray, ReaderPanels]:
        """Return `bootstrap_sums` of the terms over families and readers. An item needs `min_size` votes."""
        readers = ReaderPanels(self.item, self.reader, min_size=min_size)
        # The terms are not used where the remaining votes are too few to define them.
        with np.errstate(divide="ignore", invalid="ignore"):
            terms_without = compute_terms(self.count_other_votes(), readers.size)
            return bootstrap_sums(families, compute_terms(self.counts, self.sizes), readers, terms_without), readers
