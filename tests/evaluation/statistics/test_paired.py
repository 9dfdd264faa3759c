import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import mutual_info_score

from evaluation.statistics.paired import apply_holm_correction, compute_mcnemar_p, compute_mutual_information


@given(st.integers(0, 400), st.integers(1, 400))
def test_mcnemar_p_matches_exact_binomial_test(lost, gained):
    assert (
        compute_mcnemar_p(lost, gained)
        == compute_mcnemar_p(gained, lost)
        == pytest.approx(binomtest(lost, lost + gained).pvalue)
    )


def test_holm_correction_preserves_input_order():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.6, 0.7]) == pytest.approx([0.12, 0.05, 0.12, 1, 1])


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40))
def test_mutual_information_matches_scikit_learn_in_bits(pairs):
    before, after = np.array(pairs).T
    assert compute_mutual_information(before, after) == pytest.approx(
        mutual_info_score(before, after) / np.log(2), abs=1e-9
    )
