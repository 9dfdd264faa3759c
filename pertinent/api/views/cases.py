import json
from typing import Any

from django.core.files.base import ContentFile
from django.db.models import Exists, F, OuterRef, QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from annotation import models
from annotation.domain.units import KINDS
from annotation.services.moderation.case_editing import set_case_specialty
from pertinent.api.direct_uploads import run_upload_and_respond
from pertinent.api.parsers import FilterSerializer, validate_api_input
from pertinent.api.views.figures import FigureSerializer
from pertinent.api.views.imports import CaseImportOptionsSerializer, ImportResultSerializer
from pertinent.api.viewsets import ApiViewSet


class OptionSerializer(serializers.Serializer):
    letter = serializers.CharField()
    text = serializers.CharField()


class CaseSerializer(serializers.ModelSerializer):
    case_id = serializers.CharField(
        source="external_id", help_text="The ID in import files. A case and its variants share it."
    )
    sentences = serializers.ListField(child=serializers.CharField())
    kinds = serializers.SerializerMethodField(help_text=f"Of each of `sentences`: {', '.join(KINDS)}.")
    figures = FigureSerializer(many=True)
    table_headers = serializers.DictField(child=serializers.CharField(), help_text="Of each table row, by position.")
    options = OptionSerializer(many=True)

    class Meta:
        model = models.Case
        fields = [
            *("id", "case_id", "variant", "source", "text", "sentences", "question", "options", "answer"),
            *("reference", "turns", "reply", "category", "model_written", "purpose", "review", "retired"),
            *("kinds", "figures", "table_headers", "specialty"),
        ]

    def get_kinds(self, case: models.Case) -> list[str]:
        return [unit.kind for unit in case.units]


class CaseIdentitySerializer(serializers.Serializer):
    case = serializers.IntegerField(source="case_id", help_text="The case's `id`.")
    case_id = serializers.CharField(source="case_name")
    variant = serializers.CharField(source="case_variant", help_text="Empty for an original.")


def annotate_case_name_and_variant(queryset: QuerySet[Any]) -> QuerySet[Any]:
    return queryset.annotate(case_name=F("case__external_id"), case_variant=F("case__variant"))


def filter_by_reportable_case(queryset: QuerySet[Any]) -> QuerySet[Any]:
    return queryset.filter(Exists(models.Case.objects.in_results().filter(pk=OuterRef("case_id"))))


class CaseIdentityFilters(FilterSerializer):
    case_id = serializers.CharField(source="case__external_id")
    variant = serializers.CharField(
        source="case__variant", allow_blank=True, help_text="An empty value selects originals."
    )


class NewCasesSerializer(CaseImportOptionsSerializer):
    cases = serializers.ListField(
        child=serializers.DictField(),
        min_length=1,
        help_text="Each has the fields of a file's row: `id`, `text`, `question`, `options`, `answer`…",
    )


class CaseChangesSerializer(serializers.Serializer):
    specialty = serializers.CharField(allow_blank=True, help_text="Its specialists get it first, if it is in trouble.")


class CaseFilters(FilterSerializer):
    case_id = serializers.CharField(source="external_id")
    variant = serializers.CharField(allow_blank=True, help_text="An empty value selects originals.")
    source = serializers.CharField(allow_blank=True)
    purpose = serializers.ChoiceField(models.Case.Purpose.values)
    retired = serializers.BooleanField()


@extend_schema_view(list=extend_schema(summary="List cases"), retrieve=extend_schema(summary="Get a case"))
class CaseViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ApiViewSet):
    serializer_class = CaseSerializer
    filter_class = CaseFilters
    expensive_actions = ["create"]

    def get_queryset(self) -> QuerySet[models.Case]:
        return self.study.cases.defer("metadata", "derivation")

    @extend_schema(summary="Add cases", request=NewCasesSerializer, responses=ImportResultSerializer)
    def create(self, request: Request, study: str) -> Response:
        """Cases are validated like the rows of a file. Sending a case again adds nothing."""
        options = validate_api_input(NewCasesSerializer, request.data)
        file = ContentFile(json.dumps(options.pop("cases")).encode(), "cases.json")
        return run_upload_and_respond(request, self.study, "cases", file, **options)

    @extend_schema(summary="Change a case's specialty", request=CaseChangesSerializer)
    def partial_update(self, request: Request, study: str, pk: int) -> Response:
        case = self.get_object()
        set_case_specialty(case=case, **validate_api_input(CaseChangesSerializer, request.data))
        return self.build_response(case)
