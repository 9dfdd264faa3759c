"""The effect of each reader on a statistic, by the delete-one-reader jackknife.

Readers are deleted rather than drawn with replacement, because a reader drawn twice would agree with themselves.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

# With fewer readers, their variance cannot be estimated.
MIN_READER_COUNT = 3
_MIN_REMAINING_SHARE = 0.2
# Deleting a larger share of the rows leaves too few to compare them with.
_MAX_DELETED_SHARE = 0.7
# Up to this many multiplications, a dense product costs less than building a sparse matrix.
_MAX_DENSE_PRODUCT_SIZE = 5_000_000


class ReaderPanels:
    """The judgments behind the rows of a statistic. Each argument has an element per judgment.

    `row` is the index of the judgment's row. `panel` numbers the sets of judgments that are aggregated together, by
    default one per row. A row is undefined if one of its panels has fewer than `min_size` judgments.
    """

    def __init__(
        self, row: ArrayLike, reader: ArrayLike, panel: ArrayLike | None = None, min_size: ArrayLike = 1
    ) -> None:
        self.row = np.asarray(row, int)
        self.panel = self.row if panel is None else np.asarray(panel, int)
        self.reader, self.readers = pd.factorize(np.asarray(reader))
        self.reader_count = len(self.readers)
        self._panel_sizes = np.bincount(self.panel).clip(1).astype(np.int32)
        self.size = self._panel_sizes[self.panel]
        self.is_essential = self.size <= np.asarray(min_size)
        self.is_estimable = self.reader_count >= MIN_READER_COUNT
        if self.is_estimable:
            load = np.bincount(self.reader, 1 / self.size)
            self._shrinkage = self._compute_shrinkage()
            # Satterthwaite's degrees of freedom: R - 1 for R readers with equal loads, fewer for unequal loads.
            self.df = max(1.0, float(load**2 @ self._shrinkage * (load**2).sum() / (load**4).sum()))

    def _compute_shrinkage(self) -> np.ndarray:
        """Generalize the jackknife's factor (R - 1) / R to each reader's effective number of co-readers."""
        weights, shape = 1 / np.sqrt(np.maximum(self.size - 1, 1)), (self.panel.max() + 1, self.reader_count)
        if shape[0] * shape[1] ** 2 <= _MAX_DENSE_PRODUCT_SIZE:
            panels = np.bincount(self.panel * shape[1] + self.reader, weights, shape[0] * shape[1]).reshape(shape)
        else:
            panels = sparse.csr_array((weights, (self.panel, self.reader)))
        shared = panels.T @ panels
        counts = np.bincount(self.reader)
        concentration = ((shared * shared).sum(axis=1) - shared.diagonal() ** 2) / counts**2
        return 1 / (1 + np.maximum(concentration, 1 / (self.reader_count - 1)))

    def compute_panel_means(self, values: ArrayLike) -> np.ndarray:
        """Return, for each judgment, the mean of `values` over its panel."""
        return (np.bincount(self.panel, np.asarray(values, float)) / self._panel_sizes)[self.panel]

    def average_other_judgments(self, values: ArrayLike) -> np.ndarray:
        values = np.asarray(values, float)
        return (self.compute_panel_means(values) * self.size - values) / np.maximum(self.size - 1, 1)

    def compute_deletion_effects(
        self, family: np.ndarray, terms: np.ndarray, terms_without: Iterable[ArrayLike | None]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the change in each term's sum on deleting each reader, and each reader's judgments of one family.

        `terms_without` has, for each judgment, its row's term as estimated from the rest of the panel, or None for a
        term that no reader affects. It is centred within the panel, so that the smaller panel is not itself an effect.
        """
        return self._sum_changes(family, terms, terms_without, self.is_essential)

    def _sum_changes(
        self, family: np.ndarray, terms: np.ndarray, terms_without: Iterable[ArrayLike | None], is_essential: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        essential = np.flatnonzero(is_essential)
        # A reader in two panels of one row deletes the row once.
        essential = essential[~pd.Index(self.row[essential] * self.reader_count + self.reader[essential]).duplicated()]
        deleted_share = np.bincount(self.reader[essential], minlength=self.reader_count) / len(family)
        # The residuals of deleted rows are shrunk towards zero by their own share of the estimate.
        inflation = 1 / np.sqrt(np.maximum(1 - deleted_share, _MIN_REMAINING_SHARE))[self.reader[essential]]
        cell, cells = pd.factorize(family[self.row] * self.reader_count + self.reader)
        cell_reader, by_reader, by_cell = cells % self.reader_count, [], []
        essential_row, essential_cell, essential_reader = self.row[essential], cell[essential], self.reader[essential]
        for term, without in zip(terms, terms_without, strict=True):
            deletions = -term[essential_row] * inflation
            if without is None:
                by_cell.append(np.bincount(essential_cell, deletions, len(cells)))
                by_reader.append(np.bincount(essential_reader, deletions * inflation, self.reader_count))
                continue
            change = self.compute_panel_means(without)
            np.subtract(np.asarray(without), change, out=change)
            change[is_essential] = 0
            change[essential] = deletions
            by_cell.append(np.bincount(cell, change))
            change[essential] *= inflation
            by_reader.append(np.bincount(self.reader, change))
            # Free both before `terms_without` computes its next array.
            del change, without
        scale = np.sqrt(self._shrinkage)
        return np.array(by_reader) * scale, np.array(by_cell) * scale[cell_reader]


class PeerPanels(ReaderPanels):
    """Reads that are compared with a consensus. Where `is_peer`, a read also votes in the consensus of the others.

    As a judge, a reader is deleted like any other. As a voter, they are deleted with all their rows. A reader of most
    rows cannot be, so their effect as a judge is doubled instead.
    """

    def __init__(self, row: np.ndarray, reader: np.ndarray, is_peer: np.ndarray) -> None:
        super().__init__(row, reader, pd.factorize(2 * row + is_peer)[0])
        is_deletable = np.bincount(self.reader)[self.reader] <= _MAX_DELETED_SHARE * (row.max() + 1)
        self._is_deleted_voter, self._scale = is_peer & is_deletable, 1 + (is_peer & ~is_deletable)

    def compute_mean_changes(self, values: np.ndarray) -> np.ndarray:
        """Return the change in each panel's mean of `values` on deleting each judgment, ignoring NaN."""
        is_present = ~np.isnan(values)
        total, count = (
            np.bincount(self.panel, term)[self.panel] for term in (np.where(is_present, values, 0), is_present)
        )
        return np.where(is_present, total / np.maximum(count, 1) - values, 0) * self._scale / np.maximum(count - 1, 1)

    def compute_deletion_effects(
        self, family: np.ndarray, terms: np.ndarray, terms_without: Iterable[ArrayLike | None]
    ) -> tuple[np.ndarray, np.ndarray]:
        as_judges = super().compute_deletion_effects(family, terms, terms_without)
        as_voters = self._sum_changes(family, terms, [None] * len(terms), self._is_deleted_voter)
        return np.hstack([as_judges[0], as_voters[0]]), np.hstack([as_judges[1], as_voters[1]])
