"""Uploads without a preview: the API's imports, and zips of figures. A job does the work, and stores the result."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from django.core.files import File
from django.core.files.storage import default_storage
from django.db import transaction

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_count
from annotation.models import Job, Study, Upload
from annotation.parsers.figure_sources import open_zip_source
from annotation.parsers.import_results import ImportSummary, ImportValidationError
from annotation.services import audit
from annotation.services.imports import history, uploads
from annotation.services.imports.importer_registry import IMPORTERS
from annotation.services.moderation.missing_figures import attach_missing_figures

FIGURES_KIND = "figures"
_MAX_ERROR_COUNT = 10


def start_direct_upload(*, study: Study, kind: str, file: File, actor_id: int | None, **choices: Any) -> Job:
    """Store `file` and enqueue its import. `choices` are `dry_run`, `skip_invalid` and the parser's arguments."""
    upload = uploads.store_upload(study=study, kind=kind, file=file, state=Upload.State.SAVING, choices=choices)
    with transaction.atomic():
        upload.save()
        return jobs.enqueue_job("run_direct_upload", study, upload_id=upload.pk, actor_id=actor_id)


def run_direct_upload(study: Study, upload_id: int, actor_id: int | None) -> None:
    """Store `findings`: the `outcome` and `errors` for a page, and the `result` or `problems` for the API."""
    if (upload := study.uploads.filter(pk=upload_id, state=Upload.State.SAVING).first()) is None:
        return
    refusal = ""
    try:
        with audit.bind_audit_actor(actor_id), uploads.open_upload_copy(upload) as path:
            findings = _attach_figures(study, path) if upload.kind == FIGURES_KIND else _import_file(upload, path)
    except InvalidInputError as error:
        refusal = str(error)
        findings = {"problems": list(error.summary.problems)} if isinstance(error, ImportValidationError) else {}
    _store_result(upload, findings, refusal)


def _store_result(upload: Upload, findings: dict[str, Any], refusal: str = "") -> None:
    with transaction.atomic():
        current_upload = Upload.objects.filter(pk=upload.pk, state=Upload.State.SAVING)
        current_upload.update(state=Upload.State.SAVED, file="", findings=findings, refusal=refusal)
        transaction.on_commit(partial(default_storage.delete, upload.file.name or ""), robust=True)


def _import_file(upload: Upload, path: Path) -> dict[str, Any]:
    importer, choices = IMPORTERS[upload.kind], dict(upload.choices)
    options = {name: choices.pop(name, False) for name in ("dry_run", "skip_invalid")}

    # If the job is killed after the commit, its retry must not report an empty import.
    def store_summary(summary: ImportSummary) -> None:
        history.set_import_file_name(summary, upload.name)
        _store_result(upload, _build_findings(summary))

    with history.bind_commit_hook(store_summary):
        return _build_findings(importer.save(upload.study, importer.parse(upload.study, path, **choices), **options))


def _build_findings(summary: ImportSummary) -> dict[str, Any]:
    result = {name: getattr(summary, name) for name in ("import_id", "added", "unchanged", "counts", "dry_run")}
    warnings = summary.warnings + summary.describe_unlisted_rows()
    return {"outcome": str(summary), "result": result | {"problems": list(summary.problems), "warnings": warnings}}


def _attach_figures(study: Study, path: Path) -> dict[str, Any]:
    with open_zip_source(path) as source:
        summary = attach_missing_figures(study=study, source=source)
    errors = summary.problems[:_MAX_ERROR_COUNT]
    if unlisted_count := len(summary.problems) - len(errors):
        errors.append(f"{format_count(unlisted_count, 'other case')} had errors too.")
    return {"outcome": str(summary), "errors": errors, "result": asdict(summary)}
