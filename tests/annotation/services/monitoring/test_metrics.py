from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from annotation import jobs
from annotation.models import Read
from annotation.services.monitoring import metrics_cache, study_progress
from annotation.services.monitoring.reader_metrics import compute_reader_metrics
from annotation.services.studies.lifecycle import create_study
from tests.annotation.services.moderation.reading import read_next_case
from tests.evaluation.services.reports.studies import parse_label_letters
from tests.support.factories import add_case, add_read, add_reader


def list_warning_names(reader):
    return [warning.name for warning in compute_reader_metrics(reader.study)[reader.pk].warnings]


def test_reader_metrics_match_hand_computed_values(study, admin_client):
    reader, first, second = add_reader(study), add_case(study), add_case(study)
    add_read(first, parse_label_letters("hli"), reader=reader, answer_seconds=20, label_seconds=10)
    add_read(first, parse_label_letters("hll")), add_read(first, ["low", None, "irrelevant"])
    add_read(first, parse_label_letters("hli"), answer="A", imported=True)
    add_read(second, answer="A", reader=reader, answer_seconds=50)
    add_read(add_case(study), answer="A", reader=reader, purpose="practice", answer_seconds=900)
    metrics = compute_reader_metrics(study)[reader.pk]
    assert (
        metrics.read_count,
        metrics.accuracy,
        metrics.agreeing_pair_count,
        metrics.pair_count,
        metrics.median_seconds,
    ) == (3, 0.5, 3, 5, 40)
    for url in (reverse("readers", args=["pilot"]), reverse("reader", args=["pilot", reader.pk])):
        assert "60%" in admin_client.get(url).text


@pytest.mark.parametrize(("protocol", "expected_counts"), [("triage", (3, 2)), ("rubric", (1, 0))])
def test_agreement_uses_answers_for_protocols_without_key(db, protocol, expected_counts):
    study = create_study(slug="keyless", protocol=protocol)
    case, (first, *others) = add_case(study, answer="", options=[]), study.question_names
    for answer in ("yes", "no"):
        read = add_read(case, answer="")
        Read.objects.filter(pk=read.pk).update(correct=None, answers={first: answer} | dict.fromkeys(others, "no"))
    metrics = compute_reader_metrics(study)[read.reader_id]
    assert (metrics.pair_count, metrics.agreeing_pair_count) == expected_counts and metrics.accuracy is None


def test_quality_warnings_require_repeated_pattern(study):
    careless, careful = add_reader(study), add_reader(study)
    for index in range(5):
        case = add_case(study, sentences=12)
        add_read(case, parse_label_letters("h" * 12), reader=careless, answer_seconds=1)
        is_outlier = index == 0
        add_read(
            case,
            parse_label_letters("h" * 12 if is_outlier else "hli" * 4),
            reader=careful,
            answer_seconds=1 if is_outlier else 30,
        )
        assert bool(list_warning_names(careless)) == (index == 4)
    assert (
        list_warning_names(careless) == ["one label throughout", "impossible speed"]
        and list_warning_names(careful) == []
    )


def test_uniform_answers_raise_quality_warning(study):
    reader = add_reader(study)
    for _ in range(20):
        add_read(add_case(study), answer="A", reader=reader)
    assert list_warning_names(reader) == ["one answer throughout"]


def test_dont_know_throughout_raises_quality_warnings(study):
    reader = add_reader(study)
    for _ in range(20):
        add_read(add_case(study), answer="A", reader=reader)
    reader.reads.update(state="dont_know", answers={}, correct=None, answer_seconds=0.3)
    assert list_warning_names(reader) == ["one answer throughout", "impossible speed"]


def test_large_study_metrics_are_computed_by_one_job(study, admin_client, monkeypatch):
    monkeypatch.setattr(metrics_cache, "MAX_SYNCHRONOUS_READ_COUNT", 0)
    add_read(add_case(study), parse_label_letters("hli"))
    url = reverse("readers", args=["pilot"])
    assert all("being worked out" in admin_client.get(url).text for _ in range(2))
    assert study.jobs.count() == 1
    jobs.drain_queue(study)
    assert "100%" in admin_client.get(url).text and not study.jobs.exists()


def test_forecast_uses_rate_of_filled_slots(study):
    add_case(study), add_case(study), add_case(study)
    for answer in "BACB":
        read_next_case(study, answer)
    Read.objects.update(finished_at=timezone.now() - timedelta(hours=2), answer_seconds=900, label_seconds=None)
    add_read(add_case(study), parse_label_letters("hli"), imported=True)
    progress = study_progress.compute_study_progress(study)
    forecast = progress.forecast
    assert (progress.open_slot_count, progress.hours) == (9, 1)
    assert forecast.reads_per_hour == pytest.approx(2, rel=0.01) and forecast.reads_per_physician_hour == 4
    assert forecast.time_left / timedelta(hours=1) == pytest.approx(9, rel=0.01)

    Read.objects.update(finished_at=timezone.now() - timedelta(days=8))
    assert study_progress.compute_study_progress(study).forecast.time_left is None
