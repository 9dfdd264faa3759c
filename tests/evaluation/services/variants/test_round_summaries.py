"""The summaries of `open_round` and `close_round` match the stored offers."""

import io

import pytest
from django.contrib.messages import SUCCESS, WARNING, get_messages
from django.core.management import call_command
from django.urls import reverse

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Reader, Role
from annotation.services.assignment import claims
from annotation.services.participants.cohorts import save_cohort
from annotation.services.studies.lifecycle import create_study, get_or_create_cohort
from evaluation.services.variants import revisions
from evaluation.services.variants.capacity import CohortCapacity
from evaluation.services.variants.pruned_variants import create_pruned_variants
from evaluation.services.variants.second_round import close_round, open_round
from tests.evaluation.services.variants.test_revisions import add_disputed_case, submit_judgment
from tests.evaluation.services.variants.test_second_round import get_offered_cases, open_second_round, read_all_cases
from tests.support.factories import add_member, add_reader

REVISIONS = {
    "relevance": {"sentences": ["Finding 1 is present.", "Finding 2 is present.", "She is six weeks old."]},
    "triage": {"text": "Finding 1 is present. She is six weeks old."},
}


def get_targets(study):
    return dict(study.offers.filter(answer_only=True).values_list("variant", "target"))


def post_as_admin(client, study, name, **form):
    """Post `form` to the URL `name`, and return the level of the last message."""
    client.force_login(add_member(study, Role.ADMIN))
    response = client.post(reverse(name, args=[study.slug]), form)
    return list(get_messages(response.wsgi_request))[-1].level


@pytest.mark.parametrize("protocol", REVISIONS)
def test_close_stops_reads_of_revised_cases_and_their_copies(db, client, protocol):
    study = create_study(slug="pilot", protocol=protocol)
    original = add_disputed_case(study)
    revisions.save_revised_case(original=original, **REVISIONS[protocol])
    assert post_as_admin(client, study, "close_round", variant="revised") == SUCCESS
    assert {variant for _, variant in get_offered_cases(study)} <= {""}
    assert post_as_admin(client, study, "close_round", variant="revised") == WARNING
    revisions.open_revised_case_to_readers(original=original)
    assert {"revised", "repeat"} <= {variant for _, variant in get_offered_cases(study)}


def test_revised_cases_are_not_opened_as_second_round(study):
    revisions.save_revised_case(original=add_disputed_case(study), **REVISIONS["relevance"])
    close_round(study=study, variant="revised")
    with pytest.raises(InvalidInputError, match="worklist"):
        open_round(study=study, variant="revised", cohort=get_or_create_cohort(study, "second"))


def test_close_reports_baseline_that_stays_open(study, add_agreed_case):
    add_agreed_case()
    open_second_round(study), open_second_round(study, "random")
    closed = close_round(study=study, variant="relevant")
    assert (closed.cancelled_read_count, closed.baseline_read_count) == (3, 3)


def test_reopening_with_fewer_reads_lowers_targets(study, add_agreed_case):
    add_agreed_case()
    open_second_round(study, read_target=5)
    open_second_round(study, read_target=1)
    assert get_targets(study) == {"relevant": 1, "repeat": 1}
    assert [len(read_all_cases(add_reader(study, "second"))) for _ in range(3)] == [1, 1, 0]


def test_reopening_with_fewer_reads_keeps_given_reads(study, add_agreed_case):
    add_agreed_case()
    open_second_round(study, read_target=2)
    for _ in range(4):
        read_all_cases(add_reader(study, "second"))
    assert open_second_round(study, read_target=1).capacity.needed_read_count == 0
    assert study.cohorts.get(name="second").reads.filter(counted=True).count() == 4


def test_baseline_keeps_highest_target_of_its_variants(study, add_agreed_case):
    add_agreed_case()
    (
        open_second_round(study, read_target=5),
        open_second_round(study, "random", read_target=4),
        open_second_round(study, read_target=2),
    )
    assert get_targets(study) == {"relevant": 2, "random": 4, "repeat": 4}


def test_reopening_with_smaller_sample_reports_cases_still_open(study, add_agreed_case):
    add_agreed_case(), add_agreed_case(), add_agreed_case()
    open_second_round(study)
    assert open_second_round(study, sample_size=1).still_open_count == 2


def test_round_for_cohort_that_has_seen_every_family_is_not_reported_as_success(study, add_agreed_case, client):
    cohort = add_agreed_case().reads.first().cohort.name
    create_pruned_variants(study=study, kind="relevant")
    form = {"variant": "relevant", "cohort": cohort, "reads": 1}
    assert post_as_admin(client, study, "open_round", **form) == WARNING
    call_command("open_round", "pilot", "relevant", cohort=cohort, reads=1, stdout=(output := io.StringIO()))
    assert "none of the 2 reads" in output.getvalue()
    add_reader(study), add_reader(study)
    assert post_as_admin(client, study, "open_round", **form) == SUCCESS


def test_capacity_equals_reads_that_cohort_then_gives(study, add_agreed_case):
    add_agreed_case(), add_agreed_case(), add_agreed_case()
    save_cohort(study=study, name="second", quota=2, selection="none")
    readers = [add_reader(study, "second") for _ in range(3)]
    Reader.objects.filter(pk=readers.pop().pk).update(suspended=True)
    assert open_second_round(study, read_target=1).capacity == CohortCapacity(6, 4, 2)
    assert sum(len(read_all_cases(reader)) for reader in readers) == 4


def test_worklist_links_to_report_page_that_has_revisions_section(study, client):
    original = add_disputed_case(study)
    revisions.save_revised_case(original=original, **REVISIONS["relevance"])
    for case in revisions.filter_revised_case_and_control(original):
        for _ in range(3):
            submit_judgment(claims.claim_case(add_reader(study), case.pk))
    client.force_login(add_member(study, Role.ADMIN))
    page = client.get(reverse("worklist", args=["pilot"]), {"show": "revised"}).text
    url = reverse("report_disagreement", args=["pilot"])
    assert page.count(f'href="{url}#revisions"') == page.count("#revisions") == 2
