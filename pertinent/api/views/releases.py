from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.debug import sensitive_variables
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.domain.release_schema import FORMATS
from annotation.models import Role
from annotation.services.studies import sources
from evaluation import models
from evaluation.datasets.licences import LICENCES
from evaluation.services.releases import downloads, lifecycle, publications
from pertinent.api.parsers import validate_api_input
from pertinent.api.viewsets import ApiViewSet


def _build_names_serializer_field() -> serializers.ListField:
    name = serializers.CharField(allow_blank=True)
    return serializers.ListField(child=name, required=False, allow_null=True, help_text="Names. Null: all.")


class NewReleaseSerializer(serializers.Serializer):
    name = serializers.CharField(required=False, help_text="Default: v1, v2 and so on.")
    for_publishing = serializers.BooleanField(
        default=True, help_text="False keeps all text, keys and cohort names, for the study's team."
    )
    format = serializers.ChoiceField(FORMATS, default="parquet")
    cohorts, sources, model_runs = (
        _build_names_serializer_field(),
        _build_names_serializer_field(),
        _build_names_serializer_field(),
    )
    licence = serializers.ChoiceField(
        list(LICENCES), required=False, allow_blank=True, help_text="Of the labels. Default: that of the last release."
    )
    with_report = serializers.BooleanField(required=False, help_text="Default: true for the whole of a small study.")
    with_free_text = serializers.BooleanField(
        default=False, help_text="Publish readers' free text. Admins only; a relevance study must be closed."
    )


class ReleaseSerializer(NewReleaseSerializer):
    id = serializers.IntegerField()
    state = serializers.ChoiceField(models.Release.State.values)
    error = serializers.CharField()
    created_at = serializers.DateTimeField()
    rows = serializers.DictField(child=serializers.IntegerField(), help_text="Row counts, keyed by table.")
    withheld = serializers.IntegerField(
        source="withheld_count", help_text="Cases and variants left out for unconfirmed patient identifiers."
    )
    unscreened_images = serializers.IntegerField(
        source="image_count", help_text="Images that publishing sends. They are not screened for patient identifiers."
    )
    size = serializers.IntegerField(help_text="In bytes.")
    checksums = serializers.DictField(child=serializers.CharField(), help_text="Each file's SHA-256.")


@extend_schema_view(list=extend_schema(summary="List releases"), retrieve=extend_schema(summary="Get a release"))
class ReleaseViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ApiViewSet):
    serializer_class = ReleaseSerializer
    expensive_actions = ["create", "download"]

    def get_allowed_roles(self, method: str) -> Any:
        return self.read_roles if self.action == "create" else super().get_allowed_roles(method)

    def get_queryset(self) -> QuerySet[models.Release]:
        return self.study.releases.all()

    @extend_schema(summary="Create a release", request=NewReleaseSerializer, responses={201: ReleaseSerializer})
    def create(self, request: Request, study: str) -> Response:
        """Researchers can also create one. A worker builds it: poll until `state` is no longer `building`."""
        options = validate_api_input(NewReleaseSerializer, request.data)
        if options["with_free_text"] and self.role != Role.ADMIN:
            raise PermissionDenied("Only an admin may set `with_free_text`.")
        return self.build_response(lifecycle.create_release(study=self.study, **options), 201)

    @extend_schema(summary="Delete a release that has not been published")
    def destroy(self, request: Request, **_: Any) -> Response:
        lifecycle.delete_release(release=self.get_object())
        return Response(status=204)

    @extend_schema(summary="Download a release as a zip", responses={(200, "application/zip"): OpenApiTypes.BINARY})
    @action(detail=True)
    def download(self, request: Request, **_: Any) -> StreamingHttpResponse:
        return downloads.build_release_zip_response(self.get_object())


class TermsSerializer(serializers.Serializer):
    name = serializers.CharField(allow_blank=True, help_text="The cases' `source`.")
    licence = serializers.CharField(max_length=200, allow_blank=True, default="")
    credit = serializers.CharField(max_length=1000, allow_blank=True, default="")
    may_be_republished = serializers.BooleanField(default=False)


class SourceSerializer(TermsSerializer):
    not_for_redistribution = serializers.BooleanField()


@extend_schema_view(list=extend_schema(summary="List the sources that have terms; no other may be republished"))
class SourceViewSet(mixins.ListModelMixin, ApiViewSet):
    serializer_class = SourceSerializer

    def get_queryset(self) -> Any:
        return self.study.sources.all()

    @extend_schema(summary="Set a source's terms", request=TermsSerializer, responses={200: SourceSerializer})
    def create(self, request: Request, study: str) -> Response:
        terms = validate_api_input(TermsSerializer, request.data)
        name = terms.pop("name")
        sources.set_source_licence_terms(study=self.study, names=[name], **terms)
        return self.build_response(self.study.sources.get(name=name))


class PublicationSerializer(serializers.ModelSerializer):
    state = serializers.CharField(help_text="`sending`, `published` or `failed`.")

    class Meta:
        model = models.Publication
        fields = ["id", "repository", "public", "state", "error", "commit", "url", "created_at"]


class NewPublicationSerializer(serializers.Serializer):
    repository = serializers.CharField(help_text="OWNER/NAME. It is created if it does not exist.")
    public = serializers.BooleanField(default=False)
    token = serializers.CharField(
        default="", allow_blank=True, help_text="A Hub token. It is used once and not stored."
    )
    use_server_login = serializers.BooleanField(default=False, help_text="Use the server's Hub login. Operators only.")
    overwrite = serializers.BooleanField(default=False, help_text="Replace files that others wrote or edited.")


@extend_schema_view(
    list=extend_schema(summary="List a release's publication attempts"),
    retrieve=extend_schema(summary="Get a publication attempt"),
)
class PublicationViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ApiViewSet):
    serializer_class = PublicationSerializer
    expensive_actions = ["create"]

    def get_release(self) -> models.Release:
        return get_object_or_404(self.study.releases, pk=self.kwargs["release"])

    def get_queryset(self) -> QuerySet[models.Publication]:
        return publications.expire_and_list_hub_uploads(self.get_release())

    @extend_schema(
        summary="Publish a release to the Hugging Face Hub",
        request=NewPublicationSerializer,
        responses={202: PublicationSerializer},
    )
    @sensitive_variables()
    def create(self, request: Request, **_: Any) -> Response:
        """Start a background upload, and poll `state` for its result. To retry a failure, repeat the request."""
        release = self.get_release()
        options = validate_api_input(NewPublicationSerializer, request.data)
        return self.build_response(publications.start_hub_upload(release=release, user=request.user, **options), 202)
