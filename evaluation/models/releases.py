from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import models

from annotation.models import Study


class Release(models.Model):
    """A named export that is stored on the site. Once it is ready, the row and its files are immutable."""

    class State(models.TextChoices):
        BUILDING = "building"
        READY = "ready"
        FAILED = "failed"

    study = models.ForeignKey(Study, models.CASCADE, related_name="releases", db_index=False)
    name = models.CharField(max_length=64, help_text="A valid Git tag name.")
    state = models.CharField(max_length=16, choices=State, default=State.BUILDING)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    for_publishing = models.BooleanField(help_text="Whether all redaction rules apply.")
    format = models.CharField(max_length=16, default="parquet")
    cohorts = models.JSONField(null=True, help_text="Cohort names, or null for all.")
    sources = models.JSONField(null=True, help_text="Source names, or null for all.")
    model_runs = models.JSONField(null=True, help_text="Run names, or null for all.")
    with_report = models.BooleanField(default=False)
    with_free_text = models.BooleanField(default=False, help_text="Readers' free text is published.")
    licence = models.CharField(max_length=32, blank=True, help_text="Licence of the study's own labels.")

    checksums = models.JSONField(default=dict, help_text="SHA-256 by relative file path.")
    rows = models.JSONField(default=dict, help_text="Row count by table.")
    size = models.BigIntegerField(default=0, help_text="In bytes.")
    terms = models.JSONField(default=dict, help_text="The redistribution terms at build time.")

    class Meta:
        constraints = [models.UniqueConstraint(name="release_name", fields=["study", "name"])]

    @property
    def directory(self) -> Path:
        return Path(settings.DATA_DIR, "releases", str(self.pk))

    @property
    def withheld_count(self) -> int:
        """The number of cases and variants that were left out for suspected patient identifiers."""
        return self.terms.get("withheld_count", 0)

    @property
    def image_hashes(self) -> set[str]:
        """The SHA-256 of each distinct image in a release for publishing."""
        return set(self.terms.get("image_hashes", ()))

    @property
    def image_count(self) -> int:
        return len(self.image_hashes)


def restrict_if_published(collector: Any, field: Any, publications: Any, using: str) -> None:
    """Cascade if all `publications` failed, and otherwise block deletion of the release (an `on_delete` handler)."""
    all_failed = all(publication.state == Publication.State.FAILED for publication in publications)
    (models.CASCADE if all_failed else models.RESTRICT)(collector, field, publications, using)


class Publication(models.Model):
    """One attempt to upload a release to the Hugging Face Hub. The access token is never stored."""

    class State(models.TextChoices):
        SENDING = "sending"
        PUBLISHED = "published"
        FAILED = "failed"

    release = models.ForeignKey(Release, restrict_if_published, related_name="publications")
    repository = models.CharField(max_length=200, help_text="OWNER/NAME.")
    public = models.BooleanField()
    overwrite = models.BooleanField(default=False, help_text="May replace files that this study did not upload.")
    state = models.CharField(max_length=16, choices=State, default=State.SENDING)
    error = models.TextField(blank=True)
    commit = models.CharField(max_length=64, blank=True)
    url = models.CharField(max_length=500, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    seen_at = models.DateTimeField(auto_now_add=True, help_text="Latest heartbeat of the uploading process.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                name="one_upload_at_a_time", fields=["release"], condition=models.Q(state="sending")
            )
        ]
