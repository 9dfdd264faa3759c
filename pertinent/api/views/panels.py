from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.models import PanelLink, Reader, Role
from annotation.services.participants import panel_links, panel_signups
from annotation.views.shortcuts import MAX_SELECTED_COUNT
from pertinent.api.parsers import FilterSerializer, validate_api_input
from pertinent.api.viewsets import ApiViewSet


class PanelLinkSerializer(serializers.ModelSerializer):
    link = serializers.SerializerMethodField(help_text="Null once it is revoked.")
    state = serializers.SerializerMethodField(help_text="`open`, `full`, `expired` or `revoked`.")
    signups = serializers.SerializerMethodField(help_text="Those that count toward `max_signups`.")

    class Meta:
        model = PanelLink
        fields = ["link", "state", "signups", "max_signups", "expires_at", "completion_code"]
        extra_kwargs = {
            "expires_at": {"required": False, "help_text": "For a new link, in 14 days by default."},
            "completion_code": {"required": False, "help_text": "For a new link, random by default."},
        }

    def get_link(self, link: PanelLink) -> str | None:
        return panel_links.get_link_url(link)

    def get_state(self, link: PanelLink) -> str:
        return panel_links.get_link_state(link)

    def get_signups(self, link: PanelLink) -> int:
        return panel_links.count_signups(link)


class PanelLinkViewSet(ApiViewSet):
    serializer_class = PanelLinkSerializer
    read_roles = [Role.ADMIN]

    @extend_schema(summary="Get a cohort's panel link")
    def retrieve(self, request: Request, study: str, cohort: int) -> Response:
        return self.build_response(get_object_or_404(self.study.panel_links, cohort=cohort))

    @extend_schema(summary="Create or change a cohort's panel link", responses=PanelLinkSerializer)
    def save(self, request: Request, study: str, cohort: int) -> Response:
        """Set the limits and the code. The URL stays the same, unless the link was revoked."""
        row = get_object_or_404(self.study.cohorts, pk=cohort)
        fields = validate_api_input(PanelLinkSerializer, request.data)
        return self.build_response(panel_links.save_panel_link(cohort=row, **fields))

    @extend_schema(summary="Revoke a cohort's panel link")
    def destroy(self, request: Request, study: str, cohort: int) -> Response:
        panel_links.revoke_panel_link(cohort=get_object_or_404(self.study.cohorts, pk=cohort))
        return Response(status=204)


class SignupSerializer(serializers.ModelSerializer):
    reader = serializers.CharField(source="pseudonym")
    email = serializers.CharField(source="user.email", allow_null=True)
    cohort = serializers.CharField(source="cohort.name")

    class Meta:
        model = Reader
        fields = ["reader", "participant_id", "email", "cohort", "approval", "completed_at"]


class SignupFilters(FilterSerializer):
    cohort = serializers.CharField(source="cohort__name")
    approval = serializers.ChoiceField(Reader.Approval.values)


class SignupSelectionSerializer(serializers.Serializer):
    participant_ids = serializers.ListField(child=serializers.CharField(), min_length=1, max_length=MAX_SELECTED_COUNT)


class SignupDecisionSerializer(serializers.Serializer):
    changed = serializers.IntegerField(help_text="The number of sign-ups whose approval changed.")


_DECISION_SCHEMA: dict[str, Any] = {"request": SignupSelectionSerializer, "responses": SignupDecisionSerializer}


@extend_schema_view(list=extend_schema(summary="List sign-ups through panel links"))
class SignupViewSet(mixins.ListModelMixin, ApiViewSet):
    serializer_class = SignupSerializer
    filter_class = SignupFilters
    read_roles = [Role.ADMIN]

    def get_queryset(self) -> QuerySet[Reader]:
        return panel_signups.filter_signups(self.study).select_related("user", "cohort")

    def _apply_decision(self, decide: Callable[..., int]) -> Response:
        participant_ids = validate_api_input(SignupSelectionSerializer, self.request.data)["participant_ids"]
        reader_ids = {name.lower(): pk for name, pk in self.get_queryset().values_list("participant_id", "pk")}
        if unknown_ids := [name for name in participant_ids if name.lower() not in reader_ids]:
            raise InvalidInputError(f"No sign-up has the participant id {format_quoted(unknown_ids[0])}.")
        selected_ids = {reader_ids[name.lower()] for name in participant_ids}
        return Response({"changed": decide(study=self.study, reader_ids=selected_ids)})

    @extend_schema(summary="Approve pending or rejected sign-ups", **_DECISION_SCHEMA)
    @action(detail=False, methods=["post"])
    def approve(self, request: Request, study: str) -> Response:
        return self._apply_decision(panel_signups.approve_signups)

    @extend_schema(summary="Reject pending sign-ups", **_DECISION_SCHEMA)
    @action(detail=False, methods=["post"])
    def reject(self, request: Request, study: str) -> Response:
        return self._apply_decision(panel_signups.reject_signups)
