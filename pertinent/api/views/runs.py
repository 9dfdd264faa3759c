import re
from dataclasses import replace
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.labels import LABELS
from evaluation.forms.runs import HUB_ID_PATTERN
from evaluation.inference.endpoints import ExternalEndpointError
from evaluation.inference.run_settings import DEFAULT_SETTINGS
from evaluation.inference.types import DEFAULT_TARGET_ERROR, DTYPES
from evaluation.models import ModelResult, ModelRun
from evaluation.services.runs import estimates, outputs, progress, scheduling
from evaluation.services.runs.creation import find_or_build_model_run, get_or_create_model_run
from pertinent.api.parsers import validate_api_input
from pertinent.api.views import cases
from pertinent.api.viewsets import ApiViewSet


class RunSerializer(serializers.Serializer):
    id = serializers.IntegerField(source="run.pk")
    name = serializers.CharField(source="run.name", help_text="The `model` of reports and exports.")
    backend = serializers.ChoiceField(ModelRun.Backend.values, source="run.backend")
    endpoint = serializers.CharField(source="run.endpoint")
    settings = serializers.DictField(source="run.settings", help_text="The requested settings.")
    provenance = serializers.DictField(source="run.provenance", help_text="The model and software that ran.")
    attached = serializers.BooleanField(source="run.attached", help_text="Each new consensus is enqueued for it.")
    done = serializers.IntegerField(source="done_count")
    waiting = serializers.IntegerField(source="pending_count")
    failed = serializers.IntegerField(source="failed_count")
    withheld = serializers.IntegerField(
        source="withheld_count", help_text="Cases kept from an outside model for unconfirmed patient identifiers."
    )
    obstacle = serializers.CharField(
        source="blocking_reason", help_text="Why waiting cases are not being scored, if so."
    )
    paused = serializers.BooleanField(source="run.paused", help_text="The balance is exhausted. `resume/` continues.")
    outputs = serializers.SerializerMethodField(help_text="What the model can and cannot give, once it has a result.")

    def get_outputs(self, run_progress: progress.RunProgress) -> dict[str, str]:
        return outputs.describe_run_outputs(run_progress.run)


class EstimateSerializer(serializers.Serializer):
    cases = serializers.IntegerField(source="case_count")
    context_scores = serializers.BooleanField(source="settings.requests_context_scores")
    requests = serializers.IntegerField(source="usage.requests", help_text="If every case reaches its cap of masks.")
    context_score_requests = serializers.IntegerField(source="usage.context_score_requests")
    min_context_score_requests = serializers.IntegerField(
        source="usage.min_context_score_requests", help_text="If every case stops after its first round of masks."
    )
    input_tokens = serializers.IntegerField(source="usage.input_tokens", help_text="At four characters a token.")
    min_output_tokens = serializers.IntegerField(source="usage.min_output_tokens")
    max_output_tokens = serializers.IntegerField(source="usage.max_output_tokens")


class StartSerializer(serializers.Serializer):
    limit = serializers.IntegerField(
        min_value=1, max_value=10**9, required=False, help_text="Maximum cases to enqueue."
    )
    attach = serializers.BooleanField(
        required=False, help_text="Also enqueue each new consensus. Default: true unless `limit` is given."
    )


class NewRunSerializer(StartSerializer):
    model = serializers.CharField(help_text="A Hugging Face id, or the endpoint's name for the model.")
    endpoint = serializers.CharField(default="", allow_blank=True, help_text="Empty: the site's own workers.")
    may_leave = serializers.BooleanField(
        source="allow_external",
        default=False,
        help_text="Agree to send cases and their figures to an outside service.",
    )
    design = serializers.ChoiceField(["balanced", "random"], source="settings.design", default=DEFAULT_SETTINGS.design)
    masks = serializers.IntegerField(
        source="settings.masks", required=False, help_text="A fixed budget; with `target_error`, the cap."
    )
    target_error = serializers.FloatField(
        source="settings.target_error", required=False, help_text=f"Default: {DEFAULT_TARGET_ERROR}, without `masks`."
    )
    dtype = serializers.ChoiceField(DTYPES, source="settings.dtype", required=False)
    seed = serializers.IntegerField(source="settings.seed", default=DEFAULT_SETTINGS.seed)
    self_reports = serializers.IntegerField(source="settings.self_reports", default=DEFAULT_SETTINGS.self_reports)
    max_new_tokens = serializers.IntegerField(source="settings.max_new_tokens", default=DEFAULT_SETTINGS.max_new_tokens)
    reasoning = serializers.BooleanField(source="settings.reasoning", default=DEFAULT_SETTINGS.reasoning)
    thinking = serializers.BooleanField(source="settings.thinking", required=False, help_text="Default: `reasoning`.")
    max_thinking_tokens = serializers.IntegerField(
        source="settings.max_thinking_tokens", default=DEFAULT_SETTINGS.max_thinking_tokens
    )
    repeats = serializers.IntegerField(source="settings.repeats", default=DEFAULT_SETTINGS.repeats)
    context_scores = serializers.BooleanField(
        source="settings.context_scores", required=False, help_text="Default: true, except on an outside service."
    )
    dry_run = serializers.BooleanField(default=False, help_text="Return an estimate, and send and store nothing.")

    def validate(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not fields["endpoint"] and not re.fullmatch(HUB_ID_PATTERN, fields["model"]):
            raise InvalidInputError("model: A Hugging Face id looks like owner/name.")
        return fields | {"settings": replace(DEFAULT_SETTINGS, **fields["settings"])}


def _start_model_run_from_api(run: ModelRun, limit: int | None = None, attach: bool | None = None) -> None:
    scheduling.start_model_run(run, limit=limit, attach=limit is None if attach is None else attach)


class RunViewSet(ApiViewSet):
    serializer_class = RunSerializer

    def get_queryset(self) -> QuerySet[ModelRun]:
        return self.study.model_runs.all()

    def build_progress_response(self, run: ModelRun, status: int = 200) -> Response:
        return self.build_response(progress.list_run_progress(self.study, pk=run.pk)[0], status)

    @extend_schema(summary="List model runs")
    def list(self, request: Request, study: str) -> Response:
        page = self.paginate_queryset(self.filter_queryset(self.get_queryset()))
        runs = progress.list_run_progress(self.study, pk__in=[run.pk for run in page])
        return self.get_paginated_response(RunSerializer(runs, many=True).data)

    @extend_schema(
        summary="Attach a model and queue the cases",
        request=NewRunSerializer,
        responses={200: EstimateSerializer, 201: RunSerializer},
    )
    def create(self, request: Request, study: str) -> Response:
        """Create a run, or resume the existing run that has the same model and settings."""
        fields = validate_api_input(NewRunSerializer, request.data)
        limit, attach = fields.pop("limit", None), fields.pop("attach", None)
        if fields.pop("dry_run"):
            del fields["allow_external"]
            estimate = estimates.estimate_model_run(find_or_build_model_run(study=self.study, **fields), limit=limit)
            return Response(EstimateSerializer(estimate).data)
        try:
            run = get_or_create_model_run(study=self.study, **fields)
        except ExternalEndpointError as error:
            raise InvalidInputError(f"{error} To agree, set may_leave.") from None
        _start_model_run_from_api(run, limit, attach)
        return self.build_progress_response(run, 201)

    @extend_schema(summary="Get a run and its progress")
    def retrieve(self, request: Request, **_: Any) -> Response:
        return self.build_progress_response(self.get_object())

    @extend_schema(summary="Queue the cases that have no result", request=StartSerializer)
    @action(detail=True, methods=["post"])
    def start(self, request: Request, **_: Any) -> Response:
        _start_model_run_from_api(run := self.get_object(), **validate_api_input(StartSerializer, request.data))
        return self.build_progress_response(run)

    @extend_schema(summary="Cancel a run; its finished results stay", request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, **_: Any) -> Response:
        scheduling.cancel_model_run(run := self.get_object())
        return self.build_progress_response(run)

    @extend_schema(summary="Resume a paused or blocked run, without queueing more cases", request=None)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, **_: Any) -> Response:
        scheduling.reset_run_backoff(run := self.get_object())
        return self.build_progress_response(run)

    @extend_schema(summary="Retry the failed cases", request=None)
    @action(detail=True, methods=["post"])
    def retry(self, request: Request, **_: Any) -> Response:
        scheduling.retry_failed_cases(run := self.get_object())
        return self.build_progress_response(run)


def _build_per_sentence_api_field(field_class: type[serializers.Field], *args: Any) -> serializers.ListField:
    return serializers.ListField(child=field_class(*args, allow_null=True), help_text="Empty, or one per sentence.")


class RepeatSerializer(serializers.Serializer):
    repeat = serializers.IntegerField()
    status = serializers.CharField()
    answer = serializers.CharField()
    reply = serializers.CharField()


class ResultSerializer(cases.CaseIdentitySerializer):
    question = serializers.CharField()
    status = serializers.ChoiceField(ModelResult.Status.values)
    answer = serializers.CharField(help_text="Empty unless `status` is `ok`.")
    reply = serializers.CharField(help_text="The model's raw text.")
    repeats = RepeatSerializer(many=True, help_text="Repeated replies, whose majority is `answer`.")
    context_scores = _build_per_sentence_api_field(serializers.FloatField)
    context_score_se = _build_per_sentence_api_field(serializers.FloatField)
    self_reports = _build_per_sentence_api_field(serializers.ChoiceField, LABELS)
    perplexities = _build_per_sentence_api_field(serializers.FloatField)
    r_squared = serializers.FloatField(allow_null=True)
    figures_omitted = serializers.BooleanField(
        help_text="The case has a figure that the model is not known to have seen."
    )
    all_noise = serializers.BooleanField(
        source="is_all_noise", allow_null=True, help_text="Whether every context score's 95% interval contains zero."
    )
    no_scores = serializers.CharField(source="details.no_scores", default="", help_text="Why it has no context scores.")
    no_self_reports = serializers.CharField(source="details.no_self_reports", default="", help_text="Why they failed.")
    error = serializers.CharField()


class ResultFilters(cases.CaseIdentityFilters):
    status = serializers.ChoiceField(ModelResult.Status.values)


@extend_schema_view(list=extend_schema(summary="List a run's results"))
class ResultViewSet(mixins.ListModelMixin, ApiViewSet):
    serializer_class = ResultSerializer
    filter_class = ResultFilters

    def get_queryset(self) -> QuerySet[ModelResult]:
        run = get_object_or_404(self.study.model_runs, pk=self.kwargs["run"])
        return cases.annotate_case_name_and_variant(cases.filter_by_reportable_case(run.results.select_related("case")))
