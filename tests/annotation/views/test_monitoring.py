import csv
import io
from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from annotation.models import Read, Reader
from annotation.services.moderation.exclusions import exclude_reader
from annotation.services.studies.lifecycle import get_or_create_cohort
from tests.support.factories import add_case, add_member, add_read, add_reader
from tests.support.physician_client import PhysicianTestClient


def download_payment_rows(admin_client):
    content = admin_client.get(reverse("payment_sheet", args=["pilot"])).content
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def create_stale_claim(study):
    add_case(study)
    physician = PhysicianTestClient(add_reader(study))
    physician.get()
    Read.objects.filter(token=physician.token).update(claimed_at=timezone.now() - timedelta(hours=9))
    return physician


def test_payment_sheet_includes_reads_that_do_not_count(study, admin_client):
    physician = create_stale_claim(study)
    physician.post("skip", seconds="60")
    for fields in ({"purpose": "practice"}, {"surplus": True}, {"answer": "A"}):
        add_read(add_case(study), reader=physician.reader, answer_seconds=90, label_seconds=30, **fields)
    exclude_reader(reader=physician.reader)
    (row,) = download_payment_rows(admin_client)
    names = ("standing", "reads", "practice_and_qualifying_reads", "skips", "active_minutes")
    assert [row[name] for name in names] == ["excluded", "3", "1", "1", "7.0"]


@pytest.mark.parametrize(("reported", "minutes"), [("", "5.0"), ("nan", "5.0"), ("1e9", "5.0"), ("600", "10.0")])
def test_payment_sheet_excludes_idle_time(study, admin_client, reported, minutes):
    create_stale_claim(study).post("answer", answer="A", seconds=reported)
    assert download_payment_rows(admin_client)[0]["active_minutes"] == minutes


def test_payment_sheet_escapes_formulas_and_records_audit_event(study, admin_client):
    Reader.objects.create(
        study=study, cohort=get_or_create_cohort(study, "@all"), origin="imported", external_id="=1+1"
    )
    (row,) = download_payment_rows(admin_client)
    assert (row["reader"], row["cohort"]) == ("'=1+1", "'@all")
    assert "Downloaded the payment sheet" in admin_client.get(reverse("audit_log", args=["pilot"])).text


@pytest.mark.parametrize("name", ["readers", "payment_sheet", "audit_log"])
def test_researcher_cannot_open_pages_with_reader_names(study, client, name):
    client.force_login(add_member(study, "researcher"))
    assert client.get(reverse(name, args=["pilot"])).status_code == 403
