from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, parsers, serializers
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.database import build_id_list_sql
from annotation.models import Case
from annotation.parsers import case_figures
from annotation.parsers.images import MAX_IMAGE_BYTES
from annotation.services.imports.direct_uploads import FIGURES_KIND
from annotation.services.moderation import figure_editing, missing_figures
from pertinent.api.direct_uploads import run_upload_and_respond
from pertinent.api.parsers import DepthLimitedJsonParser, validate_api_input
from pertinent.api.viewsets import ApiViewSet


class FigureSerializer(serializers.Serializer):
    number = serializers.IntegerField(read_only=True, help_text="As in “Figure 2”. It stays when the figure moves.")
    position = serializers.IntegerField(min_value=1, required=False, help_text="Among the case's `sentences`, from 1.")
    caption = serializers.CharField(required=False, allow_blank=True, max_length=case_figures.MAX_CAPTION_LENGTH)
    sha256 = serializers.CharField(read_only=True)
    width = serializers.IntegerField(read_only=True)
    height = serializers.IntegerField(read_only=True)


class NewFigureSerializer(FigureSerializer):
    file = serializers.FileField(help_text="PNG, JPEG, WebP or TIFF.")


class FigureViewSet(ApiViewSet):
    parser_classes = [DepthLimitedJsonParser, parsers.MultiPartParser]
    serializer_class = FigureSerializer
    lookup_url_kwarg = "number"
    expensive_actions = ["create"]

    def get_case(self) -> Case:
        case = get_object_or_404(self.study.cases, pk=self.kwargs["case"])
        if "number" in self.kwargs and all(figure["number"] != self.kwargs["number"] for figure in case.figures):
            raise NotFound("The case has no such figure.")
        return case

    @extend_schema(
        summary="Attach a figure",
        request={"multipart/form-data": NewFigureSerializer},
        responses={201: FigureSerializer},
    )
    def create(self, request: Request, **_: object) -> Response:
        """By default, it follows the sentence that first cites it. Figures are fixed once a physician has answered."""
        case, fields = self.get_case(), validate_api_input(NewFigureSerializer, request.data)
        file = fields.pop("file")
        image = figure_editing.encode_figure_file(file.name, file.read(MAX_IMAGE_BYTES + 1))
        return self.build_response(figure_editing.attach_figure(case=case, image=image, **fields), 201)

    @extend_schema(summary="Caption or move a figure", request={"application/json": FigureSerializer})
    def partial_update(self, request: Request, number: int, **_: object) -> Response:
        case, fields = self.get_case(), validate_api_input(FigureSerializer, request.data)
        return self.build_response(figure_editing.update_figure(case=case, number=number, **fields))

    @extend_schema(summary="Remove a figure")
    def destroy(self, request: Request, number: int, **_: object) -> Response:
        figure_editing.remove_figure(case=self.get_case(), number=number)
        return Response(status=204)


class CaseLackingFigureSerializer(serializers.ModelSerializer):
    case_id = serializers.CharField(source="external_id")
    citation = serializers.SerializerMethodField(help_text="The first text that cites a figure, if any.")
    file_names = serializers.SerializerMethodField(help_text="The files that the case file named and did not supply.")

    class Meta:
        model = Case
        fields = ["id", "case_id", "variant", "citation", "file_names"]

    def get_citation(self, case: Case) -> str:
        return case_figures.find_citing_text(case)

    def get_file_names(self, case: Case) -> list[str]:
        return list(case_figures.list_missing_figure_names(case).values())


class FigureZipSerializer(serializers.Serializer):
    file = serializers.FileField(help_text="A zip of images, named as in the case file, or `ID.png` or `ID_2.png`.")


class CompletionSerializer(serializers.Serializer):
    cases = serializers.IntegerField()
    figures = serializers.IntegerField()
    remaining = serializers.IntegerField(help_text="Cases that still lack a figure.")
    unused_files = serializers.ListField(child=serializers.CharField())
    problems = serializers.ListField(child=serializers.CharField())


class CaseSelectionSerializer(serializers.Serializer):
    cases = serializers.ListField(child=serializers.IntegerField(), min_length=1, help_text="Each case's `id`.")


@extend_schema_view(list=extend_schema(summary="List the cases that lack a figure"))
class MissingFigureViewSet(mixins.ListModelMixin, ApiViewSet):
    serializer_class = CaseLackingFigureSerializer
    expensive_actions = ["attach", "retire"]

    def get_queryset(self) -> QuerySet[Case]:
        return self.study.cases.filter(pk__in=build_id_list_sql(missing_figures.find_cases_lacking_figures(self.study)))

    @extend_schema(summary="Attach figures in bulk", request=FigureZipSerializer, responses=CompletionSerializer)
    @action(detail=False, methods=["post"], parser_classes=[parsers.MultiPartParser])
    def attach(self, request: Request, study: str) -> Response:
        file = validate_api_input(FigureZipSerializer, request.data)["file"]
        return run_upload_and_respond(request, self.study, FIGURES_KIND, file)

    @extend_schema(summary="Retire cases that lack a figure", request=CaseSelectionSerializer, responses={204: None})
    @action(detail=False, methods=["post"])
    def retire(self, request: Request, study: str) -> Response:
        case_ids = validate_api_input(CaseSelectionSerializer, request.data)["cases"]
        missing_figures.retire_cases_lacking_figures(study=self.study, case_ids=case_ids)
        return Response(status=204)

    @extend_schema(summary="Mark cases as needing no figure", request=CaseSelectionSerializer, responses={204: None})
    @action(detail=False, methods=["post"])
    def dismiss(self, request: Request, study: str) -> Response:
        case_ids = validate_api_input(CaseSelectionSerializer, request.data)["cases"]
        missing_figures.dismiss_cases_lacking_figures(study=self.study, case_ids=case_ids)
        return Response(status=204)
