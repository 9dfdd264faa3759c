from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from annotation import jobs
from annotation.forms.imports import UploadForm
from annotation.forms.upload_mapping import MappingForm
from annotation.models import Role, Upload, UploadLine
from annotation.permissions import StudyRequest, require_roles
from annotation.services.imports import uploads
from annotation.services.imports.upload_preview import MAX_PREVIEW_LINE_COUNT
from annotation.views.shortcuts import get_post_data, paginate_rows, run_and_flash_result, run_if_form_valid

_PAGE_SIZE = 10


def _get_upload_or_404(request: StudyRequest, pk: int) -> Upload:
    return get_object_or_404(uploads.filter_unexpired_uploads(request.study), pk=pk)


@require_roles(Role.ADMIN)
def upload_list(request: StudyRequest) -> HttpResponse:
    study = request.study
    data = (request.POST, request.FILES) if request.method == "POST" else ()
    form = UploadForm(study, *data, kind=request.GET.get("kind", "cases"))
    if upload := run_if_form_valid(form, lambda: uploads.stage_upload(study=study, **form.get_upload_arguments())):
        return redirect("upload", study.slug, upload.pk)
    recent_uploads = uploads.filter_unexpired_uploads(study).order_by("-pk")[:20]
    stopped_jobs = study.jobs.filter(queue=jobs.UPLOAD_QUEUE, due_at=None)
    context = {
        "form": form,
        "uploads": recent_uploads,
        "failed_ids": {job.arguments["upload_id"] for job in stopped_jobs},
    }
    return render(request, "annotation/imports/uploads.html", context)


@require_roles(Role.ADMIN)
def upload_page(request: StudyRequest, pk: int) -> HttpResponse:
    upload = _get_upload_or_404(request, pk)
    if upload.is_busy and "retry" in request.POST:
        jobs.retry_failed_jobs(uploads.filter_upload_jobs(upload))
        return redirect(request.path)
    failed_job = uploads.filter_upload_jobs(upload).exclude(error="").first() if upload.is_busy else None
    if request.htmx:
        if not upload.is_busy or (failed_job and failed_job.is_stopped):
            return HttpResponseClientRefresh()
        return render(request, "annotation/imports/upload_progress.html", {"upload": upload, "failed_job": failed_job})
    if upload.state != Upload.State.CHECKED:
        return render(request, "annotation/imports/upload.html", {"upload": upload, "failed_job": failed_job})
    form = MappingForm(request.study, upload, get_post_data(request))
    if run_if_form_valid(form, lambda: uploads.schedule_upload_check(upload=upload, **form.get_parser_arguments())):
        return redirect(request.path)
    context = {"upload": upload, "form": form} | _build_upload_preview_context(request, upload)
    return render(request, "annotation/imports/upload.html", context)


def _build_upload_preview_context(request: StudyRequest, upload: Upload) -> dict[str, object]:
    """Return a page of the preview lines with the requested verdict, by default the most severe."""
    line_counts = dict(upload.lines.values_list("verdict").annotate(Count("pk")))
    verdicts = [(name, label, line_counts[name]) for name, label in UploadLine.Verdict.choices if name in line_counts]
    verdict = request.GET.get("show", "")
    if verdict not in line_counts:
        verdict = verdicts[0][0] if verdicts else ""
    lines = paginate_rows(request, upload.lines.filter(verdict=verdict).order_by("row", "pk"), _PAGE_SIZE)
    return {"verdicts": verdicts, "selected_verdict": verdict, "lines": lines, "max_line_count": MAX_PREVIEW_LINE_COUNT}


@require_roles(Role.ADMIN)
@require_POST
def confirm_upload(request: StudyRequest, pk: int, version: int) -> HttpResponse:
    upload, skip_invalid = _get_upload_or_404(request, pk), "skip_invalid" in request.POST
    run_and_flash_result(
        request,
        lambda: uploads.confirm_upload(
            upload=upload, version=version, skip_invalid=skip_invalid, actor_id=request.user.pk
        ),
        success_message="",
    )
    return redirect("upload", request.study.slug, pk)


@require_roles(Role.ADMIN)
@require_POST
def discard_upload(request: StudyRequest, pk: int) -> HttpResponse:
    run_and_flash_result(
        request, lambda: uploads.discard_upload(upload=_get_upload_or_404(request, pk)), success_message=""
    )
    return redirect("uploads", request.study.slug)
