import pytest
from django.urls import reverse

from annotation.domain.exceptions import InvalidInputError
from annotation.services.assignment import claims
from annotation.services.moderation import review_queue
from annotation.services.moderation.retirement import restore_case, retire_case
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study, update_study
from tests.annotation.services.moderation.reading import dump_reading_state, get_consensus_relevance, read_next_case
from tests.evaluation.services.reports.studies import get_report_statistics
from tests.support.factories import add_case, add_member, add_reader

MARKUP = "<script>alert(1)</script>"


def post_case_action(client, case, action, **fields):
    return client.post(reverse("moderate_case", args=["pilot", case.pk, action]), fields, follow=True)


def list_queued_kinds(study):
    return [kind for kind, case_ids in review_queue.find_case_ids_to_review(study).items() if case_ids]


@pytest.mark.parametrize(("answers", "expected_count"), [("CC", 0), ("CCB", 1), ("CDA", 0), ("CCBB", 0), ("BBB", 0)])
def test_key_is_suspect_when_majority_chose_same_other_option(study, answers, expected_count):
    add_case(study)
    for answer in answers:
        read_next_case(study, answer)
    assert len(review_queue.find_case_ids_to_review(study)["suspect"]) == expected_count


def test_dismissed_suspect_key_is_requeued_only_by_another_agreeing_answer(study, admin_client):
    case = add_case(study)
    for answer in "CCC":
        read_next_case(study, answer)
    assert "3 of 3 readers chose" in admin_client.get(reverse("queue", args=["pilot"])).text
    post_case_action(admin_client, case, "dismiss")
    read_next_case(study, "B")
    assert list_queued_kinds(study) == []
    read_next_case(study, "C")
    assert list_queued_kinds(study) == ["suspect"]
    assert "asked for labels: 4" in post_case_action(admin_client, case, "key", letter="C").text
    assert get_consensus_relevance(case) is None and list_queued_kinds(study) == []


def test_dismissed_flag_is_requeued_by_new_note(study, admin_client):
    case, read = add_case(study), read_next_case(study)
    flag_arguments = {"reader": read.reader, "token": read.token, "reason": "other"}
    transitions.flag_case_problem(**flag_arguments, note="Odd")
    post_case_action(admin_client, case, "dismiss")
    assert list_queued_kinds(study) == []
    transitions.flag_case_problem(**flag_arguments, note=MARKUP)
    page = admin_client.get(reverse("queue", args=["pilot"])).text
    assert "&lt;script&gt;" in page and MARKUP not in page


def test_extra_attempts_reopen_case_until_exhausted(study, admin_client):
    update_study(study=study, stopping="fixed")
    case = add_case(study)
    for answer in "ACDACDAC":
        read_next_case(study, answer)
    post_case_action(admin_client, case, "dismiss")
    assert list_queued_kinds(study) == [] and claims.get_or_claim_read(add_reader(study)) is None
    assert "whole number" in post_case_action(admin_client, case, "attempts", attempts="many").text
    post_case_action(admin_client, case, "attempts", attempts="1")
    read_next_case(study, "D")
    assert list_queued_kinds(study) == ["set_aside"]


def test_retiring_original_removes_family_from_results_until_restored(study):
    case, _, faulty = (add_case(study, "x", variant=name) for name in ("", "cut", "faulty"))
    for _ in range(3):
        read_next_case(study)
    retire_case(case=faulty)
    before = dump_reading_state(study)
    retire_case(case=case)
    assert not study.cases.in_results().exists()
    assert get_consensus_relevance(case) is None and get_report_statistics(study)["reads"]["total"] == 0
    with pytest.raises(InvalidInputError, match="original"):
        restore_case(case=faulty)
    restore_case(case=case)
    assert dump_reading_state(study) == before
    assert set(study.cases.in_results().values_list("variant", flat=True)) == {"", "cut"}


def test_exclusion_reopens_cases_and_undo_restores_vote(study, admin_client):
    case = add_case(study)
    excluded_reader, *_ = (read_next_case(study, "B", letters).reader for letters in ("hhh", "hhi", "hii"))
    admin_client.post(reverse("exclude_reader", args=["pilot", excluded_reader.pk]))
    assert get_consensus_relevance(case) is None
    replacement_read = read_next_case(study, "B", "hii")
    assert get_consensus_relevance(case) == [True, False, False]
    admin_client.post(reverse("undo_exclusion", args=["pilot", excluded_reader.pk]))
    replacement_read.refresh_from_db()
    assert get_consensus_relevance(case) == [True, True, False] and replacement_read.surplus


def test_moderation_action_redirects_only_to_local_path(study, admin_client):
    case = add_case(study)
    url = reverse("moderate_case", args=["pilot", case.pk, "retire"])
    assert admin_client.post(url, {"back": "/studies/pilot/queue/?page=2"}).url == "/studies/pilot/queue/?page=2"
    assert admin_client.post(url, {"back": "//example.org/"}).url == reverse("case", args=["pilot", case.pk])


def test_moderate_case_requires_admin_of_same_study(study, admin_client):
    case, other_study_case = add_case(study), add_case(create_study(slug="other"))
    assert post_case_action(admin_client, other_study_case, "retire").status_code == 404
    admin_client.force_login(add_member(study, "researcher"))
    assert post_case_action(admin_client, case, "retire").status_code == 403
    assert "Put things right" not in admin_client.get(reverse("case", args=["pilot", case.pk])).text
