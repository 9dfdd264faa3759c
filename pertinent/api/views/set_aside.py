from django.db.models import F, QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.models import Offer, Role
from annotation.services.moderation import reopening, review_queue
from pertinent.api.parsers import validate_api_input
from pertinent.api.views import cases
from pertinent.api.viewsets import ApiViewSet


class SetAsideCaseSerializer(cases.CaseIdentitySerializer):
    source = serializers.CharField(source="case_source")
    cohort = serializers.CharField(source="cohort_name", allow_null=True, help_text="Null for the shared offer.")
    target = serializers.IntegerField()
    counted = serializers.IntegerField()
    attempts = serializers.IntegerField()
    attempt_cap = serializers.IntegerField()
    stop_probability = serializers.FloatField(
        allow_null=True,
        help_text="The estimated probability that the remaining attempts would have been enough: 0 if they were too "
        "few, and null if none remained.",
    )


class SetAsideFilters(cases.CaseIdentityFilters):
    source = serializers.CharField(source="case__source", allow_blank=True)


class ReopeningSerializer(serializers.Serializer):
    cases = serializers.ListField(
        source="case_ids", child=serializers.IntegerField(), required=False, help_text="Their `id`s. By default, all."
    )
    source = serializers.CharField(required=False, allow_blank=True, help_text="Only the cases of this source.")
    attempts = serializers.IntegerField(
        min_value=1, max_value=reopening.MAX_EXTRA_ATTEMPTS, default=reopening.DEFAULT_EXTRA_ATTEMPTS
    )


class ReopenedSerializer(serializers.Serializer):
    reopened = serializers.IntegerField(help_text="The number of cases.")


@extend_schema_view(list=extend_schema(summary="List the set-aside cases in the queue"))
class SetAsideViewSet(mixins.ListModelMixin, ApiViewSet):
    serializer_class = SetAsideCaseSerializer
    filter_class = SetAsideFilters
    read_roles = [Role.ADMIN]
    expensive_actions = ["reopen"]

    def get_queryset(self) -> QuerySet[Offer]:
        queued_offers = cases.annotate_case_name_and_variant(review_queue.filter_queued_set_aside_offers(self.study))
        return queued_offers.annotate(case_source=F("case__source"), cohort_name=F("cohort__name"))

    @extend_schema(summary="Reopen set-aside cases", request=ReopeningSerializer, responses=ReopenedSerializer)
    @action(detail=False, methods=["post"])
    def reopen(self, request: Request, study: str) -> Response:
        options = validate_api_input(ReopeningSerializer, request.data)
        return Response({"reopened": reopening.reopen_set_aside_cases(study=self.study, **options)})
