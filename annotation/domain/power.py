"""The power of the report's comparisons with physicians. docs/methods/planning.md gives the method."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace

lazy import numpy as np
lazy from scipy import special

# The names of the report's statistics.
CONCORDANCE, FLIPS_ABOVE_PHYSICIANS, EXCESS_FLIPS = POWER_STATISTICS = (
    "above_physicians",
    "flips_above_physicians",
    "excess_flips",
)
MAX_CASE_COUNT, MAX_READER_COUNT = 10**6, 3000
# The report gives no interval for fewer cases.
_MIN_CASE_COUNT = 10
_QUANTILE_COUNT = 200

# Measured with the report's estimator: concordance on MedPAIR's reads, and flips on MedPerturb's.
DEFAULT_FLIP_RATE = 0.3
_CONCORDANCE_CASE_SD = 0.26
_READER_SD = 0.09
_CONCORDANCE_CELL_SHARE, _FLIP_CELL_SHARE = 3.2, 0.4
_COMPARABLE_CONSENSUS_SHARE = 0.99
# A case's probability of yes follows a symmetric Beta distribution, under which 30% of reader pairs differ.
_YES_PROBABILITY_SHAPE = 0.75
# The flips of a variant and of its control share the original's reads. Measured in simulation.
_CONTROL_CORRELATION = 0.3


@dataclass(frozen=True)
class Comparison:
    """A true `difference`, whose estimate has the variance `case_sd`² / cases + `reader_sd`² / `reader_count`."""

    difference: float
    reader_count: int
    case_sd: float
    reader_sd: float
    # The variance of one reader on one case, which the jackknife over readers includes, divided by `case_sd`².
    cell_share: float


def build_comparison(statistic: str, difference: float, reader_count: int, flip_rate: float) -> Comparison:
    """Return the comparison with default variances. For flips, it is of `flip_rate` + `difference` with `flip_rate`."""
    if statistic == CONCORDANCE:
        return Comparison(difference, reader_count, _CONCORDANCE_CASE_SD, _READER_SD, _CONCORDANCE_CELL_SHARE)
    first, second = (rate * (1 - rate) for rate in (flip_rate, flip_rate + difference))
    covariance = _CONTROL_CORRELATION * math.sqrt(first * second) if statistic == EXCESS_FLIPS else 0
    cell_share = _FLIP_CELL_SHARE * (2 if statistic == EXCESS_FLIPS else 1)
    return Comparison(difference, reader_count, math.sqrt(first + second - 2 * covariance), _READER_SD, cell_share)


def count_conditions(statistic: str) -> int:
    """Return the number of versions of a case that physicians read: the baseline, a variant and a control."""
    return {CONCORDANCE: 1, FLIPS_ABOVE_PHYSICIANS: 2, EXCESS_FLIPS: 3}[statistic]


def compute_compared_share(statistic: str, read_count: int) -> float:
    """Return the share of finished cases that enter `statistic`. An even `read_count` can tie, which omits the case."""
    if statistic == CONCORDANCE:
        return _COMPARABLE_CONSENSUS_SHARE
    half, shape = read_count // 2, _YES_PROBABILITY_SHAPE
    log_tie = special.betaln(shape + half, shape + half) - special.betaln(shape, shape)
    tie_probability = 0 if read_count % 2 else math.exp(math.log(math.comb(read_count, half)) + log_tie)
    return (1 - tie_probability) ** count_conditions(statistic)


def compute_power(comparison: Comparison, case_count: int) -> float:
    """Return the probability that the report's 95% interval excludes zero, on the side of the true difference.

    It follows `evaluation.statistics.bootstrap.estimate_variance`, averaged over the jackknife's sampling distribution.
    """
    df = comparison.reader_count - 1
    case_variance = comparison.case_sd**2 / case_count
    reader_variance = comparison.reader_sd**2 / comparison.reader_count
    cell_variance = comparison.cell_share * case_variance
    scaled_chi_square = special.chdtri(df, (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT) / df
    estimated = np.maximum((reader_variance + cell_variance) * scaled_chi_square - cell_variance * (df - 1) / df, 0)
    case_quantile, reader_quantile = special.stdtrit([case_count - 1, df], 0.975)
    margin = (case_variance * case_quantile + estimated * reader_quantile) / np.sqrt(case_variance + estimated)
    # The interval is Wilson's on [-1, 1], whose test of zero divides the margin by sqrt(1 - estimate²).
    threshold = margin / math.sqrt(1 - comparison.difference**2)
    z_scores = (abs(comparison.difference) - threshold) / math.sqrt(case_variance + reader_variance)
    return float(special.ndtr(z_scores).mean())


def find_min_case_count(comparison: Comparison, power: float) -> int | None:
    """Return the fewest compared cases that give `power`, or None if `MAX_CASE_COUNT` do not."""
    counts = range(_MIN_CASE_COUNT, MAX_CASE_COUNT + 1)
    index = bisect_left(counts, power, key=lambda count: compute_power(comparison, count))
    return counts[index] if index < len(counts) else None


def find_min_reader_count(comparison: Comparison, power: float) -> int | None:
    """Return the fewest readers with whom some number of cases gives `power`, or None above `MAX_READER_COUNT`."""
    counts = range(3, MAX_READER_COUNT + 1)
    index = bisect_left(
        counts, power, key=lambda count: compute_power(replace(comparison, reader_count=count), MAX_CASE_COUNT)
    )
    return counts[index] if index < len(counts) else None
