"""Importing "I don't know" and the responses to read questions."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annotation.domain.question_kinds import KINDS, QuestionSpec
from annotation.models import Read
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.responses import parse_response
from annotation.services.imports.reads import import_reads
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import OPTIONS, add_case, add_read_question


@pytest.fixture
def import_csv(study, tmp_path):
    add_case(study, "c1")

    def import_text(text, target=study, **options):
        (tmp_path / "reads.csv").write_text(text)
        return import_reads(target, tmp_path / "reads.csv", allow_unlabelled=True, skip_invalid=True, **options)

    return import_text


def list_values(name):
    return list(Read.objects.order_by("pk").values_list(name, flat=True))


def test_dont_know_is_an_answer_text_or_a_flag(study, import_csv):
    add_case(study, "c2", options=[*OPTIONS, {"letter": "E", "text": "I don't know"}])
    rows = ["c1,a,I Don’t Know.,", "c1,b,,TRUE", "c1,c,B,no", "c2,a,I don't know,", "c1,d,B,yes", "c1,e,,"]
    summary = import_csv("\n".join(["case_id,reader,answer,dont_know", *rows]))
    assert list_values("state") == ["dont_know", "dont_know", "finished", "finished"]
    assert list_values("counted") == [False, False, True, False]
    assert summary.problems.row_count == 2


def test_triage_read_is_dont_know_only_if_every_answer_is(import_csv):
    triage = create_study(slug="triage", protocol="triage")
    add_case(triage, "t1", options=[], answer="")
    import_csv("case_id,reader,manage,visit,resource\nt1,a,idk,idk,idk\nt1,b,idk,yes,no", triage)
    assert (list_values("state"), list_values("counted")) == (["dont_know"], [False])


def test_responses_are_normalized_and_validated(study, import_csv):
    for kind, name in (("confidence", None), ("choice", "basis"), ("scale", "realism"), ("number", "dose")):
        add_read_question(study, kind, name)
    text = "case_id;reader;answer;confidence;basis;realism;dose\nc1;a;B;4.0;recall;Agree;1,5\nc1;b;B;a guess;NA;;\n"
    summary = import_csv(f"{text}c1;c;B;0;;;\nc1;d;B;;Luck;;")
    assert list_values("responses") == [
        {"confidence": "4", "basis": "Recall", "realism": "4", "dose": "1.5"},
        {"confidence": "1"},
    ]
    assert summary.problems.row_count == 2
    assert import_csv("case_id,reader,answer\nc1,a,B").unchanged == 1
    assert import_csv("case_id,reader,answer,confidence\nc1,a,B,4\nc1,b,B,5").problems.row_count == 1


def test_confidence_that_the_study_does_not_ask_needs_a_mapping(import_csv):
    import_csv("case_id,reader,answer,confidence\nc1,a,B,0.9")
    options = {"mapping": {"confidence": "confidence"}, "recodes": {"confidence": {"low": "1"}}}
    import_csv("case_id,reader,answer,confidence\nc1,b,B,low", **options)
    assert list_values("responses") == [{}, {"confidence": "1"}]


@settings(max_examples=60)
@given(st.sampled_from(KINDS), st.text(max_size=8) | st.integers(-2, 7) | st.floats() | st.sampled_from(["x", "1.0"]))
def test_stored_response_parses_to_itself(kind, value):
    question = QuestionSpec("q", kind, ["X", "1"] if kind == "choice" else [])
    try:
        response = parse_response(question, value)
    except InvalidRowError:
        return
    assert not (response and question.choices) or response in question.choices
    assert parse_response(question, response) == response
