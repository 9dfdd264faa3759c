from dataclasses import replace
from datetime import timedelta

import pytest

from annotation import jobs
from annotation.domain.difficulty import MEDPAIR_SOURCES
from annotation.models import Role
from annotation.services.monitoring import forecast_chart
from annotation.services.studies import workload_evidence
from annotation.services.studies.lifecycle import create_study, update_study
from annotation.services.studies.workload_estimate import Assumptions, StudyPlanner
from tests.support.api_client import ApiClient
from tests.support.factories import add_case, add_member, add_read, add_reader

PLANNER_URL = "/studies/pilot/settings/hours/"


def estimate_workload(study, **assumptions):
    return StudyPlanner(study, Assumptions(**assumptions)).estimate_workload()


def test_medpair_mix_finishes_about_1240_of_2000_cases(study):
    unknown = estimate_workload(study, case_count=2000, stopping="fixed")
    for name, source in MEDPAIR_SOURCES.items():
        for _ in range(source.case_count // 250):
            add_case(study, source=name.upper())
    fixed, early = (estimate_workload(study, case_count=2000, stopping=rule) for rule in ("fixed", "early"))
    assert [unknown.finished_cases.mean, fixed.finished_cases.mean] == pytest.approx([1240, 1240], rel=0.015)
    assert unknown.finished_cases.low < fixed.finished_cases.low < 1240 < fixed.finished_cases.high < 1350
    assert early.finished_cases.mean / fixed.finished_cases.mean == pytest.approx(0.975, abs=0.01)
    assert early.hours.mean / fixed.hours.mean == pytest.approx(0.77, abs=0.03)
    assert estimate_workload(study, case_count=2000, stopping="fixed") == fixed


def test_own_reads_replace_the_assumptions(study):
    readers = [add_reader(study) for _ in range(3)]
    for _ in range(10):
        assert estimate_workload(study).sources[0].difficulty_basis == "medpair_mix"
        case = add_case(study)
        for reader in readers:
            add_read(case, ["high"] * 3, reader=reader, answer_seconds=20, label_seconds=40)
    add_read(add_case(study), ["high"] * 3, answer_seconds=60)
    estimate = estimate_workload(study)
    assert (estimate.case_count, estimate.sources[0].difficulty_basis) == (1, "own_reads")
    assert 2 <= estimate.reads.mean < 2.4
    assert estimate.sources[0].seconds == pytest.approx(60, rel=0.03)
    forecast = forecast_chart.compute_progress_forecast(study)
    assert forecast.history[-1] == (pytest.approx(31 / 60), 10)
    assert forecast.hours.mean == pytest.approx(31 / 60 + estimate.hours.mean)
    assert forecast.planned_finished_cases.mean == pytest.approx(11 * 0.62, rel=0.05)


def test_large_study_reuses_its_evidence_until_an_admin_changes_it(study, monkeypatch):
    monkeypatch.setattr(workload_evidence, "MAX_UNCACHED_CASE_COUNT", 0)
    case = add_case(study)
    first = estimate_workload(study)
    add_read(case, ["high"] * 3)
    assert estimate_workload(study) == first
    update_study(study=study, read_target=5)
    study.refresh_from_db()
    assert estimate_workload(study).reads.mean > first.reads.mean


def test_estimate_needs_distinct_readers_for_each_variant(db):
    study = create_study(slug="t", protocol="triage")
    for variant in ("", "typos", "formal"):
        add_case(study, "c1", variant=variant, options=[], answer="")
    add_case(study, "warm", purpose="practice")
    estimate = estimate_workload(study, seconds=360, hours_per_reader=10)
    assert (estimate.reader_count, estimate.reads.mean, estimate.hours.mean) == (9, 18, pytest.approx(1.8))


def test_page_estimates_for_given_case_count(client, admin):
    assert 'data-code="no_work"' in client.get(PLANNER_URL).text
    query = {"cases": 2000, "accuracy": 100, "minutes": 3, "hours_each": 5}
    estimate = client.get(PLANNER_URL, query).context["estimate"]
    assert (estimate.reads.mean, estimate.hours.mean, estimate.reader_count) == (6000, pytest.approx(300), 60)
    for query in ({"cases": "x", "difference": 5}, {"difference": 0}, {"difference": "nan"}):
        assert client.get(PLANNER_URL, query).context["form"].errors


def test_page_and_api_plan_the_same_power(client, admin, study):
    api = ApiClient(add_member(study, Role.RESEARCHER))
    page = client.get(PLANNER_URL, {"difference": 8}).context["power_plan"]
    plan = api.get("power/", statistic="above_physicians", difference=0.08).json()
    assert (plan["compared_cases"], plan["hours"]["mean"]) == (page.compared_case_count, page.hours.mean)
    forecast = api.get("plan/", cases=round(plan["cases"]["mean"])).json()
    assert forecast["finished_cases"]["mean"] == pytest.approx(plan["compared_cases"], rel=0.03)
    assert forecast["hours"]["mean"] == pytest.approx(plan["hours"]["mean"], rel=0.03)

    flips = api.get("power/", statistic="flips_above_physicians", difference=0.15, seconds=60).json()
    assert flips["hours"]["mean"] == pytest.approx(flips["compared_cases"] * 2 * 3 / 60)
    unreachable = api.get("power/", statistic="above_physicians", difference=0.03, readers=10).json()
    assert unreachable["cases"] is None and unreachable["min_readers"] > 10
    assert api.get("power/", difference=0.1).status_code == 400
    assert api.get("plan/", accuracy="nan").status_code == 400


def test_largest_settings_are_forecast(client, admin, study):
    update_study(study=study, read_target=1000, attempt_cap=10_000)
    add_case(study)
    assert 1000 < client.get(PLANNER_URL).context["estimate"].reads.mean < 10_000
    assert client.get("/studies/pilot/forecast/").context["forecast"].has_remaining_work


def test_large_study_forecast_is_cached_until_a_job_refreshes_it(study, monkeypatch):
    monkeypatch.setattr(forecast_chart, "MAX_SYNCHRONOUS_OFFER_COUNT", 0)
    monkeypatch.setattr(
        forecast_chart, "_FORECAST_CACHE", replace(forecast_chart._FORECAST_CACHE, max_age=timedelta(0))
    )
    add_case(study)
    first = forecast_chart.get_progress_forecast(study)
    add_case(study)
    assert forecast_chart.get_progress_forecast(study) == first
    jobs.drain_queue(study)
    assert forecast_chart.get_progress_forecast(study) == forecast_chart.compute_progress_forecast(study) != first
