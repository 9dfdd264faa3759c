"""Model runs on cases with figures: what is recorded, shown, exported and imported."""

import pytest
from django.core.management import call_command
from django.urls import reverse

from annotation import jobs
from annotation.models import Role, Study
from annotation.services.figure_files import get_figure_storage
from annotation.services.moderation import figure_editing
from evaluation.inference.served.image_payloads import encode_image_payload
from evaluation.services.removal.import_undo import find_import, undo_import
from evaluation.services.runs import scheduling
from evaluation.services.runs.result_import import import_model_results
from tests.evaluation.inference.fake_images import format_seen_image
from tests.support.exports import read_table
from tests.support.factories import add_case, add_member
from tests.support.figures import add_case_with_figure
from tests.support.model_endpoint import start_fake_model_run


def run_model(study):
    run = start_fake_model_run(study)
    jobs.drain_queue(study, queue=jobs.INFERENCE_QUEUE)
    run.refresh_from_db()
    return run


@pytest.mark.parametrize(("handling", "state"), [("seen", "shown"), ("dropped", "omitted")])
def test_run_pages_and_export_record_whether_figures_were_shown(study, server, client, tmp_path, handling, state):
    server.images, server.weights = handling, {format_seen_image((255, 0, 0)): 3.0}
    add_case(study)
    case, is_omitted = add_case_with_figure(study, "ecg"), state == "omitted"
    run = run_model(study)
    assert (run.provenance["figures"], run.closed) == (state, False)
    assert run.results.get(case=case).context_scores[1] == (None if is_omitted else pytest.approx(3, abs=0.1))

    client.force_login(add_member(study, Role.ADMIN))
    for url in (reverse("model_run", args=[study.slug, run.pk]), reverse("case", args=[study.slug, case.pk])):
        assert client.get(url).text.count("figure omitted") == is_omitted

    Study.objects.update(status=Study.Status.CLOSED)
    call_command("export", study.slug, str(directory := tmp_path / "export"))
    for table in ("model_answers", "model_sentences"):
        rows = {(row["case_id"], row["figures_omitted"]) for row in read_table(directory, table)}
        assert rows == {("c1", False), ("ecg", is_omitted)}
    run.delete()
    call_command("import_model_results", study.slug, str(directory))
    assert case.model_results.get().figures_omitted == is_omitted


def test_run_closes_if_the_model_stops_taking_images(study, server):
    add_case_with_figure(study)
    run_model(study)
    server.images = "rejected"
    add_case_with_figure(study)
    run = run_model(study)
    assert (run.closed, run.results.count()) == (True, 1)


def test_worker_without_the_figure_storage_fails_only_that_case(study, server):
    add_case(study)
    storage, name = get_figure_storage(), add_case_with_figure(study).figures[0]["sha256"]
    encode_image_payload.cache_clear()
    storage.delete(name)
    run = run_model(study)
    assert list(run.results.order_by("case_id").values_list("status", flat=True)) == ["ok", "failed"]
    assert "PERTINENT_FIGURE_STORAGE" in run.results.get(status="failed").error
    add_case_with_figure(study)
    scheduling.retry_failed_cases(run)
    assert set(run_model(study).results.values_list("status", flat=True)) == {"ok"}


def test_imported_results_omit_figures_unless_the_file_says_otherwise(study, tmp_path):
    case = add_case_with_figure(study, "ecg")
    (path := tmp_path / "results.csv").write_text(
        "model,case_id,answer,figures_omitted\nblank,ecg,A,\nvision,ecg,A,no\ntext,ecg,A,TRUE\n"
    )
    import_model_results(study, path)
    omitted = {result.run.name: result.figures_omitted for result in case.model_results.all()}
    assert omitted == {"blank": True, "vision": False, "text": True}


def test_importing_again_marks_a_stored_result_as_shown_until_undone(study, tmp_path):
    case, path = add_case_with_figure(study, "ecg"), tmp_path / "results.csv"

    def list_omitted_flags():
        return [result.figures_omitted for result in case.model_results.order_by("run__name")]

    path.write_text("model,case_id,answer,figures_omitted\nblank,ecg,A,\ntext,ecg,A,yes\n")
    import_model_results(study, path)
    path.write_text("model,case_id,answer,figures_omitted\nblank,ecg,A,no\ntext,ecg,A,no\n")
    summary = import_model_results(study, path, skip_invalid=True)
    assert (summary.added, summary.problems.row_count, list_omitted_flags()) == (1, 1, [False, True])
    assert import_model_results(study, path, skip_invalid=True).unchanged == 1
    undo_import(record=find_import(study))
    assert list_omitted_flags() == [True, True]
    assert case.model_results.filter(answer="A").count() == 2


@pytest.mark.parametrize(
    ("edit_figure", "fields", "status"),
    [
        (figure_editing.update_figure, {"position": 1}, "ok"),
        (figure_editing.update_figure, {"caption": "Lead II"}, "pending"),
        (figure_editing.remove_figure, {}, "pending"),
    ],
)
def test_case_is_rerun_if_its_prompt_had_a_removed_figure_or_caption(study, edit_figure, fields, status):
    case = add_case_with_figure(study, caption="Complete heart block")
    details = {"figures": {case.figures[0]["sha256"]: "shown"}}
    for backend in ("imported", "local"):
        run = study.model_runs.create(name=backend, backend=backend, attached=backend == "local")
        run.results.create(case=case, question="answer", status="ok", answer="A", details=details)
    edit_figure(case=case, number=1, **fields)
    assert dict(case.model_results.values_list("run__name", "status")) == {"imported": "ok", "local": status}
