from django.db import models
from django.db.models.lookups import GreaterThan

from annotation.models import Case, Study
from annotation.models.changesets import StagedModel, build_mark_index
from evaluation.inference import uncertainty
from evaluation.inference.figures import has_omitted_figures


class ModelRun(StagedModel):
    """One model, prompt and method. Different settings create a new run, so results are never mixed."""

    class Backend(models.TextChoices):
        LOCAL = "local"
        SERVED = "served"
        IMPORTED = "imported"

    study = models.ForeignKey(Study, models.CASCADE, related_name="model_runs")
    name = models.CharField(max_length=300, help_text="The `model` of reports and exports.")
    model = models.CharField(max_length=250)
    backend = models.CharField(max_length=16, choices=Backend)
    endpoint = models.CharField(max_length=100, blank=True, help_text="Endpoint name; never its URL or key.")
    settings = models.JSONField(default=dict, help_text="The requested inference settings.")
    provenance = models.JSONField(default=dict, help_text="Model revision, prompt, precision and versions used.")
    attached = models.BooleanField(default=False, help_text="Each case with a new consensus is enqueued.")
    may_leave = models.BooleanField(default=False, help_text="An admin approved the external endpoint.")
    closed = models.BooleanField(default=False, help_text="The model or prompt changed after the start.")
    paused = models.BooleanField(default=False, help_text="The balance is exhausted; no request is sent until resumed.")
    error = models.TextField(blank=True, help_text="The error that currently blocks the run.")
    created_at = models.DateTimeField(auto_now_add=True)
    busy_since = models.DateTimeField(null=True, help_text="When the run last changed from idle to busy.")

    class Meta:
        constraints = [models.UniqueConstraint(name="model_run_name", fields=["study", "name"])]


class ModelResult(StagedModel):
    """A run's result for one question of one case. Each list is empty, or has a value or null per sentence."""

    class Status(models.TextChoices):
        PENDING = "pending"
        OK = "ok"
        UNPARSED = "unparsed"
        TRUNCATED = "truncated"
        REFUSED = "refused"
        FAILED = "failed"
        TIED = "tied", "The parsed repeats have no majority"
        UNANSWERED = "unanswered", "Sentence scores, imported with no answer"

    run = models.ForeignKey(ModelRun, models.CASCADE, related_name="results", db_index=False)
    case = models.ForeignKey(Case, models.CASCADE, related_name="model_results")
    question = models.CharField(max_length=64)
    status = models.CharField(max_length=16, choices=Status, default=Status.PENDING)
    reply = models.TextField(blank=True, help_text="The model's raw text.")
    answer = models.CharField(max_length=8, blank=True, help_text="The parsed letter, `yes` or `no`.")
    repeats = models.JSONField(
        default=list,
        help_text="Objects with `repeat`, `status`, `reply` and `answer`, whose majority is `answer`.",
    )
    context_scores = models.JSONField(default=list)
    context_score_se = models.JSONField(default=list, help_text="The standard errors of `context_scores`.")
    self_reports = models.JSONField(default=list)
    perplexities = models.JSONField(default=list)
    r_squared = models.FloatField(null=True)
    details = models.JSONField(default=dict, help_text="Method, masks, tokens and raw self-reports.")
    error = models.TextField(blank=True)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            # A changeset stages the next version of a row under the negated ID.
            models.UniqueConstraint("run", "case", "question", GreaterThan(models.F("id"), 0), name="one_result"),
            models.CheckConstraint(
                name="only_parsed_replies_have_answers",
                condition=models.Q(status="ok") & ~models.Q(answer="") | ~models.Q(status="ok") & models.Q(answer=""),
            ),
        ]
        indexes = [
            models.Index(name="result_progress", fields=["run", "status", "changeset_mark"]),
            build_mark_index("result_mark"),
            models.Index(name="result_pace", fields=["run", "finished_at"]),
        ]

    @property
    def figures_omitted(self) -> bool:
        """Whether the case has a figure that the model is not known to have seen."""
        return self.status != self.Status.PENDING and has_omitted_figures(
            self.case.figures, self.details.get("figures")
        )

    @property
    def estimated_error(self) -> float | None:
        return uncertainty.compute_estimated_error(self.context_scores, self.context_score_se)

    @property
    def is_all_noise(self) -> bool | None:
        return uncertainty.is_all_noise(self.context_scores, self.context_score_se)
