from django.db import models

from annotation.models.studies import Study


class Source(models.Model):
    """Redistribution terms of the cases whose `source` is `name`. A source without a row may not be republished."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="sources", db_index=False)
    name = models.CharField(max_length=200, blank=True, help_text="Empty for the cases without a source.")
    licence = models.CharField(max_length=200, blank=True)
    credit = models.CharField(max_length=1000, blank=True, help_text="Attribution text.")
    may_be_republished = models.BooleanField(default=False)
    not_for_redistribution = models.BooleanField(default=False, help_text="Its authors forbid republishing.")

    class Meta:
        constraints = [
            models.UniqueConstraint(name="source_name", fields=["study", "name"]),
            models.CheckConstraint(
                name="marked_sources_stay_restricted",
                condition=~models.Q(may_be_republished=True, not_for_redistribution=True),
            ),
        ]


class SourceRule(models.Model):
    """A source's fitted `stopping.StoppingRule`. Derived by `refresh_assignment_policy`."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="source_rules", db_index=False)
    source = models.CharField(max_length=200, blank=True)
    alpha = models.FloatField()
    beta = models.FloatField()
    min_yield = models.FloatField()

    class Meta:
        constraints = [models.UniqueConstraint(name="source_rule_source", fields=["study", "source"])]

    @property
    def accuracy(self) -> float:
        return self.alpha / (self.alpha + self.beta)
