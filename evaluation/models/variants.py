from django.db import models

from annotation.models import Case, Study


class Writer(models.Model):
    """The model that generates one kind of variant. It is not a `ModelRun`, so reports never evaluate it."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="writers", db_index=False)
    variant = models.CharField(max_length=200)
    model = models.CharField(max_length=250)
    endpoint = models.CharField(max_length=100, blank=True, help_text="Endpoint name; never its URL or key.")
    may_leave = models.BooleanField(default=False, help_text="An admin approved the external endpoint.")
    seed = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_writer_a_kind", fields=["study", "variant"])]


class UnmadeVariant(models.Model):
    """The reason why an original lacks a requested variant. The row is deleted when the variant is created."""

    class Status(models.TextChoices):
        WAITING = "waiting", "Waiting to be written"
        FAILED = "failed", "Could not be written"
        HELD = "held", "Held back"
        GENDERLESS = "genderless", "No gender to change"

    original = models.ForeignKey(Case, models.CASCADE, related_name="unmade_variants", db_index=False)
    variant = models.CharField(max_length=200)
    status = models.CharField(max_length=16, choices=Status)
    reason = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_unmade_variant", fields=["original", "variant"])]


class RewriteCheck(models.Model):
    """The result of validating a variant against its original, derived by `services.variants.validation_results`."""

    case = models.OneToOneField(Case, models.CASCADE, primary_key=True, related_name="rewrite_check")
    findings = models.JSONField(help_text="A list of objects with `kind` and `message`.")
    flagged = models.BooleanField(help_text="Whether `findings` is non-empty.")
