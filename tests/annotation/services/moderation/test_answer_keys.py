import pytest

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Read
from annotation.services.assignment import claims
from annotation.services.moderation.answer_keys import correct_answer_key
from annotation.services.reads import transitions
from tests.annotation.services.moderation.reading import (
    dump_reading_state,
    get_consensus_relevance,
    read_next_case,
    submit_label_letters,
)
from tests.evaluation.services.reports.studies import get_report_statistics
from tests.support.factories import OPTIONS, add_case, add_read, add_reader
from tests.support.physician_client import PhysicianTestClient


def test_correct_key_requests_labels_from_newly_correct_readers(study):
    case = add_case(study)
    chose_c = [read_next_case(study, "C") for _ in range(3)]
    chose_b = [read_next_case(study, "B", "hii") for _ in range(3)]
    result = correct_answer_key(case=case, letter="C")
    assert (result.now_correct_count, result.now_wrong_count, result.label_request_count) == (3, 3, 3)
    assert get_consensus_relevance(case) is None
    assert [get_report_statistics(study)["reads"][name] for name in ("total", "correct", "counted")] == [6, 3, 0]
    assert "right after all" in PhysicianTestClient(chose_c[0].reader).get().text

    for read in chose_c:
        submit_label_letters(claims.get_or_claim_read(read.reader), "iih")
    assert get_consensus_relevance(case) == [False, False, True]
    for read in chose_b:
        read.refresh_from_db()
        assert (read.correct, read.counted, read.labels[0]) == (False, False, "high")


def test_reverting_key_correction_restores_state(study):
    case = add_case(study)
    for answer in "CBABCB":
        read_next_case(study, answer)
    before = dump_reading_state(study)
    correct_answer_key(case=case, letter="C")
    assert dump_reading_state(study) != before
    correct_answer_key(case=case, letter="B")
    assert dump_reading_state(study) == before


def test_correct_key_counts_imported_and_answer_only_reads_without_label_request(study):
    case, variant = add_case(study, "x"), add_case(study, "x", variant="relevant")
    add_read(case, ["high"] * 3, answer="C", imported=True)
    add_read(variant, answer="C", answer_only=True)
    assert correct_answer_key(case=case, letter="C").label_request_count == 0
    assert set(Read.objects.values_list("state", "correct", "counted")) == {("finished", True, True)}


def test_correct_key_maps_letter_to_shuffled_variant_option(study):
    shuffled = [option | {"text": other["text"]} for option, other in zip(OPTIONS, OPTIONS[::-1], strict=True)]
    case, variant = add_case(study, "x"), add_case(study, "x", variant="v", options=shuffled, answer="C")
    correct_answer_key(case=case, letter="A")
    variant.refresh_from_db()
    assert variant.answer == "D"


def test_correct_key_finishes_read_being_labelled_and_keeps_labels(study):
    case, physician = add_case(study), PhysicianTestClient(add_reader(study))
    physician.get(), physician.post("answer", answer="B"), physician.post("save_labels", s1="high")
    correct_answer_key(case=case, letter="C")
    assert "differs from the key" in physician.post("submit", s1="high", s2="low", s3="low").text
    assert Read.objects.values_list("state", "labels").get() == ("finished", ["high", None, None])


def test_skipping_label_request_keeps_answer_in_results(study):
    case, read = add_case(study), read_next_case(study, "C")
    correct_answer_key(case=case, letter="C")
    transitions.skip_read(reader=read.reader, token=read.token)
    assert Read.objects.in_results().values_list("correct", "counted").get() == (True, False)


def test_correct_key_qualifies_reader_failed_by_wrong_key(study):
    case = add_case(study, purpose="qualifying")
    reader = read_next_case(study, "C").reader
    correct_answer_key(case=case, letter="C")
    reader.refresh_from_db()
    assert reader.qualified is True


@pytest.mark.parametrize("letter", ["B", "Z", ""])
def test_correct_key_rejects_current_or_unknown_letter(study, letter):
    with pytest.raises(InvalidInputError):
        correct_answer_key(case=add_case(study), letter=letter)
