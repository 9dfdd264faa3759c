from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.database import build_id_list_sql
from annotation.domain.phi_detection import find_phi_in_case
from annotation.models import Case, Role
from annotation.services.studies.phi_confirmations import confirm_cases_free_of_phi, revoke_phi_confirmations
from annotation.services.studies.phi_screening import find_withheld_cases
from pertinent.api.parsers import FilterSerializer, validate_api_input
from pertinent.api.viewsets import ApiViewSet

_MAX_ID = 2**63 - 1


class IdentifierFindingSerializer(serializers.Serializer):
    kind = serializers.CharField()
    location = serializers.CharField(help_text="The part of the case, such as `id` or `text`.")
    excerpt = serializers.CharField()


class CaseDigestSerializer(serializers.Serializer):
    id = serializers.IntegerField(min_value=1, max_value=_MAX_ID, help_text="The case's `id`.")
    digest = serializers.CharField(help_text="The digest of the case's content. An edit changes it.")


class FlaggedCaseSerializer(CaseDigestSerializer):
    case_id = serializers.CharField()
    variant = serializers.CharField(help_text="Empty for an original.")
    confirmed = serializers.BooleanField()
    findings = IdentifierFindingSerializer(many=True)


class ConfirmationRequestSerializer(serializers.Serializer):
    cases = serializers.ListField(child=CaseDigestSerializer(), min_length=1)


class RevocationRequestSerializer(serializers.Serializer):
    ids = serializers.ListField(child=serializers.IntegerField(min_value=1, max_value=_MAX_ID), min_length=1)


class ChangedCountSerializer(serializers.Serializer):
    changed = serializers.IntegerField(help_text="The number of confirmations stored or deleted.")


class FlaggedCaseFilters(FilterSerializer):
    confirmed = serializers.BooleanField()


class FlaggedCaseViewSet(ApiViewSet):
    serializer_class = FlaggedCaseSerializer
    filter_class = FlaggedCaseFilters
    read_roles = [Role.ADMIN]

    def get_queryset(self) -> QuerySet[Case]:
        return self.study.cases.all()

    def apply_filters(self, queryset: Any, /, **lookups: Any) -> QuerySet[Case]:
        self.screening = find_withheld_cases(self.study, use_cache=True)
        ids_by_state = {True: self.screening.confirmed, False: self.screening.unconfirmed}
        ids = [pk for state, ids in ids_by_state.items() if lookups.get("confirmed", state) == state for pk in ids]
        return queryset.filter(pk__in=build_id_list_sql(ids))

    @extend_schema(summary="List the cases that seem to identify a patient")
    def list(self, request: Request, study: str) -> Response:
        """Releases for publishing and outside models leave out an unconfirmed case, with its variants."""
        page = self.paginate_queryset(self.filter_queryset(self.get_queryset()))
        digests = self.screening.unconfirmed | self.screening.confirmed
        rows = [
            {
                "id": case.pk,
                "digest": digests[case.pk],
                "case_id": case.external_id,
                "variant": case.variant,
                "confirmed": case.pk in self.screening.confirmed,
                "findings": find_phi_in_case(case),
            }
            for case in page
        ]
        return self.get_paginated_response(FlaggedCaseSerializer(rows, many=True).data)

    @extend_schema(
        summary="Confirm that cases may be shared",
        request=ConfirmationRequestSerializer,
        responses=ChangedCountSerializer,
    )
    @action(detail=False, methods=["post"])
    def confirm(self, request: Request, study: str) -> Response:
        """If a case has changed since its `digest` was listed, none is confirmed."""
        digests = {
            case["id"]: case["digest"]
            for case in validate_api_input(ConfirmationRequestSerializer, request.data)["cases"]
        }
        return Response({"changed": confirm_cases_free_of_phi(study=self.study, digests=digests)})

    @extend_schema(
        summary="Revoke confirmations", request=RevocationRequestSerializer, responses=ChangedCountSerializer
    )
    @action(detail=False, methods=["post"])
    def revoke(self, request: Request, study: str) -> Response:
        case_ids = validate_api_input(RevocationRequestSerializer, request.data)["ids"]
        return Response({"changed": revoke_phi_confirmations(study=self.study, case_ids=case_ids)})
