from django.db import models
from django.utils import timezone

from annotation.models.studies import Study


class JobQuerySet(models.QuerySet["Job"]):
    def filter_stopped(self) -> JobQuerySet:
        return self.filter(due_at=None)


class Job(models.Model):
    """A pending background task. The row is deleted when the task succeeds."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="jobs")
    queue = models.CharField(max_length=16)
    task = models.CharField(max_length=200, help_text="A registered task name.")
    arguments = models.JSONField()
    due_at = models.DateTimeField(
        default=timezone.now, null=True, help_text="Postponed by a lease or a failure; null if stopped."
    )
    tries = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)

    objects = JobQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(name="job_queue", fields=["queue", "due_at"])]

    @property
    def is_stopped(self) -> bool:
        return self.due_at is None


class Worker(models.Model):
    name = models.CharField(max_length=300, primary_key=True)
    queue = models.CharField(max_length=16)
    seen_at = models.DateTimeField()
