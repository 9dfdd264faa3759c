from django.db import models
from django.db.models import Q

from annotation.domain.protocols import TAG_NAMES
from annotation.models.cases import Case
from annotation.models.changesets import StagedModel, VisibleManager, build_mark_index
from annotation.models.participants import Reader
from annotation.models.reads import Read

MAX_NOTE_LENGTH = 2000


class TagQuerySet(models.QuerySet["Tag"]):
    def in_results(self) -> TagQuerySet:
        """Exclude the tags of excluded readers and of repeat reads, as for votes."""
        return self.exclude(reader__excluded=True).exclude(read__purpose=Read.Purpose.REPEAT)


_TagManager = VisibleManager.from_queryset(TagQuerySet)


class Tag(StagedModel):
    """A reason why a case is hard to judge. A reader's change of one must increment `Case.revision`."""

    class Kind(models.TextChoices):
        MISSING_CONTEXT = "missing_context", TAG_NAMES["missing_context"]
        AMBIGUOUS_WORDING = "ambiguous_wording", TAG_NAMES["ambiguous_wording"]
        MEDICAL_UNCERTAINTY = "medical_uncertainty", TAG_NAMES["medical_uncertainty"]

    # Rewriting the case could remove these.
    REDUCIBLE = (Kind.MISSING_CONTEXT, Kind.AMBIGUOUS_WORDING)

    case = models.ForeignKey(Case, models.CASCADE, related_name="tags")
    reader = models.ForeignKey(
        Reader, models.CASCADE, null=True, related_name="tags", help_text="Null if imported without a reader."
    )
    # Tags belong to a read, because showing the first read's tags would reveal a repeat.
    read = models.ForeignKey(Read, models.CASCADE, null=True, related_name="tags", help_text="Null if imported.")
    kind = models.CharField(max_length=32, choices=Kind)
    note = models.TextField(blank=True, max_length=MAX_NOTE_LENGTH)
    created_at = models.DateTimeField(auto_now_add=True)

    objects = _TagManager()  # type: ignore[misc]

    class Meta:
        indexes = [build_mark_index("tag_mark")]
        constraints = [
            models.UniqueConstraint(name="one_tag_a_read", fields=["read", "kind"]),
            models.UniqueConstraint(
                name="one_imported_tag_a_reader", fields=["case", "reader", "kind"], condition=Q(read=None)
            ),
            models.UniqueConstraint(name="one_tag_without_reader", fields=["case", "kind"], condition=Q(reader=None)),
        ]
