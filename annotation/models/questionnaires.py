from django.db import models
from django.db.models import Q
from django.utils import timezone

from annotation.domain import question_kinds
from annotation.models.participants import Reader
from annotation.models.studies import Study


class ConsentText(models.Model):
    """One version of a study's consent text. It is immutable once a reader has consented to it."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="consent_texts")
    version = models.PositiveIntegerField()
    text = models.TextField(help_text="Markdown.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(name="consent_version", fields=["study", "version"])]


class Consent(models.Model):
    reader = models.ForeignKey(Reader, models.CASCADE, related_name="consents")
    text = models.ForeignKey(ConsentText, models.RESTRICT, related_name="consents")
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_consent_a_version", fields=["reader", "text"])]


class Question(models.Model):
    """A questionnaire item, or a read question: one that is asked with each answer and stored in `Read.responses`."""

    class When(models.TextChoices):
        BEFORE = "before", "Before the first case"
        AFTER = "after", "After the last case"
        READ = "read", "With each answer"

    class Kind(models.TextChoices):
        CHOICE = question_kinds.CHOICE, "One of several options"
        SCALE = question_kinds.SCALE, "Agreement, from 1 to 5"
        NUMBER = question_kinds.NUMBER, "A number"
        TEXT = question_kinds.TEXT, "Free text"
        CONFIDENCE = question_kinds.CONFIDENCE, "Confidence in the answer, from 1 to 5"

    study = models.ForeignKey(Study, models.CASCADE, related_name="questionnaire")
    when = models.CharField(max_length=8, choices=When)
    position = models.PositiveIntegerField(default=0)
    name = models.CharField(max_length=40, blank=True, help_text="A read question's column in imports and releases.")
    text = models.CharField(max_length=500)
    kind = models.CharField(max_length=16, choices=Kind)
    options = models.JSONField(default=list, help_text="For a choice: a list of strings.")
    required = models.BooleanField(default=False)
    retired = models.BooleanField(default=False, help_text="No longer asked; responses are kept.")

    class Meta:
        ordering = ["-when", "position", "pk"]
        constraints = [
            models.UniqueConstraint(name="read_question_name", fields=["study", "name"], condition=Q(when="read"))
        ]

    @property
    def spec(self) -> question_kinds.QuestionSpec:
        return question_kinds.QuestionSpec(self.name, self.kind, self.options)


class Response(models.Model):
    """A reader's answer to a `Question`. An empty `value` means that they saw it and left it blank."""

    reader = models.ForeignKey(Reader, models.CASCADE, related_name="responses")
    question = models.ForeignKey(Question, models.CASCADE, related_name="responses")
    value = models.TextField(blank=True)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_response", fields=["reader", "question"])]
