import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotation.domain.labels import LABELS
from evaluation.inference.answer_parser import parse_model_sentence_labels

LINE_FORMATS = [
    "{}: {}",
    "[{}] {}",
    "{}. **{}** - it matters",
    "- Sentence {}: {} relevance\r",
    "| {} | {} |",
    '  "{}": "{}",',
    "{}) {} (see above)",
]


@given(st.lists(st.sampled_from(LABELS), min_size=1, max_size=30), st.sampled_from(LINE_FORMATS), st.randoms())
def test_parse_self_report_aligns_labels_by_number_in_common_formats(labels, line, random):
    lines = [line.format(number, label.title()) for number, label in enumerate(labels, 1)]
    random.shuffle(lines)
    assert parse_model_sentence_labels("\n".join(["Here you are:", *lines]), len(labels)) == labels


@pytest.mark.parametrize(
    ("reply", "labels"),
    [
        ('{"1": "high", "2": "low"}', ["high", "low"]),
        ("<think>1: low</think>1: high\n2: low", ["high", "low"]),
        ("1: high\n1: low\n2: low", [None, "low"]),
        ("1: high or low\n2: high/low", [None, None]),
        ("1: high, or low\n2: low", [None, "low"]),
        ("1. High fever: irrelevant\n2. Low-grade murmur", [None, None]),
        ("0: high\n1: low", [None, None]),
        ("1: high\n2: low\n3: low", [None, None]),
    ],
)
def test_parse_self_report_ignores_ambiguous_labels(reply, labels):
    assert parse_model_sentence_labels(reply, 2) == labels
