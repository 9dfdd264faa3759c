import pytest

from annotation.domain.phi_detection import find_phi_in_text

# Synthetic examples, written by a model.
IDENTIFIER_EXAMPLES = {
    "an email address": ["Write to pat.doe@example.org today."],
    "a phone number": [
        "Call (617) 555-0142.",
        "His wife is on 617-555-0142.",
        "Tel: 020 7946 0018",
        "+44 20 7946 0018",
    ],
    "a record or insurance number": [
        "MRN: 00482913",
        "NHS number 943 476 5919",
        "SSN is 000-12-3456",
        "Patient ID A123456",
        "MRN:\n00482913",
        "MRN\xa000482913",
        "MR# 482913",
        "Medical record: 00482913",
        "Chart number 4482913.",
        "See record 00482913.",
    ],
    "a full date": [
        "Admitted 03/14/2021.",
        "DOB 3/4/56",
        "Seen 2021-03-14.",
        "On March 14, 2021 he fell.",
        "14 Mar 2021",
        "1961/03/14",
        "DOB: 14.03.61",
        "She was born 14.03.61.",
        "Born on 14-03-61",
        "Born in March 1961.",
    ],
    "a name": [
        "Mr. Doe has a cough.",
        "Patient name: Jane Doe",
        "John Doe is a 54-year-old man.",
        "Ms O'Doe fell.",
        "Mr.\xa0Doe fell.",
        "Name: DOE, JANE",
        "Patient: John Doe. He coughs.",
    ],
    "a street address": ["She lives at 12 Example Street.", "Anytown, MA 02139"],
}


@pytest.mark.parametrize("kind", IDENTIFIER_EXAMPLES)
def test_find_text_identifiers_detects_each_kind(kind):
    assert [[finding.kind for finding in find_phi_in_text(text)] for text in IDENTIFIER_EXAMPLES[kind]] == [
        [kind]
    ] * len(IDENTIFIER_EXAMPLES[kind])


@pytest.mark.parametrize(
    "text",
    [
        "Blood pressure is 120/80 mm Hg, and platelets are 150,000-400,000/mm3.",
        "Apgar scores were 7/9/10, and the blood gas was 7.32/48/88.",
        "Ms. A, a 54-year-old woman, has MS. She takes 1000 mg, and had surgery in March 2019.",
        "The QRS lasts 120 ms. Murphy sign is absent. Dr. Doe suspects Crohn disease.",
        "Reference ranges are 135-145, 3.5-5.0 and 4500-11000.",
        "Patient: Yes Doctor.\nPatient: Just Tylenol.\nThe chart 2 days ago says born in 1961.",
    ],
)
def test_find_text_identifiers_ignores_clinical_values_and_eponyms(text):
    assert list(find_phi_in_text(text)) == []


def test_name_before_record_number_is_found():
    findings = find_phi_in_text("Jane Doe, record 00482913, born 14.03.61")
    assert {finding.excerpt for finding in findings} == {"Jane Doe", "record 00482913", "born 14.03.61"}
