import pytest

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Role
from annotation.services.assignment.claims import get_or_claim_read
from annotation.services.reads import transitions
from annotation.services.studies import hours_budget
from annotation.services.studies.lifecycle import set_study_status, update_study
from pertinent.workers import thread_worker
from tests.support.api_client import ApiClient
from tests.support.factories import add_case, add_member, add_read, add_reader


def add_one_hour_read(study):
    add_read(add_case(study), answer="A", answer_seconds=3600)


def test_budget_pauses_the_study_and_keeps_the_read_in_progress(client, admin, study, monkeypatch):
    monkeypatch.setattr(hours_budget, "_CHECK_DELAY_FACTOR", 0)
    monkeypatch.setattr(hours_budget, "_next_check_time", 0)
    update_study(study=study, hours_budget=1.5)
    add_one_hour_read(study)
    hours_budget.pause_studies_over_budget()
    study.refresh_from_db()
    reader = add_reader(study)
    read = get_or_claim_read(reader)
    add_one_hour_read(study)
    hours_budget.pause_studies_over_budget()
    study.refresh_from_db()
    assert (study.status, study.paused_by_budget) == ("paused", True)
    assert 'data-code="budget_spent"' in client.get("/studies/pilot/").text

    assert get_or_claim_read(reader) == read
    transitions.submit_answer(reader=reader, token=read.token, answers={"answer": "B"})
    labels = dict.fromkeys((1, 2, 3), "high")
    assert transitions.save_labels(reader=reader, token=read.token, labels=labels, submit=True).counted
    assert get_or_claim_read(reader) is None


def test_budget_pause_keeps_a_practice_read_in_progress(study):
    add_one_hour_read(study)
    add_case(study, purpose="practice")
    reader = add_reader(study)
    read = get_or_claim_read(reader)
    update_study(study=study, hours_budget=0.5)
    reader.study.refresh_from_db()
    assert reader.study.paused_by_budget and get_or_claim_read(reader) == read


def test_web_process_checks_the_budget_when_celery_runs_the_jobs(settings, monkeypatch):
    settings.REDIS_URL, polls = "redis://127.0.0.1", []
    monkeypatch.setattr(thread_worker, "start_queue_consumers", lambda *_, **__: None)
    monkeypatch.setattr(thread_worker, "_start_polling_thread", lambda name, poll, *_: polls.append(poll))
    thread_worker.start_worker_threads()
    assert hours_budget.pause_studies_over_budget in polls


def test_raising_the_budget_reopens_only_a_study_that_it_paused(study):
    api = ApiClient(add_member(study, Role.ADMIN))
    add_one_hour_read(study)

    def set_budget(hours):
        return api.send("patch", "", hours_budget=hours).json()["status"]

    assert [set_budget(0.5), set_budget(0.9)] == ["paused", "paused"]
    with pytest.raises(InvalidInputError):
        set_study_status(study=study, status="open")
    assert [set_budget(2), set_budget(1), set_budget(None)] == ["open", "paused", "open"]
    set_study_status(study=study, status="paused")
    assert set_budget(5) == "paused"
    assert {api.send("patch", "", hours_budget=value).status_code for value in (0, -1, "nan")} == {400}
