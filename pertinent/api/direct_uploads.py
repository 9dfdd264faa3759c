"""Requests that pass a file to a job, and respond with its result."""

import threading
from typing import Any

from django.core.files import File
from rest_framework import exceptions
from rest_framework.request import Request
from rest_framework.response import Response

from annotation import jobs
from annotation.models import Study
from annotation.services.imports import direct_uploads, uploads
from pertinent.api.errors import build_refusal_response, serialize_problems

# Each holds one of the server's threads, and readers need the others.
MAX_WAITING_REQUEST_COUNT = 4
_waiting_requests = threading.BoundedSemaphore(MAX_WAITING_REQUEST_COUNT)
_RETRY_AFTER_SECONDS = 5


def run_upload_and_respond(request: Request, study: Study, kind: str, file: File, **choices: Any) -> Response:
    if not _waiting_requests.acquire(blocking=False):
        raise exceptions.Throttled(_RETRY_AFTER_SECONDS, f"{MAX_WAITING_REQUEST_COUNT} imports are running.")
    try:
        job = direct_uploads.start_direct_upload(study=study, kind=kind, file=file, actor_id=request.user.pk, **choices)
        jobs.wait_for_job(job)
    finally:
        _waiting_requests.release()
    upload_row = study.uploads.filter(pk=job.arguments["upload_id"])
    if not (upload := upload_row.first()):
        raise exceptions.NotFound("The upload was discarded, or its study was deleted.")
    if upload.is_busy:
        cause = study.jobs.filter(pk=job.pk).values_list("error", flat=True).first()
        raise exceptions.APIException(f"The import failed. Retry or discard it on the Uploads page. {cause}")
    uploads.delete_uploads(upload_row)
    if upload.refusal:
        return build_refusal_response(upload.refusal, upload.findings.get("problems"))
    result = upload.findings["result"]
    if kind != direct_uploads.FIGURES_KIND:
        result["problems"] = serialize_problems(result["problems"])
    return Response(result)
