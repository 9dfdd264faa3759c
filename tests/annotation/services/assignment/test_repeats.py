"""Repeat reads, from the study's setting to the payment export."""

import re
from datetime import timedelta
from itertools import groupby

import pytest
from django.db.models import F

from annotation.models import Cohort, Offer, Read, Reader, Role, Study
from annotation.services.assignment import claims, progress
from annotation.services.monitoring.payment import PaymentRow, export_payment_rows
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import add_case, add_member, add_reader


@pytest.fixture
def study(db):
    return create_study(slug="pilot", protocol="rubric")


def add_cases(study, count):
    for _ in range(count):
        add_case(study, options=[], answer="", reply="Rest.", question="It is safe.")


def advance_days(days):
    Read.objects.update(repeat_after=F("repeat_after") - timedelta(days=days))


def read_available_cases(reader, limit=100):
    """Answer up to `limit` cases, and return the purposes of their reads."""
    reader, purposes = Reader.objects.get(pk=reader.pk), []
    while len(purposes) < limit and (read := claims.get_or_claim_read(reader)):
        transitions.submit_answer(reader=reader, token=read.token, answers={"met": "yes"})
        purposes.append(read.purpose)
    return purposes


def test_repeat_follows_delay_is_blinded_and_paid_and_does_not_vote(study, physician, client):
    def normalize_page(page):
        return re.sub(r'[0-9a-f-]{36}|data-now="\d+"|"\w{64}"|Case \d|\d read', "", page.text)

    def get_available_count():
        return physician.get("start").context["progress"]["available_count"]

    add_cases(study, 1)
    client.force_login(add_member(study, Role.ADMIN))
    form = {"title": "Pilot", "read_target": 3, "attempt_cap": 8, "repeat_share": 100, "repeat_delay": 2}
    assert client.post("/studies/pilot/settings/", form).status_code == 302

    first, first_token = normalize_page(physician.get()), physician.token
    page = physician.post("answer", met="yes").text
    assert "Please come back then" in page and not re.search("repeat|second look", page, re.I)
    advance_days(1)
    assert (physician.get().context["empty_reason"], get_available_count()) == ("later", 0)
    advance_days(1)
    assert get_available_count() == 1
    assert normalize_page(physician.get()) == first and physician.token != first_token
    assert physician.post("answer", met="no").context["cases_read"] == 2
    assert (physician.get().context["empty_reason"], get_available_count()) == ("all_seen", 0)

    assert [read.answers for read in Read.objects.in_results()] == [{"met": "yes"}]
    assert (Read.objects.filter(counted=True).count(), Offer.objects.get().counted) == (1, 1)
    Read.objects.update(answer_seconds=90)
    row = dict(zip(PaymentRow._fields, export_payment_rows(study=study)[0], strict=True))
    assert (row["reads"], row["active_minutes"]) == (2, 3)


def test_pending_repeat_defers_finish_and_is_available_when_due(study):
    Study.objects.update(repeat_share=1)
    add_cases(study, 1)
    read_available_cases(add_reader(study))
    reader = Reader.objects.get()
    assert (progress.has_finished_study(reader), progress.has_available_cases(reader)) == (False, False)
    advance_days(7)
    assert (progress.has_finished_study(reader), progress.has_available_cases(reader)) == (False, True)
    assert read_available_cases(reader) == ["repeat"] and progress.has_finished_study(reader)


def test_due_repeats_are_interleaved_with_new_cases(study):
    Study.objects.update(repeat_share=0.25)
    add_cases(study, 50)
    reader = add_reader(study)
    Reader.objects.update(pseudonym="r-seeded")
    assert set(read_available_cases(reader, 25)) == {"study"}
    pending_count = Read.objects.exclude(repeat_after=None).count()
    advance_days(7)
    purposes = read_available_cases(reader)
    assert purposes.count("repeat") == pending_count >= 4
    assert sum(purpose == "repeat" for purpose, _ in groupby(purposes)) >= pending_count / 2


def test_quota_reserves_reads_for_repeats_and_is_not_exceeded(study):
    Study.objects.update(repeat_share=1)
    add_cases(study, 5)
    reader = add_reader(study)
    Cohort.objects.update(quota=5)
    assert read_available_cases(reader) == ["study"] * 3
    advance_days(7)
    assert progress.count_available_cases(Reader.objects.get()) == (2, False)
    assert read_available_cases(reader) == ["repeat"] * 2
    assert progress.has_finished_study(Reader.objects.get())
