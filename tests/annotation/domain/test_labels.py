import statistics
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotation.domain.labels import LABELS, compute_relevance_mask, count_sentence_votes

SCORES = {"high": Fraction(1), "low": Fraction(1, 2), "irrelevant": Fraction(0)}
SENTENCE_COUNT = 4
ballot_lists = st.lists(
    st.lists(st.sampled_from([*LABELS, None]), min_size=SENTENCE_COUNT, max_size=SENTENCE_COUNT), max_size=7
)


def group_labels_by_sentence(reads):
    return [[read[index] for read in reads if read[index]] for index in range(SENTENCE_COUNT)]


@given(ballot_lists)
def test_label_is_majority_or_else_tied_lower_median(reads):
    for votes, labels in zip(count_sentence_votes(reads, SENTENCE_COUNT), group_labels_by_sentence(reads), strict=True):
        if not labels:
            assert (votes.label, votes.tied, votes.mean) == (None, False, None)
            continue
        modal_label, count = Counter(labels).most_common(1)[0]
        assert votes.tied == (count <= len(labels) / 2)
        assert votes.tied or votes.label == modal_label
        assert SCORES[votes.label] == statistics.median_low(SCORES[label] for label in labels)
        assert votes.mean == pytest.approx(statistics.mean(SCORES[label] for label in labels))


@given(ballot_lists)
def test_majority_rule_selects_sentences_with_high_majority(reads):
    expected = [labels.count("high") > len(labels) / 2 for labels in group_labels_by_sentence(reads)]
    assert compute_relevance_mask(count_sentence_votes(reads, SENTENCE_COUNT), "majority") == expected


@given(ballot_lists)
def test_mean_rule_selects_means_above_half_or_else_equal_to_half(reads):
    means = [
        statistics.mean(SCORES[label] for label in labels) if labels else -1
        for labels in group_labels_by_sentence(reads)
    ]
    expected = [mean > 0.5 if max(means) > 0.5 else mean == 0.5 for mean in means]
    assert compute_relevance_mask(count_sentence_votes(reads, SENTENCE_COUNT), "mean") == expected
