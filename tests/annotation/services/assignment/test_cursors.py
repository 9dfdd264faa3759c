"""The optimizations for large studies do not change which cases a reader gets."""

from collections import Counter

import pytest

from annotation.models import Read, Reader
from annotation.services.assignment import claims, cursors, progress
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import add_case, add_read, add_reader

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def shorten_queue_head(monkeypatch):
    monkeypatch.setattr(cursors, "QUEUE_HEAD_SIZE", 2)
    monkeypatch.setattr(
        cursors, "query_first_offer", cursors.compile_queryset_once(cursors.query_first_offer.__wrapped__)
    )


def skip_next_case(reader):
    """Reload `reader`, as a new request does, then skip their next case and return it."""
    reader = Reader.objects.get(pk=reader.pk)
    if read := claims.get_or_claim_read(reader):
        transitions.skip_read(reader=reader, token=read.token)
    return read and read.case


def test_cursor_prefers_queue_head_and_hides_no_case():
    study = create_study(slug="large")
    cases = [add_case(study) for _ in range(9)]
    reader = add_reader(study)
    assert [skip_next_case(reader) for _ in range(7)] == cases[:7]
    # Simulate two cases that other readers had claimed and have now released.
    Read.objects.filter(case__in=[cases[0], cases[4]]).delete()
    assert [skip_next_case(reader) for _ in range(5)] == [cases[0], cases[7], cases[8], cases[4], None]


def test_variants_stay_balanced_when_cached_counts_are_stale():
    study = create_study(slug="large", protocol="triage")
    for number in range(12):
        for variant in ("", "colorful", "uncertain"):
            add_case(study, f"c{number}", variant=variant)
    reader = add_reader(study)
    for _ in range(3):
        skip_next_case(reader)
    for case in study.cases.filter(variant="colorful").order_by("-pk")[:3]:
        add_read(case, reader=reader)
    while skip_next_case(reader):
        pass
    variant_counts = Counter(reader.reads.values_list("case__variant", flat=True))
    assert variant_counts == Reader.objects.get().given == {"": 4, "colorful": 4, "uncertain": 4}


def test_capped_available_count_is_shown_as_lower_bound(client, monkeypatch):
    monkeypatch.setattr(progress, "MAX_AVAILABLE_CASE_COUNT", 3)
    study = create_study(slug="large")
    cases = [add_case(study) for _ in range(5)]
    reader = add_reader(study)
    client.force_login(reader.user)
    add_read(cases[0], reader=reader)
    assert "<dt>Waiting for you</dt><dd>3+</dd>" in client.get("/studies/large/start/").text
    for case in cases[1:3]:
        add_read(case, reader=reader)
    assert "<dt>Waiting for you</dt><dd>2</dd>" in client.get("/studies/large/start/").text
