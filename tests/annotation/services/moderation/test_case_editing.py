import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Flag, Read, Role
from annotation.services.assignment import claims
from annotation.services.moderation.case_editing import correct_case
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study
from evaluation.models import ModelResult
from evaluation.services.runs import scoring
from tests.support.factories import add_case, add_member, add_read, add_reader
from tests.support.model_endpoint import start_fake_model_run

UNSPLIT, SPLIT = ["She is febrile. Her neck is stiff."], ["She is febrile.", "Her neck is stiff."]


def submit_case_form(client, case, **changes):
    url = f"/studies/{case.study.slug}/cases/{case.pk}/correct/"
    form = {field.name: field.value() for field in client.get(url).context["form"]}
    page = client.post(url, form | changes, follow=True)
    case.refresh_from_db()
    return page


def test_edit_case_keeps_text_on_resplit_and_updates_it_on_rewording(client, admin, study):
    case = add_case(study, sentences=UNSPLIT, text="She is febrile.\nHer neck is stiff.")
    submit_case_form(client, case, sentences="She is febrile.\r\n \r\nHer neck is stiff.")
    assert (case.sentences, case.text) == (SPLIT, "She is febrile.\nHer neck is stiff.")
    submit_case_form(client, case, sentences="She is afebrile.", answer="C", **{"option-D": ""})
    assert (case.text, case.answer, list(case.option_texts)) == ("She is afebrile.", "C", ["A", "B", "C"])
    assert "key must be one of" in submit_case_form(client, case, **{"option-C": ""}).text
    assert study.audit_events.filter(action="case.corrected").count() == 2


def test_edit_case_without_changes_keeps_revision(client, admin, study):
    case = add_case(study, sentences=["Labs:\n\nNa 128", "She is drowsy."])
    submit_case_form(client, case)
    assert (case.revision, len(case.sentences)) == (0, 2)


def test_edit_case_updates_conversation_turns(client, db):
    study = create_study(slug="r", protocol="rubric")
    client.force_login(add_member(study, Role.ADMIN))
    case = add_case(study, options=[], answer="", reply="Rest.", turns=[{"role": "user", "content": "Hlp"}])
    submit_case_form(client, case, **{"turn-1": "Help"})
    assert (case.turns[0]["content"], case.text, case.sentences) == ("Help", "Help", ["Help"])


def test_correct_case_rejects_case_with_wrong_answer(study):
    case = add_case(study, sentences=UNSPLIT)
    add_read(case, answer="A")
    with pytest.raises(InvalidInputError, match="has been read"):
        correct_case(case=case, sentences=SPLIT)


@pytest.mark.parametrize("purpose", ["study", "practice"])
def test_correct_case_rejects_active_claim_and_deletes_expired_claim(study, purpose):
    case, reader = add_case(study, sentences=UNSPLIT, purpose=purpose), add_reader(study)
    token = claims.get_or_claim_read(reader).token
    with pytest.raises(InvalidInputError, match="has this case open"):
        correct_case(case=case, sentences=SPLIT)
    past = timezone.now() - timedelta(hours=1)
    Read.objects.update(claimed_at=past, held_until=past if purpose == "study" else None)
    correct_case(case=case, sentences=SPLIT)
    with pytest.raises(Read.DoesNotExist):
        transitions.submit_answer(reader=reader, token=token, answers={"answer": "B"})
    assert claims.get_or_claim_read(reader).case.sentences == SPLIT


def test_correct_case_keeps_flagged_read_as_skip(study):
    case, reader = add_case(study, sentences=UNSPLIT), add_reader(study)
    transitions.flag_case_problem(
        reader=reader, token=claims.get_or_claim_read(reader).token, reason="missing_information"
    )
    Read.objects.update(held_until=None)
    correct_case(case=case, sentences=SPLIT)
    assert Flag.objects.get().read.state == "skipped"


@pytest.mark.parametrize("purpose", ["study", "practice"])
def test_claim_concurrent_with_correction_returns_stored_sentences(transactional_db, purpose):
    def run_after_barrier(barrier, action):
        barrier.wait()
        try:
            return action()
        except InvalidInputError:
            return None
        finally:
            connection.close()

    def run_race(index):
        study = create_study(slug=f"s{index}")
        case, reader = add_case(study, sentences=UNSPLIT, purpose=purpose), add_reader(study)
        barrier = threading.Barrier(2)
        with ThreadPoolExecutor(2) as pool:
            claimed_sentences = pool.submit(
                run_after_barrier, barrier, lambda: claims.get_or_claim_read(reader).case.sentences
            )
            pool.submit(run_after_barrier, barrier, lambda: correct_case(case=case, sentences=SPLIT)).result()
        return claimed_sentences.result() == Case.objects.get(pk=case.pk).sentences

    assert all(map(run_race, range(6)))


def test_purpose_change_removes_and_recreates_offers(study):
    case = add_case(study)
    correct_case(case=case, purpose="practice", feedback="Look at the neck.")
    assert not case.offers.exists() and not study.cases.in_results().exists()
    correct_case(case=case, purpose="study")
    assert case.offers.get().state == "open"


def test_imported_answers_survive_resplit_but_not_rewording(study):
    case = add_case(study, sentences=UNSPLIT)
    run = study.model_runs.create(name="m", model="m", backend="imported")
    run.results.create(case=case, question="answer", status="ok", answer="B", context_scores=[1.0])
    correct_case(case=case, sentences=SPLIT)
    assert run.results.values_list("answer", "context_scores").get() == ("B", [])
    correct_case(case=case, question="What now?")
    assert not run.results.exists()


def test_correction_during_inference_job_rescores_case(study, server, monkeypatch):
    first, _ = add_case(study), add_case(study)
    start_fake_model_run(study)
    save = scoring.save_judgment

    def correct_then_save(*arguments):
        monkeypatch.setattr(scoring, "save_judgment", save)
        correct_case(case=first, sentences=SPLIT)
        return save(*arguments)

    monkeypatch.setattr(scoring, "save_judgment", correct_then_save)
    for _ in range(2):
        jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    results = ModelResult.objects.order_by("case")
    assert [(result.status, len(result.context_scores)) for result in results] == [("ok", 2), ("ok", 3)]
