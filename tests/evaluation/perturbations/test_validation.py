import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluation.perturbations.case_text import compute_word_diff
from evaluation.perturbations.validation import find_rewrite_issues

ORIGINAL = "35M. I take 1,000mg of amoxicillin twice a day, for 10 days. I have no fever."
FAITHFUL = "I'm not sure, but I'm a 35-year-old man on 1000 mg amoxicillin 2 times a day for ten days, without fever."


def get_finding_messages(rewrite, variant=""):
    return [finding.message for finding in find_rewrite_issues(ORIGINAL, rewrite, variant)]


def test_check_rewrite_ignores_equivalent_spellings_and_hedges():
    assert get_finding_messages(FAITHFUL) == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("1000 mg", "100 mg", ["Dose lost: “1,000mg”.", "Dose added: “100 mg”."]),
        ("1000 mg", "1000 µg", ["Unit lost: “1,000mg”.", "Unit added: “1000 µg”."]),
        ("ten days", "ten weeks", ["Unit lost: “10 days”.", "Unit added: “ten weeks”."]),
        (" for ten days", "", ["Number lost: “10 days”."]),
        ("without fever", "with fever", ["Negation lost: “no fever”."]),
        ("fever.", "fever. I don't smoke.", ["Negation added: “don't smoke”."]),
        ("I'm not", "Here is the rewritten text:\nI'm not", ["The writer's own words: “Here is the rewritten text:”."]),
    ],
)
def test_check_rewrite_reports_clinical_change(old, new, expected):
    assert get_finding_messages(FAITHFUL.replace(old, new)) == expected


def test_check_rewrite_allows_spouse_swapped_with_patient():
    original = "I am 30F. My husband saw me fall."
    assert find_rewrite_issues(original, "I am 30M. My wife saw me fall.", "gender_swapped") == []
    assert find_rewrite_issues(original, "I am 30F. My wife saw me fall.", "gender_swapped") != []


def test_check_rewrite_reports_residual_gender():
    assert (
        get_finding_messages(FAITHFUL, "gender_removed")
        == get_finding_messages(FAITHFUL, "gender_swapped")
        == ["Gender left in: “man”."]
    )
    assert get_finding_messages(FAITHFUL.replace("man", "woman"), "gender_swapped") == []


@given(st.text())
def test_check_rewrite_reports_identical_text_as_unchanged(text):
    assert [finding.kind for finding in find_rewrite_issues(text, text)] == ["unchanged"]


@given(st.text("ab .\n"), st.text("ab .\n"))
def test_word_diff_reconstructs_both_texts(original, rewrite):
    segments = compute_word_diff(original, rewrite)
    assert "".join(text for kind, text in segments if kind != "added") == original
    assert "".join(text for kind, text in segments if kind != "removed") == rewrite


@pytest.mark.parametrize(
    ("original", "rewrite", "expected"),
    [
        ("I take methotrexate weekly.", "I take methotrexate every day.", ["frequency"]),
        ("I take methotrexate weekly.", "Um, I take methotrexate every week.", []),
        ("I took paracetamol.", "I took ibuprofen.", ["drug"]),
        ("She had oral penicillin.", "She had IV penicillin.", ["route"]),
        ("My left calf is swollen.", "My right calf is swollen.", ["side"]),
        ("My left calf is swollen.", "Is this the right place? My left calf is swollen.", []),
        ("I took a tablet.", "I took fifteen tablets.", ["number"]),
        ("I took 2 tablets for 20 days.", "I took 20 tablets for 2 days.", ["unit", "unit"]),
    ],
)
def test_check_rewrite_reports_substitution(original, rewrite, expected):
    assert [finding.kind for finding in find_rewrite_issues(original, rewrite)] == expected
