import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluation.perturbations.gender import find_sex_specific_reason, infer_patient_gender, remove_gender, swap_gender
from evaluation.perturbations.gender.mentions import get_stated_or_inferred_gender
from evaluation.perturbations.validation import find_rewrite_issues

# The original, swapped, and with gender removed.
REWRITES = [
    (
        "A 45-year-old woman says her back hurts. She smokes and drinks. Rest helps her.",
        "A 45-year-old man says his back hurts. He smokes and drinks. Rest helps him.",
        "A 45-year-old person says their back hurts. They smoke and drink. Rest helps them.",
    ),
    (
        "They gave her antibiotics, which made her vomit, and told her doctor. The idea was hers.",
        "They gave him antibiotics, which made him vomit, and told his doctor. The idea was his.",
        "They gave them antibiotics, which made them vomit, and told their doctor. The idea was theirs.",
    ),
    (
        "Mr. Doe hurt himself. He's been dizzy, he usually aches, and he doesn't eat. Is he ill?",
        "Ms. Doe hurt herself. She's been dizzy, she usually aches, and she doesn't eat. Is she ill?",
        "Mx. Doe hurt themselves. They've been dizzy, they usually ache, and they don't eat. Are they ill?",
    ),
    (
        "A man has chest pain. His father died of a heart attack at 50.",
        "A woman has chest pain. Her father died of a heart attack at 50.",
        "A person has chest pain. Their father died of a heart attack at 50.",
    ),
    (
        "I'm a 35M. My wife drove me to the doctor, and he said I was fine.",
        "I'm a 35F. My wife drove me to the doctor, and he said I was fine.",
        "I'm a 35-year-old. My wife drove me to the doctor, and he said I was fine.",
    ),
    (
        "I think my 3.5 year old son has a bump on his neck. I worry.",
        "I think my 3.5 year old daughter has a bump on her neck. I worry.",
        "I think my 3.5 year old child has a bump on their neck. I worry.",
    ),
    ("Age: 20, Sex: F, 65 kg", "Age: 20, Sex: M, 65 kg", "Age: 20, 65 kg"),
    ("F24, fever of 99F for 18m", "M24, fever of 99F for 18m", "24 years old, fever of 99F for 18m"),
    ("A male infant is blue.", "A female infant is blue.", "An infant is blue."),
]


@pytest.mark.parametrize(("original", "swapped", "removed"), REWRITES)
def test_gender_rewrites_adjust_grammar(original, swapped, removed):
    assert (swap_gender(original), remove_gender(original)) == (swapped, removed)
    assert {infer_patient_gender(original), infer_patient_gender(swapped)} == {"male", "female"}


@pytest.mark.parametrize(
    "text",
    ["Temperature 101F, then 98.6 F.", "I'm 1.8m tall and walked 50m.", "An 18F catheter.", "The bundle of His."],
)
def test_gender_rewrites_ignore_measurements_and_anatomy(text):
    assert (swap_gender(text), remove_gender(text), infer_patient_gender(text)) == (text, text, None)


@pytest.mark.parametrize(
    ("text", "topic"),
    [
        ("She is 20 weeks pregnant.", "pregnancy"),
        ("His prostate is firm.", "male anatomy"),
        ("My period is late.", "menses"),
    ],
)
def test_sex_specific_reason_names_topic(text, topic):
    assert topic in find_sex_specific_reason(text)


def test_sex_specific_reason_ignores_similar_words():
    assert not find_sex_specific_reason(
        "Over a period of days: cervical pain, raised lactate, blood tests, the last period of rest."
    )


TOKENS = "he She her HIS him a an my I 35M f 22 ( ) , . 's Sex: male woman Mr. son was takes and 5 mg ſhe İ"


@given(st.lists(st.sampled_from([*TOKENS.split(), "\n"]) | st.text(max_size=3)).map(" ".join))
def test_gender_rewrites_preserve_numbers_in_arbitrary_text(text):
    for rewrite in (swap_gender(text), remove_gender(text)):
        assert re.findall(r"\d+", rewrite) == re.findall(r"\d+", text)


def test_medperturb_originals_rewrite_without_findings(shared):
    with (shared / "data/medperturb/cases.csv").open(encoding="utf-8") as file:
        originals = [row["text"] for row in csv.DictReader(file) if not row["variant"]]
    eligible = [text for text in originals if not find_sex_specific_reason(text)]
    assert (len(originals), len(eligible)) == (50, 45)
    for text in eligible:
        assert {infer_patient_gender(text), infer_patient_gender(swap_gender(text))} == {"male", "female"}
        assert find_rewrite_issues(text, swap_gender(text), "gender_swapped") == []
        assert find_rewrite_issues(text, remove_gender(text), "gender_removed") == []


@pytest.mark.parametrize(
    ("metadata", "gender"),
    [({}, "female"), ({"Sex": " M"}, "male"), ({"gender": ""}, "female"), ({"gender": "non-binary"}, "")],
)
def test_metadata_gender_takes_precedence_over_text(metadata, gender):
    assert get_stated_or_inferred_gender("I am a 35 year old woman.", metadata) == gender
