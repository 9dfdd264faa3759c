"""Early stopping and routing, through the services, pages, API and commands."""

from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from annotation import jobs
from annotation.domain import difficulty
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.routing import Priority
from annotation.models import Offer, Read, Reader, Study
from annotation.parsers.images import encode_image
from annotation.services.assignment import claims, cursors
from annotation.services.consensus import aggregation
from annotation.services.imports.cases import import_cases
from annotation.services.moderation import figure_editing
from annotation.services.moderation.answer_keys import correct_answer_key
from annotation.services.moderation.exclusions import exclude_reader
from annotation.services.participants.cohorts import save_cohort
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study, update_study
from harness import assignment_simulation
from tests.annotation.services.moderation.reading import get_consensus_relevance, read_next_case, submit_label_letters
from tests.support.api_client import ApiClient
from tests.support.factories import add_case, add_read, add_reader
from tests.support.figures import draw_image


def add_hard_source_rule(study):
    """Stop a case of the source `hard` after three wrong answers and no correct one, at a probability of 0.05."""
    study.source_rules.create(source="hard", alpha=0.749, beta=2.429, min_yield=0.02)
    Study.objects.filter(pk=study.pk).update(policy_answer_count=100)


def add_answered_case(study, answers, **fields):
    case = add_case(study, **fields)
    for answer in answers:
        add_read(case, ["high"] * 3 if answer == "B" else (), answer=answer, policy="early")
    return case


def add_stopped_case(study, **fields):
    case = add_answered_case(study, "ACD", source="hard", **fields)
    assert get_decision(case) == ("set_aside", 0.05)
    return case


def get_decision(case):
    return case.offers.values_list("state", "stop_probability").last()


def add_ranked_reader(study, priority, specialty=""):
    reader = add_reader(study)
    reader.routing_priority, reader.specialty = priority, specialty
    reader.save()
    return reader


@pytest.mark.parametrize(
    ("options", "answers", "expected"),
    [
        ({}, "AAAAA", ("open", None)),
        ({}, "AAAAAA", ("set_aside", 0)),
        ({"stopping": "fixed"}, "AAAAAA", ("open", None)),
        ({"min_reads": 1}, "AAAAAAA", ("open", None)),
        ({"min_reads": 1}, "AAAAAAB", ("set_aside", 0)),
    ],
)
def test_case_is_set_aside_once_out_of_reach(db, options, answers, expected):
    assert get_decision(add_answered_case(create_study(slug="s", **options), answers)) == expected


def test_unlikely_case_is_set_aside_only_in_its_source_and_returns_under_fixed_rule(study):
    add_hard_source_rule(study)
    case = add_stopped_case(study)
    assert get_decision(add_answered_case(study, "ACD", source="easy")) == ("open", None)
    assert get_decision(add_answered_case(study, "ABCD", source="hard")) == ("open", None)
    update_study(study=study, stopping="fixed")
    assert get_decision(case) == ("open", None)


def test_dont_know_is_evidence_and_skip_is_not(study):
    add_hard_source_rule(study)
    for state, expected in (("dont_know", "set_aside"), ("skipped", "open")):
        case = add_answered_case(study, "ACD", source="hard")
        case.reads.update(state=state, correct=None, answers={})
        aggregation.refresh_cases_after_reads(study, [case.pk])
        assert get_decision(case)[0] == expected


def test_no_attempt_starts_that_reads_in_progress_could_make_useless(study):
    add_hard_source_rule(study)
    case = add_answered_case(study, "AC", source="hard")
    read = claims.get_or_claim_read(add_reader(study))
    assert claims.get_or_claim_read(add_reader(study)) is None
    transitions.submit_answer(reader=read.reader, token=read.token, answers={"answer": "B"})
    submit_label_letters(Read.objects.get(pk=read.pk), "hli")
    assert get_decision(case) == ("open", None)


def test_read_in_progress_counts_although_its_case_stops(study):
    case = add_answered_case(study, "ACD", source="hard")
    reads = [claims.get_or_claim_read(add_reader(study)) for _ in range(3)]
    add_hard_source_rule(study)
    aggregation.refresh_cases_after_reads(study, [case.pk])
    for read in reads:
        submit_label_letters(
            transitions.submit_answer(reader=read.reader, token=read.token, answers={"answer": "B"}), "hli"
        )
    assert get_consensus_relevance(case) == [True, False, False]


def test_case_that_stops_when_its_claim_expires_invalidates_reports(study):
    case = add_answered_case(study, "ACD", source="hard")
    claims.get_or_claim_read(add_reader(study))
    add_hard_source_rule(study)
    revision = study.cases.get().revision
    case.reads.exclude(held_until=None).update(held_until=timezone.now() - timedelta(seconds=1))
    claims.release_expired_claims()
    assert get_decision(case) == ("set_aside", 0.05) and study.cases.get().revision > revision


def test_exclusion_refits_rule_and_reopens_cases_of_other_readers(study):
    add_hard_source_rule(study)
    case, other_case = add_stopped_case(study), add_answered_case(study, "A")
    exclude_reader(reader=other_case.reads.get().reader)
    jobs.drain_queue(study)
    assert get_decision(case) == ("open", None)


def test_three_readers_hold_the_only_case_at_once(study):
    case = add_case(study)
    reads = [claims.get_or_claim_read(add_reader(study)) for _ in range(3)]
    assert [read.case for read in reads] == [case] * 3


def test_compared_cohort_and_imported_reads_stop_nothing(study):
    add_hard_source_rule(study)
    case = add_case(study, source="hard")
    save_cohort(study=study, name="students", role="compared")
    for _ in range(6):
        add_read(case, answer="A", imported=True)
        assert read_next_case(study, "A", reader=add_reader(study, "students")).policy == "fixed"
    assert set(case.offers.values_list("state", flat=True)) == {"open"}


def test_key_correction_reopens_case_even_if_nobody_chose_the_new_key(study):
    add_hard_source_rule(study)
    case = add_answered_case(study, "AAC", source="hard")
    correct_answer_key(case=case, letter="D")
    read_next_case(study, "A")
    assert case.offers.values_list("state", "attempt_cap").get() == ("open", 11)


def test_figures_can_be_attached_to_set_aside_case_and_reopen_it(study):
    case = add_answered_case(study, "BAAAAAA")
    for color in ("red", "blue"):
        figure_editing.attach_figure(case=case, image=encode_image(draw_image(color)), position=1)
    assert get_decision(case) == ("open", None)
    assert case.reads.get(correct=True).labels == [None, None, "high", "high", "high"]
    read_next_case(study, "A")
    with pytest.raises(InvalidInputError):
        figure_editing.attach_figure(case=case, image=encode_image(draw_image("green")))


def test_page_api_and_command_show_evidence_and_reopen_in_bulk(study, admin, admin_client):
    add_hard_source_rule(study)
    cases = [add_stopped_case(study) for _ in range(4)] + [add_answered_case(study, "AAACCD", source="other")]
    api, output = ApiClient(admin), StringIO()

    def list_open_indexes():
        return [index for index, case in enumerate(cases) if get_decision(case)[0] == "open"]

    items = [item for item, _ in admin_client.get(reverse("queue", args=["pilot"])).context["items"]]
    assert [(letter, count) for letter, _, count in items[-1].answer_rows] == [("A", 3), ("C", 2), ("D", 1)]
    assert [row["stop_probability"] for row in api.list_rows("set-aside/")] == [0.05] * 4 + [0]
    for fields in ({"scope": "selected"}, {"case": cases[0].pk}, {"scope": "source:other"}):
        admin_client.post(reverse("reopen_cases", args=["pilot"]), {"attempts": 1} | fields)
    assert list_open_indexes() == [0, 4]
    assert api.post("set-aside/reopen/", cases=[]).status_code == 400
    assert api.post("set-aside/reopen/", cases=[cases[0].pk, cases[1].pk]).json() == {"reopened": 1}
    call_command("reopen_cases", "pilot", "--case", "c3", stdout=output)
    assert list_open_indexes() == [0, 1, 2, 4]
    call_command("reopen_cases", "pilot", stdout=output)
    assert api.list_rows("set-aside/") == []


@pytest.mark.parametrize(
    ("priority", "specialty", "expected_names", "expected_routed_count"),
    [
        (Priority.ALL, "", ["trouble", "heart", "fresh"], 2),
        (Priority.ALL, "Oncology, cardiologist", ["heart", "trouble", "fresh"], 2),
        (Priority.OWN_SPECIALTIES, "Oncology, cardiologist", ["heart", "fresh", "trouble"], 1),
        (Priority.NONE, "Cardiology", ["fresh", "trouble", "heart"], 0),
    ],
)
def test_routing_reorders_cases_and_hides_none(study, priority, specialty, expected_names, expected_routed_count):
    add_hard_source_rule(study)
    add_answered_case(study, "A", external_id="trouble")
    add_case(study, "fresh")
    add_answered_case(study, "A", external_id="heart", specialty="Cardiology")
    reader = add_ranked_reader(study, priority, specialty)
    reads = [read_next_case(study, reader=reader) for _ in range(3)]
    assert [read.family for read in reads] == expected_names
    assert [read.policy for read in reads] == ["routed"] * expected_routed_count + ["early"] * (
        3 - expected_routed_count
    )


def test_full_head_of_cases_in_trouble_goes_to_any_reader(study):
    first_case = [add_case(study, str(index)) for index in range(cursors.QUEUE_HEAD_SIZE + 1)][0]
    Offer.objects.filter(rank__lt=first_case.pk + cursors.QUEUE_HEAD_SIZE).update(route="*")
    assert claims.get_or_claim_read(add_ranked_reader(study, Priority.NONE)).case == first_case


def test_early_policy_adds_no_query_to_a_read(db):
    query_counts = []
    for stopping in ("fixed", "early"):
        study = create_study(slug=stopping, stopping=stopping)
        add_hard_source_rule(study)
        add_answered_case(study, "A", source="hard", specialty="Cardiology")
        reader = add_ranked_reader(study, Priority.ALL, "Cardiology")
        with CaptureQueriesContext(connection) as queries:
            read = claims.get_or_claim_read(reader)
            transitions.submit_answer(reader=reader, token=read.token, answers={"answer": "A"})
        query_counts.append(len(queries))
    assert query_counts[0] == query_counts[1]


def test_specialties_are_imported_and_edited(study, admin, admin_client, tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("id,text,question,A,B,answer,Speciality\nx,A man fainted.,Why?,Heart,Brain,A, Cardiology \n")
    import_cases(study, path)
    case, reader, api = study.cases.get(), add_reader(study), ApiClient(admin)
    assert case.specialty == "Cardiology" and list(case.metadata) == ["Speciality"]
    read_next_case(study, "B")
    admin_client.post(reverse("moderate_case", args=["pilot", case.pk, "specialty"]), {"specialty": "Neurology"})
    assert case.offers.get().route == "neurolog"
    assert api.send("patch", f"cases/{case.pk}/", specialty="").json()["specialty"] == case.offers.get().route == ""
    assert api.send("patch", f"readers/{reader.pseudonym}/", specialty="A, B").json()["specialty"] == "A, B"
    admin_client.force_login(reader.user)
    admin_client.post(reverse("save_specialties", args=["pilot"]), {"specialties": "C;  D"})
    assert Reader.objects.get(pk=reader.pk).specialty == "C; D"


def test_job_fits_rule_and_priorities_to_simulated_readers(db):
    sources = {"hard": difficulty.SourceDifficulty(40, 0.75, 2.4, 100)}
    population = assignment_simulation.draw_population(sources, reader_count=10, reader_accuracy_sd=0.15, seed=0)
    study = assignment_simulation.create_simulated_study("s", population, "early")
    result = assignment_simulation.simulate_study(study, population)
    assert study.source_rules.get().min_yield > 0
    assert study.offers.filter(stop_probability__gt=0).exists() and Read.objects.filter(policy="routed").exists()
    priorities = list(study.readers.order_by("pk").values_list("routing_priority", flat=True))
    assert sum(priorities[:3]) < sum(priorities[-3:]) and min(result.read_shares) > 0.05
