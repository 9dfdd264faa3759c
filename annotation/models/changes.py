from django.db import models

from annotation.models.studies import Study


class PendingChange(models.Model):
    """Cases that a committed change has yet to reach. See `services.consensus.changes`."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="pending_changes")
    operation = models.CharField(max_length=100, blank=True, help_text="A registered name, or empty to only recount.")
    arguments = models.JSONField()
    rebuild = models.BooleanField(help_text="Whether a consensus or report can change.")
    min_case_id = models.BigIntegerField()
    max_case_id = models.BigIntegerField()
    case_count = models.PositiveIntegerField()
    case_ids = models.JSONField(help_text="In ascending order.")


def build_may_be_pending_expression(case_field: str) -> models.Exists:
    """Return a cheap test that is true for each case with a pending change, and for some others."""
    case_id = models.OuterRef(case_field)
    return models.Exists(PendingChange.objects.filter(min_case_id__lte=case_id, max_case_id__gte=case_id))
