"""The operator's list of jobs."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from annotation import jobs
from annotation.domain.text import format_count
from annotation.jobs import retries
from annotation.models import Job
from annotation.views.accounts.admin import ReadOnlyAdmin, site


@admin.register(Job, site=site)
class JobAdmin(ReadOnlyAdmin):
    list_display = ["id", "describe_state", "error", "task", "get_study_slug", "queue", "tries"]
    list_filter = ["queue"]
    list_select_related = ["study"]
    ordering = [F("due_at").asc(nulls_first=True), "pk"]
    actions = ["retry_jobs"]
    change_list_template = "admin/job_list.html"

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if "retry_stopped" in request.POST:
            self.retry_jobs(request, Job.objects.filter_stopped())
            return redirect(request.path)
        context = {
            "title": "Jobs",
            "stopped_count": Job.objects.filter_stopped().count(),
            "max_try_count": retries.MAX_TRY_COUNT,
            "max_expected_failure_try_count": retries.MAX_EXPECTED_FAILURE_TRY_COUNT,
        }
        return super().changelist_view(request, context)

    @admin.display(description="State")
    def describe_state(self, job: Job) -> str:
        if job.due_at is None:
            return "Stopped"
        if job.error:
            return f"Failed; next try by {job.due_at:%H:%M} UTC"
        return "Running" if job.due_at > timezone.now() else "Waiting"

    @admin.display(description="Study", ordering="study__slug")
    def get_study_slug(self, job: Job) -> str:
        return job.study.slug

    @admin.action(description="Retry")
    def retry_jobs(self, request: HttpRequest, selected_jobs: QuerySet[Job]) -> None:
        messages.success(request, f"Queued {format_count(jobs.retry_failed_jobs(selected_jobs), 'failed job')} again.")
