"""Requests for one read from several devices, delivered late, twice or out of order."""

import json
from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from annotation.models import Read, Tag
from annotation.services.moderation.answer_keys import correct_answer_key
from annotation.services.reads.versions import get_current_edit_timestamp

HIGH = {"s1": "high", "s2": "high", "s3": "high"}
LOW = {"s1": "low", "s2": "low", "s3": "low"}


def build_edits(values, *, age_seconds):
    version = get_current_edit_timestamp() - 1000 * age_seconds
    return values | {"versions": json.dumps(dict.fromkeys(values, version))}


def get_first_read():
    return Read.objects.get(family="c1")


def post_form(physician, step, **fields):
    url = reverse(step, args=[physician.reader.study.slug, get_first_read().token])
    return physician.client.post(url, fields, follow=True)


@pytest.mark.parametrize("order", ["01", "10", "010", "101"])
def test_later_label_wins_in_any_delivery_order(labelling, order):
    requests = [build_edits(HIGH, age_seconds=20), build_edits({"s2": "low"}, age_seconds=10)]
    for index in order:
        labelling.post("save_labels", **requests[int(index)])
    assert labelling.read.labels == ["high", "low", "high"]


def test_future_version_does_not_block_later_edits(labelling):
    labelling.post("save_labels", **build_edits(HIGH, age_seconds=-3600))
    labelling.post("save_labels", **build_edits(LOW, age_seconds=0))
    assert labelling.read.labels == ["low"] * 3


@pytest.mark.parametrize("versions", ["", "[]", '{"s1": "1"}', '{"s1": NaN}', "[" * 100_000], ids=range(5))
def test_malformed_versions_are_rejected(labelling, versions):
    assert labelling.post("save_labels", s1="high", versions=versions).status_code == 400
    assert labelling.read.labels == [None] * 3


@pytest.mark.parametrize("age_seconds", [20, None])
def test_stale_submit_leaves_read_open_with_later_labels(labelling, age_seconds):
    labelling.post("save_labels", **build_edits(LOW, age_seconds=10))
    fields = build_edits(HIGH, age_seconds=age_seconds) if age_seconds else HIGH | {"versions": "{}"}
    assert labelling.post("submit", **fields).context["notice_code"] == "label_conflict"
    assert (labelling.read.state, labelling.read.labels) == ("labelling", ["low"] * 3)
    assert labelling.post("submit", **LOW, versions="{}").context["notice_code"] == "labelled"


def test_form_without_javascript_overwrites_only_edited_labels(labelling):
    labelling.post("save_labels", **build_edits(HIGH, age_seconds=20))
    rendered_labels = labelling.get().context["rendered_labels"]
    labelling.post("save_labels", **build_edits(LOW, age_seconds=10))
    post_form(labelling, "submit", **HIGH | {"s3": "irrelevant"}, rendered_labels=rendered_labels)
    assert (labelling.read.state, labelling.read.labels) == ("labelling", ["low", "low", "irrelevant"])


@pytest.mark.parametrize(("labels", "expected"), [(HIGH, "labelled"), (LOW, "already_submitted")])
def test_submit_of_finished_read_reports_whether_labels_are_stored(labelling, labels, expected):
    token = labelling.token
    labelling.post("submit", **HIGH)
    assert labelling.post("submit", token, **labels).context["notice_code"] == expected
    assert get_first_read().labels == ["high"] * 3


def test_answer_to_skipped_read_is_reported_as_not_submitted(answering):
    token = answering.token
    answering.post("skip")
    assert answering.post("answer", token, answer="B").context["notice_code"] == "already_skipped"


@pytest.mark.parametrize("step", ["submit", "reload"])
def test_key_correction_during_labelling_is_reported_once(labelling, step):
    correct_answer_key(case=labelling.read.case, letter="C")
    response = labelling.post("submit", **HIGH) if step == "submit" else labelling.get()
    assert response.context["notice_code"] == "key_corrected"
    assert labelling.get().context["notice_code"] == ""


def test_key_correction_after_submit_is_not_reported(labelling):
    labelling.post("submit", **HIGH)
    correct_answer_key(case=get_first_read().case, letter="C")
    assert labelling.get().context["notice_code"] == ""


def test_older_tag_edits_do_not_replace_later_ones(answering):
    later = {"missing_context": "false", "ambiguous_wording": "true", "note": "Later"}
    older = {"missing_context": "true", "medical_uncertainty": "true", "note": "Older"}
    answering.post("tag", **build_edits(later, age_seconds=10))
    answering.post("tag", **build_edits(older, age_seconds=20))
    expected = {"ambiguous_wording": "Later", "medical_uncertainty": "Later"}
    assert dict(Tag.objects.values_list("kind", "note")) == expected


def set_phase_start(field, seconds):
    """Return the new value of `field` in milliseconds."""
    start = timezone.now() - timedelta(seconds=seconds)
    Read.objects.update(**{field: start})
    return int(start.timestamp() * 1000)


def test_labelling_time_is_summed_over_devices_without_duplicates(labelling):
    first_timer = set_phase_start("answered_at", 600)
    token, second_timer = labelling.token, first_timer + 400_000
    for timer, seconds in [(first_timer, 15), (second_timer, 1), (first_timer, 15), (first_timer, 9)]:
        labelling.post("save_labels", timer=timer, seconds=seconds)
    labelling.post("submit", **HIGH, timer=second_timer, seconds=2)
    assert get_first_read().label_seconds == 17

    revision = get_first_read().case.revision
    labelling.post("save_labels", token, timer=first_timer, seconds=20)
    assert get_first_read().label_seconds == 22
    assert get_first_read().case.revision > revision


@pytest.mark.parametrize(("gap_seconds", "expected"), [(15, 16), (3600, 301)])
def test_unreported_answering_time_is_estimated_until_it_is_reported(answering, gap_seconds, expected):
    token, first_timer = answering.token, set_phase_start("claimed_at", gap_seconds + 1)
    answering.post("answer", answer="A", timer=first_timer + 1000 * gap_seconds, seconds=1)
    assert get_first_read().answer_seconds == pytest.approx(expected, abs=0.01)
    answering.post("report_time", token, phase="answering", timer=first_timer, seconds=10)
    assert get_first_read().answer_seconds == 11


def test_overlapping_timers_do_not_exceed_phase_duration(answering):
    timer = set_phase_start("claimed_at", 100)
    answering.post("report_time", phase="answering", timer=timer, seconds=100)
    answering.post("answer", answer="B", timer=timer + 1, seconds=100)
    read = answering.read
    assert read.answer_seconds == pytest.approx((read.answered_at - read.claimed_at).total_seconds(), abs=0.5)


@pytest.mark.parametrize(("fields", "expected"), [({"label_seconds": 40}, 42), ({"owes_labels": True}, 2)])
def test_resumed_labelling_without_timers_gets_no_estimate(labelling, fields, expected):
    set_phase_start("answered_at", 86_400)
    Read.objects.update(**fields)
    labelling.post("save_labels", timer=get_current_edit_timestamp(), seconds=2)
    assert labelling.read.label_seconds == expected
