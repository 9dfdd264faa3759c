from typing import Any

from django.db import transaction
from django.db.models import OuterRef, QuerySet, Subquery, Value
from django.db.models.functions import Coalesce
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.domain import protocols
from annotation.models import Role, Study
from annotation.services.monitoring.study_progress import compute_study_progress
from annotation.services.studies import lifecycle
from evaluation.services.removal.study_deletion import delete_draft_study
from pertinent.api.parsers import FilterSerializer, validate_api_input
from pertinent.api.viewsets import ApiViewSet


class StudyInBriefSerializer(serializers.ModelSerializer):
    role = serializers.ChoiceField(Role.values, help_text="The caller's role.")

    class Meta:
        model = Study
        fields = ["slug", "title", "protocol", "status", "role"]


class StudyQuestionSerializer(serializers.Serializer):
    name = serializers.CharField()
    text = serializers.CharField()


class StudySettingsSerializer(serializers.ModelSerializer):
    questions = StudyQuestionSerializer(many=True)

    class Meta:
        model = Study
        fields = ["slug", "protocol", "status", "paused_by_budget", *lifecycle.SETTING_FIELDS, "created_at"]
        read_only_fields = ["slug", "protocol", "paused_by_budget"]


class NewStudySerializer(serializers.Serializer):
    slug = serializers.SlugField(max_length=64, help_text="The study's name in URLs, such as `pilot-1`.")
    title = serializers.CharField(required=False)
    protocol = serializers.ChoiceField(protocols.PROTOCOLS, default=protocols.RELEVANCE)
    status = serializers.ChoiceField(Study.Status.values, default="draft", help_text="`draft` or `open`.")
    read_target = serializers.IntegerField(source="reads", default=3)
    min_reads = serializers.IntegerField(required=False, help_text="Counted reads that make a consensus.")
    attempt_cap = serializers.IntegerField(source="attempts", required=False)
    stopping = serializers.ChoiceField(Study.Stopping.values, default="early", help_text="When a case is set aside.")
    rule = serializers.ChoiceField(Study.Rule.values, default="majority")
    table_units = serializers.ChoiceField(Study.TableUnits.values, default="table", help_text="What gets one label.")
    instructions = serializers.CharField(required=False, help_text="Markdown.")
    guide = serializers.CharField(required=False, help_text="Markdown.")


class ProgressSerializer(serializers.Serializer):
    cases = serializers.IntegerField(source="case_count", help_text="Cases offered to readers in the first round.")
    done = serializers.IntegerField(
        source="completed_case_count", help_text="Of those, the cases that have all their reads."
    )
    consensus = serializers.IntegerField(source="consensus_count", help_text="Cases that have a consensus.")
    places_left = serializers.IntegerField(source="open_slot_count", help_text="Counted reads that are still needed.")
    hours = serializers.FloatField(help_text="Physicians' active time.")
    readers = serializers.IntegerField(source="reader_count")


class StudyFilters(FilterSerializer):
    status = serializers.ChoiceField(Study.Status.values)


@extend_schema_view(list=extend_schema(summary="List your studies", responses=StudyInBriefSerializer(many=True)))
class StudyViewSet(mixins.ListModelMixin, ApiViewSet):
    lookup_url_kwarg, lookup_value_converter = "study", "slug"
    filter_class = StudyFilters
    expensive_actions = ["create"]

    def shows_derived_state(self) -> bool:
        return self.action != "retrieve"

    def get_serializer_class(self) -> Any:
        return StudyInBriefSerializer if self.action == "list" else StudySettingsSerializer

    def get_queryset(self) -> QuerySet[Study]:
        memberships = self.request.user.memberships.filter(active=True)
        studies = (
            Study.objects.all() if self.request.user.is_operator else Study.objects.filter(memberships__in=memberships)
        )
        if self.request.user.is_operator:
            # Matches `get_effective_role`: only a physician membership overrides the operator's admin role.
            memberships = memberships.filter(role=Role.PHYSICIAN)
        role = Subquery(memberships.filter(study=OuterRef("pk")).values("role"))
        return studies.annotate(role=Coalesce(role, Value(Role.ADMIN.value)))

    @extend_schema(summary="Create a study", request=NewStudySerializer, responses={201: StudySettingsSerializer})
    def create(self, request: Request) -> Response:
        """Create a study with the caller as its admin. The caller must be an operator or an admin of another study."""
        if not lifecycle.can_create_studies(request.user):
            raise PermissionDenied("Only the operator and admins create studies.")
        study = lifecycle.create_study(admin=request.user, **validate_api_input(NewStudySerializer, request.data))
        return self.build_response(study, 201)

    @extend_schema(summary="Get a study's settings")
    def retrieve(self, request: Request, study: str) -> Response:
        return self.build_response(self.study)

    @extend_schema(summary="Change settings, or open, pause or close a study")
    @transaction.atomic
    def partial_update(self, request: Request, study: str) -> Response:
        fields = validate_api_input(StudySettingsSerializer, request.data, partial=True)
        status = fields.pop("status", None)
        lifecycle.update_study(study=self.study, **fields)
        return self.build_response(lifecycle.set_study_status(study=self.study, status=status or self.study.status))

    @extend_schema(summary="Delete a draft study")
    def destroy(self, request: Request, study: str) -> Response:
        delete_draft_study(study=self.study)
        return Response(status=204)

    @extend_schema(summary="Get a study's reading progress", responses=ProgressSerializer)
    @action(detail=True)
    def progress(self, request: Request, study: str) -> Response:
        return Response(ProgressSerializer(compute_study_progress(self.study)).data)
