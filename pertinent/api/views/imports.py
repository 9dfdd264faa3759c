from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import parsers, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.models import Case
from annotation.parsers.mapping_arguments import MAPPING_ARGUMENT_NAMES, parse_mapping_arguments
from annotation.services.imports.cohort_roles import IMPORTED_COHORT_ROLES
from pertinent.api.direct_uploads import run_upload_and_respond
from pertinent.api.errors import ProblemSerializer
from pertinent.api.parsers import validate_api_input
from pertinent.api.viewsets import ApiViewSet


@extend_schema_serializer(component_name="Outcome")
class ImportResultSerializer(serializers.Serializer):
    import_id = serializers.IntegerField(allow_null=True, help_text="Null if nothing was added.")
    added = serializers.IntegerField()
    unchanged = serializers.IntegerField(help_text="Already in the study, with the same content.")
    counts = serializers.DictField(
        child=serializers.IntegerField(), help_text="Other counts, such as `variants waiting for review`."
    )
    problems = ProblemSerializer(many=True, help_text="The rows that were skipped.")
    warnings = serializers.ListField(child=serializers.CharField())
    dry_run = serializers.BooleanField()


class ImportOptionsSerializer(serializers.Serializer):
    dry_run = serializers.BooleanField(default=False, help_text="Validate without writing.")
    skip_invalid = serializers.BooleanField(
        default=False, help_text="Import the valid rows even if others are invalid."
    )


class CaseImportOptionsSerializer(ImportOptionsSerializer):
    answer_base = serializers.ChoiceField([0, 1], required=False, help_text="The first option's number.")
    purpose = serializers.ChoiceField(Case.Purpose.values, required=False)


class AnyFileSerializer(ImportOptionsSerializer):
    file = serializers.FileField(help_text="CSV, TSV, xlsx, JSON, JSON Lines or Parquet.")
    map = serializers.ListField(child=serializers.CharField(), required=False, help_text="Each `FIELD=COLUMN`.")
    set = serializers.ListField(child=serializers.CharField(), required=False, help_text="Each `FIELD=VALUE`.")
    recode = serializers.ListField(child=serializers.CharField(), required=False, help_text="Each `FIELD:FROM=TO`.")
    encoding = serializers.CharField(required=False, help_text="The encoding of a text file that is not UTF-8.")


class CaseFileSerializer(AnyFileSerializer, CaseImportOptionsSerializer):
    file = serializers.FileField(help_text="As for the other imports, or a zip of that file and its figures.")


class ReadFileSerializer(AnyFileSerializer):
    cohort = serializers.CharField(required=False, help_text="The cohort of the file's readers.")
    cohort_role = serializers.ChoiceField(
        IMPORTED_COHORT_ROLES, required=False, help_text="Whether a new cohort votes. Required if another one does."
    )
    allow_unlabelled = serializers.BooleanField(default=False, help_text="Accept a file in which no read has labels.")


class ImportViewSet(ApiViewSet):
    parser_classes = [parsers.MultiPartParser]
    serializer_class = ImportResultSerializer
    expensive_actions = ["cases", "reads", "model_results", "tags"]

    def shows_derived_state(self) -> bool:
        return False

    def import_file(self, kind: str, serializer_class: type[AnyFileSerializer]) -> Response:
        options = validate_api_input(serializer_class, self.request.data)
        file, arguments = options.pop("file"), {name: options.pop(name, None) for name in MAPPING_ARGUMENT_NAMES}
        options |= parse_mapping_arguments(arguments)
        return run_upload_and_respond(self.request, self.study, kind, file, **options)

    @extend_schema(summary="Import cases from a file", request=CaseFileSerializer)
    @action(detail=False, methods=["post"])
    def cases(self, request: Request, study: str) -> Response:
        return self.import_file("cases", CaseFileSerializer)

    @extend_schema(summary="Import reads that were collected elsewhere", request=ReadFileSerializer)
    @action(detail=False, methods=["post"])
    def reads(self, request: Request, study: str) -> Response:
        return self.import_file("reads", ReadFileSerializer)

    @extend_schema(summary="Import models' answers or sentence scores", request=AnyFileSerializer)
    @action(detail=False, methods=["post"], url_path="model-results")
    def model_results(self, request: Request, study: str) -> Response:
        return self.import_file("results", AnyFileSerializer)

    @extend_schema(summary="Import tags", request=AnyFileSerializer)
    @action(detail=False, methods=["post"])
    def tags(self, request: Request, study: str) -> Response:
        return self.import_file("tags", AnyFileSerializer)
