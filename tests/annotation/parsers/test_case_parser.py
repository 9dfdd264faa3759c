"""Options, keys and questions of relevance cases."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotation.domain.exceptions import InvalidInputError
from annotation.services.imports.cases import parse_case_file
from tests.annotation.services.imports.records import (
    OPTIONS,
    QUESTION,
    SENTENCES,
    VIGNETTE,
    build_case_record,
    get_import_problems,
)

TEXTS = list(OPTIONS.values())
OPTION_LINES = "\n".join(f"{letter}. {text}" for letter, text in OPTIONS.items())
FULL_TEXT = f"{VIGNETTE} {QUESTION}"
MEDXPERT = f"{FULL_TEXT}\nAnswer Choices: (A) Cefazolin (B) None (C) NA"
OMITTED_FIELDS = {"text": None, "answer": None, "options": None}


@pytest.mark.parametrize(
    "changes",
    [
        {"options": TEXTS},
        {"options": repr(TEXTS), "answer": "(b)"},
        {"options": "Cefazolin | None | NA", "answer": "none"},
        {"options": OPTION_LINES, "answer": "B. None"},
        {"options": OPTION_LINES.split("\n"), "answer": "Option B"},
        {"options": {"label": list(OPTIONS), "text": TEXTS}},
        {"options": None, "choice_2": "None", "choice_1": "Cefazolin", "choice_3": "NA"},
        {"options": None, "question": f"{QUESTION}\n\n{OPTION_LINES}"},
        {"options": None, "question": f"{QUESTION} a) Cefazolin b) None c) NA"},
        {"options": None, "question": None, "text": f"{FULL_TEXT}\nOptions:\n{OPTION_LINES}"},
        {"text": FULL_TEXT},
        {"text": f"1. {SENTENCES[0]}\n2. {SENTENCES[1]}"},
        {"text": f"1. {FULL_TEXT}", "question": None},
        {"text": None, "sentences": json.dumps([*SENTENCES, QUESTION]), "question": None},
        {"text": None, "case": VIGNETTE, "n": 3, "label": 0},
        OMITTED_FIELDS | {"question": MEDXPERT, "options": OPTIONS, "label": "B"},
        OMITTED_FIELDS
        | {
            "question": MEDXPERT,
            "options": [{"letter": letter, "content": text} for letter, text in OPTIONS.items()],
            "label": ["B"],
        },
        OMITTED_FIELDS
        | {"question": FULL_TEXT, "opa": "Cefazolin", "opb": "None", "opc": "NA", "opd": "", "ope": ""}
        | {"link": "case-1", "answer_idx": "B", "answer": "None", "explanation": "B is right."},
        {"options": None, "question": f"{QUESTION}\n{OPTION_LINES}\n\nAnswer: B\nExplanation: Wait.", "answer": None},
        {"options": None, "question": f"{QUESTION}\n{OPTION_LINES} **Correct answer:** B"},
        {"text": None, "question": f"{FULL_TEXT} The correct answer is (B), as it will pass."},
        {"text": f"{VIGNETTE}\nRationale: he needs nothing.", "question": f"{QUESTION} Ans. b"},
        {"text": None, "sentences": [*SENTENCES, "Answer: B.", "He needs nothing."]},
        {"B": "None (correct)"},
        {"B": "None*"},
    ],
)
def test_every_layout_gives_same_case_without_answer_leak(import_records, changes):
    [case] = import_records(build_case_record(**changes))
    assert (case.text, case.sentences, case.question) == (VIGNETTE, SENTENCES, QUESTION)
    assert (case.option_texts, case.answer) == (OPTIONS, "B")


@pytest.mark.parametrize(
    ("vignette", "question"),
    [
        ("She gives this explanation: she fell. The answer is a long one.", QUESTION),
        ("Laboratory studies show:\nSodium 128 mEq/L\nPotassium 5.9 mEq/L", "The most likely diagnosis is"),
        ('He says, "Why me? I never smoked."', "The physician should"),
        (VIGNETTE, "What is his anion gap? Round to a whole number."),
        (VIGNETTE, "Select the best treatment."),
        ("He has three signs:\nA. Fever\nB. Rash", "Which are typical?"),
    ],
)
def test_question_is_split_from_end_of_vignette(import_records, vignette, question):
    [case] = import_records(build_case_record(text=f"{vignette}\n{question}", question=None))
    assert (case.text, case.question) == (vignette, question)


def test_option_letters_are_preserved_and_initials_are_not_letters(import_records):
    organisms = ["C. difficile", "E. coli", "S. aureus"]
    gapped, listed = import_records(
        build_case_record(options=None, question=f"{QUESTION}\nB. Rest\nD. Surgery"),
        build_case_record(id="2", options=organisms),
    )
    assert gapped.option_texts == {"B": "Rest", "D": "Surgery"}
    assert listed.option_texts == dict(zip("ABC", organisms, strict=True))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"text": None}, "no vignette before the question"),
        ({"question": None}, "does not end in a question"),
        ({"answer": ""}, "answer is blank"),
        ({"answer": "F"}, "'F' is not an option (A, B, C)"),
        ({"answer": -1}, "withholds"),
        ({"answer": 1}, "--answer-base"),
        ({"answer": ["A", "B"]}, "more than one option"),
        ({"answer": "B. Cefazolin"}, "not an option"),
        ({"answer": "Cefazolin", "answer_idx": "B"}, "given twice, as option A and as B"),
        ({"options": ["Rest"]}, "fewer than two options"),
        ({"options": None, "question": f"{QUESTION}\n{OPTION_LINES}\n\nHe needs nothing."}, "give the key away"),
        ({"text": "1. He coughs.\n3. He smokes."}, "numbered 1, 3"),
        ({"text": "He coughs. " * 201}, "more than 200 sentences"),
        ({"text": "x" * 50_001}, "longer than 50,000 characters"),
        ({"id": "x" * 201}, "longer than 200"),
        ({"id": None, "variant": "short"}, "needs the id of its original"),
    ],
)
def test_invalid_record_is_reported_with_cause(import_records, changes, cause):
    assert cause in get_import_problems(import_records, build_case_record(id="good"), build_case_record(**changes))[2]


def build_keyed_records(keys, **fields):
    return [build_case_record(id=index, answer=key, **fields) for index, key in enumerate(keys)]


@pytest.mark.parametrize(
    ("records", "base", "letters"),
    [
        (build_keyed_records([0, 2]), None, "AC"),
        (build_keyed_records([1, "3.0"]), None, "AC"),
        (build_keyed_records([1, 2]), 0, "BC"),
        (build_keyed_records([1, 2]), 1, "AB"),
        ([build_case_record(answer_idx=2, answer="None")], None, "B"),
        (build_keyed_records([2, 10], options=["2", "5", "10"]), None, "AC"),
        (build_keyed_records([2, 0], options=["2", "5", "10"]), None, "CA"),
        (build_keyed_records(["A", "O"], options=["O", "A", "B"]), None, "BA"),
        (build_keyed_records(["A", "C"], options=["O", "A", "B"]), None, "AC"),
    ],
)
def test_key_notation_is_inferred_from_whole_file(import_records, records, base, letters):
    assert "".join(case.answer for case in import_records(*records, answer_base=base)) == letters


@pytest.mark.parametrize(
    ("records", "base"),
    [
        (build_keyed_records([1, 2]), None),
        (build_keyed_records([0, 3]), None),
        (build_keyed_records([0, 1]), 1),
        (build_keyed_records([2], options=["2", "5", "10"]), None),
        (
            build_keyed_records([3], options=["2", "5", "10"]) + [build_case_record(answer=3, options=["3", "5", "7"])],
            0,
        ),
    ],
)
def test_ambiguous_numeric_keys_require_answer_base(study, import_records, records, base):
    with pytest.raises(InvalidInputError, match="--answer-base"):
        import_records(*records, answer_base=base, skip_invalid=True)
    assert not study.cases.exists()


@given(st.lists(st.integers(0, 2), min_size=1, max_size=5), st.integers(0, 1))
def test_numeric_keys_resolve_correctly_or_raise(study, write_file, indexes, base):
    path = write_file(build_keyed_records([index + base for index in indexes]), "jsonl")
    if 2 * base in indexes:
        assert [draft.answer for _, draft in parse_case_file(study, path).valid] == [
            "ABC"[option_index] for option_index in indexes
        ]
    else:
        with pytest.raises(InvalidInputError, match="--answer-base"):
            parse_case_file(study, path)


FRAGMENTS = [
    "He coughs. ",
    "Why? ",
    "\n",
    "\n\n",
    "A. ",
    "(B) ",
    "b) ",
    "1. ",
    "2. ",
    "Answer: B",
    "x",
    "*",
    "[",
    "]",
    '"',
]
prose = st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join)
values = st.recursive(
    prose | st.integers(-1, 4) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["A", "text", "label"]), inner),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from(["id", "text", "sentences", "question", "options", "A", "answer"]), values))
def test_arbitrary_record_gives_complete_case_or_problem(study, write_file, changes):
    with contextlib.suppress(InvalidInputError):
        parsed = parse_case_file(study, write_file([build_case_record(**changes)], "jsonl"), answer_base=0)
        assert len(parsed.valid) + parsed.problems.row_count == 1
        for _, draft in parsed.valid:
            assert draft.question and draft.sentences
            assert all(sentence and sentence in draft.text for sentence in draft.sentences)
            assert draft.answer in [option["letter"] for option in draft.options]
            assert "\nAnswer: B" not in f"\n{draft.text}\n{draft.question}"
