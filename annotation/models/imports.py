from django.db import models

from annotation.database import build_id_list_sql
from annotation.models.changesets import StagedModel
from annotation.models.studies import Study


class Import(StagedModel):
    """The record of an import that added rows, from which it can be undone.

    A study's imports run one at a time and IDs never recur, so a range of IDs identifies the rows that one added.
    """

    class Kind(models.TextChoices):
        CASES = "cases"
        READS = "reads"
        RESULTS = "model_results", "Model results"
        TAGS = "tags"

    study = models.ForeignKey(Study, models.CASCADE, related_name="imports")
    kind = models.CharField(max_length=16, choices=Kind)
    file_name = models.CharField(max_length=255, blank=True)
    summary = models.TextField()
    id_ranges = models.JSONField(help_text="By model label, the first and last ID of the added rows.")
    changes = models.JSONField(default=dict, help_text="The changes to existing rows, in a form specific to `kind`.")
    created_at = models.DateTimeField(auto_now_add=True)
    undone_at = models.DateTimeField(null=True)

    def build_added_filter(self, model: type[models.Model]) -> models.Q:
        """Match the added rows. The queryset must be limited to rows that only this study's imports create."""
        # The range is followed by the IDs of any rows that the site created while the import ran.
        if not (ids := self.id_ranges.get(model._meta.label)):
            return models.Q(pk__in=[])
        return models.Q(pk__range=ids[:2]) & ~models.Q(pk__in=build_id_list_sql(ids[2:]))
