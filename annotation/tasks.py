"""Background tasks. Job rows store these task names and keyword parameter names."""

from importlib import import_module

from annotation import jobs
from annotation.models import Study
from annotation.services.assignment import policy_refresh
from annotation.services.consensus import aggregation, changes
from annotation.services.imports import changesets, direct_uploads, uploads
from annotation.services.moderation.missing_figures import find_cases_lacking_figures
from annotation.services.monitoring import forecast_chart, metrics_cache
from annotation.services.participants import cohorts, mail
from annotation.services.studies import case_scans, phi_screening

# A worker may have to resume the operations that these modules register.
for module_name in (
    "imports.case_figures",
    *("moderation.missing_figures", "moderation.reopening", "moderation.retirement", "moderation.ties"),
    *("participants.cohort_offers", "participants.withdrawal", "studies.lifecycle", "studies.phi_confirmations"),
):
    import_module(f"annotation.services.{module_name}")


@jobs.register_task("rebuild_consensus", is_mergeable=True)
def rebuild_consensus(study: Study, *, case_ids: list[int]) -> None:
    aggregation.rebuild_consensus(study, case_ids)
    policy_refresh.enqueue_refresh_if_due(study, case_ids)


@jobs.register_task("refresh_assignment_policy", queue=jobs.BULK_QUEUE)
def refresh_assignment_policy(study: Study) -> None:
    policy_refresh.refresh_assignment_policy(study)


@jobs.register_task("apply_pending_changes", queue=jobs.BULK_QUEUE)
def apply_pending_changes(study: Study) -> None:
    changes.apply_pending_changes(study)


@jobs.register_task("delete_cohort", queue=jobs.BULK_QUEUE)
def delete_cohort(study: Study, *, cohort_id: int) -> None:
    cohorts.finish_cohort_deletion(study, cohort_id)


@jobs.register_task("mail_invitations")
def mail_invitations(study: Study, *, ids: list[int]) -> None:
    mail.send_invitations(study, ids)


@jobs.register_task("mail_reminders")
def mail_reminders(study: Study, *, ids: list[int]) -> None:
    mail.send_reminders(study, ids)


@jobs.register_task("check_upload", queue=jobs.UPLOAD_QUEUE)
def check_upload(study: Study, *, upload_id: int, version: int) -> None:
    uploads.check_upload(study, upload_id, version)


@jobs.register_task("import_upload", queue=jobs.UPLOAD_QUEUE)
def import_upload(study: Study, *, upload_id: int, version: int, skip_invalid: bool, actor_id: int | None) -> None:
    uploads.import_upload(study, upload_id, version, skip_invalid, actor_id)


@jobs.register_task("run_direct_upload", queue=jobs.UPLOAD_QUEUE)
def run_direct_upload(study: Study, *, upload_id: int, actor_id: int | None) -> None:
    direct_uploads.run_direct_upload(study, upload_id, actor_id)


@jobs.register_task(changesets.FINALIZE_TASK_NAME, queue=jobs.BULK_QUEUE)
def finalize_changesets(study: Study) -> None:
    changesets.finalize_abandoned_changesets(study)


@jobs.register_task("refresh_reader_metrics", queue=jobs.BULK_QUEUE)
def refresh_reader_metrics(study: Study) -> None:
    metrics_cache.refresh_reader_metrics(study)


@jobs.register_task(case_scans.REFRESH_TASK_NAME, queue=jobs.BULK_QUEUE)
def refresh_case_scans(study: Study) -> None:
    find_cases_lacking_figures(study)
    phi_screening.find_withheld_cases(study, use_cache=True)


@jobs.register_task("refresh_forecast")
def refresh_forecast(study: Study) -> None:
    forecast_chart.refresh_cached_forecast(study)
