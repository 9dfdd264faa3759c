import pytest

from annotation import jobs
from annotation.services.moderation.case_editing import correct_case
from evaluation.services.runs import scheduling, scoring
from evaluation.services.variants.review import reject_variants, update_variant_text
from tests.support.factories import add_case
from tests.support.model_endpoint import start_fake_model_run


@pytest.fixture
def variant(study):
    add_case(study, "a")
    return add_case(study, "a", variant="colorful", review="approved")


@pytest.fixture(params=["original", "variant"])
def case(request, study, variant):
    return variant if request.param == "variant" else add_case(study, "b")


def edit_case(case):
    if case.variant:
        update_variant_text(case=case, text="A man coughs. He smokes.")
    else:
        correct_case(case=case, question="What now?")


def test_edit_enqueues_nothing_for_cancelled_run(study, server, case):
    run = start_fake_model_run(study)
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    assert run.results.get(case=case).status == "ok"
    scheduling.cancel_model_run(run)
    edit_case(case)
    assert not run.results.filter(case=case).exists()
    assert not scheduling.filter_model_run_jobs(run).exists()


def test_edit_enqueues_case_again_for_attached_run(study, server, case):
    run = start_fake_model_run(study)
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    edit_case(case)
    assert run.results.get(case=case).status == "pending"
    assert [job.arguments["case_ids"] for job in scheduling.filter_model_run_jobs(run)] == [[case.pk]]


def test_rejection_during_job_does_not_skip_later_cases(study, server, variant, monkeypatch):
    add_case(study, "b")
    run, save_judgment = start_fake_model_run(study), scoring.save_judgment

    def reject_and_save(*arguments):
        reject_variants(study=study, cases=study.cases.filter(pk=variant.pk))
        return save_judgment(*arguments)

    monkeypatch.setattr(scoring, "save_judgment", reject_and_save)
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    assert sorted(run.results.values_list("case__external_id", "status")) == [("a", "ok"), ("b", "ok")]
