from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.models import Cohort, Invitation, Reader, Role
from annotation.services.participants import cohorts, invitation_tokens, invitations
from annotation.services.participants.address_lists import MAX_ADDRESS_COUNT
from annotation.services.participants.invitation_plans import InvitationOutcome
from annotation.services.participants.readers import set_reader_specialties
from pertinent.api.parsers import FilterSerializer, validate_api_input
from pertinent.api.viewsets import ApiViewSet


class CohortSerializer(serializers.ModelSerializer):
    class Meta:
        model = Cohort
        fields = ["id", *cohorts.COHORT_FIELDS]


@extend_schema_view(
    list=extend_schema(summary="List cohorts"),
    retrieve=extend_schema(summary="Get a cohort"),
    destroy=extend_schema(summary="Delete a cohort that has no readers"),
)
class CohortViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, ApiViewSet):
    serializer_class = CohortSerializer

    def get_queryset(self) -> QuerySet[Cohort]:
        return self.study.cohorts.all()

    @extend_schema(summary="Create a cohort")
    def create(self, request: Request, study: str) -> Response:
        return self.build_response(
            cohorts.save_cohort(study=self.study, **validate_api_input(CohortSerializer, request.data)), 201
        )

    @extend_schema(summary="Update a cohort")
    def partial_update(self, request: Request, study: str, pk: int) -> Response:
        cohort, fields = self.get_object(), validate_api_input(CohortSerializer, request.data, partial=True)
        self.wait_for_pending_changes()
        return self.build_response(cohorts.save_cohort(study=self.study, cohort=cohort, **fields))

    def perform_destroy(self, cohort: Cohort) -> None:
        cohorts.delete_cohort(study=self.study, cohort=cohort)


class ReaderSerializer(serializers.ModelSerializer):
    reader = serializers.CharField(source="pseudonym")
    email = serializers.CharField(source="user.email", allow_null=True)
    cohort = serializers.CharField(source="cohort.name")

    class Meta:
        model = Reader
        fields = [
            "reader",
            "email",
            "external_id",
            "cohort",
            "origin",
            "qualified",
            "suspended",
            "excluded",
            "specialty",
        ]


class ReaderChangesSerializer(serializers.Serializer):
    specialty = serializers.CharField(source="specialties", allow_blank=True, help_text="Separate several with commas.")


class CohortNameFilters(FilterSerializer):
    cohort = serializers.CharField(source="cohort__name")


@extend_schema_view(list=extend_schema(summary="List readers, with the identity of each pseudonym"))
class ReaderViewSet(mixins.ListModelMixin, ApiViewSet):
    serializer_class = ReaderSerializer
    filter_class = CohortNameFilters
    read_roles = [Role.ADMIN]
    lookup_field, lookup_value_converter = "pseudonym", "str"

    def get_queryset(self) -> QuerySet[Reader]:
        return self.study.readers.exclude(approval__in=Reader.UNAPPROVED).select_related("user", "cohort")

    @extend_schema(summary="Change a reader's specialties", request=ReaderChangesSerializer)
    def partial_update(self, request: Request, study: str, pseudonym: str) -> Response:
        reader = self.get_object()
        set_reader_specialties(reader=reader, **validate_api_input(ReaderChangesSerializer, request.data))
        return self.build_response(reader)


class InvitationSerializer(serializers.ModelSerializer):
    cohort = serializers.CharField(source="cohort.name", allow_null=True)
    link = serializers.SerializerMethodField(help_text="Null once it is used or has expired.")

    class Meta:
        model = Invitation
        fields = ["id", "email", "role", "cohort", "link", "expires_at", "accepted_at", "mail", "mail_error"]

    def get_link(self, invitation: Invitation) -> str | None:
        return invitation_tokens.get_invitation_link(invitation)


class NewInvitationsSerializer(serializers.Serializer):
    emails = serializers.ListField(child=serializers.EmailField(), min_length=1, max_length=MAX_ADDRESS_COUNT)
    role = serializers.ChoiceField(Role.values, default="physician")
    cohort = serializers.CharField(required=False, help_text="The cohort's name. It is created if it does not exist.")
    replace = serializers.BooleanField(
        default=False, help_text="Change the role or cohort of invitations that are still valid."
    )


class InvitedSerializer(serializers.Serializer):
    links = serializers.DictField(
        child=serializers.CharField(),
        help_text="Keyed by email address. Absent for the outcomes `member` and `conflict`.",
    )
    outcomes = serializers.DictField(
        child=serializers.ChoiceField(InvitationOutcome.values), help_text="Keyed by email address."
    )


class InvitationFilters(CohortNameFilters):
    email = serializers.CharField(source="email__iexact")
    role = serializers.ChoiceField(Role.values)
    waiting = serializers.BooleanField(source="accepted_at__isnull", help_text="Not yet accepted.")


@extend_schema_view(
    list=extend_schema(summary="List invitations"), destroy=extend_schema(summary="Revoke an invitation")
)
class InvitationViewSet(mixins.ListModelMixin, mixins.DestroyModelMixin, ApiViewSet):
    serializer_class = InvitationSerializer
    filter_class = InvitationFilters
    read_roles = [Role.ADMIN]
    expensive_actions = ["create"]

    def get_queryset(self) -> QuerySet[Invitation]:
        return self.study.invitations.select_related("cohort")

    @extend_schema(summary="Invite people", request=NewInvitationsSerializer, responses={201: InvitedSerializer})
    def create(self, request: Request, study: str) -> Response:
        """If the site has a mail server, each new link is also emailed."""
        fields = validate_api_input(NewInvitationsSerializer, request.data)
        replace = fields["emails"] if fields.pop("replace") else ()
        result = invitations.invite_users(study=self.study, replace=replace, **fields)
        return Response({"links": result, "outcomes": result.outcomes}, 201)

    @extend_schema(summary="Replace an invitation's link with a new one", request=None)
    @action(detail=True, methods=["post"])
    def resend(self, request: Request, **_: Any) -> Response:
        invitations.resend_invitations(study=self.study, invitation_ids=[self.get_object().pk])
        return self.build_response(self.get_object())

    def perform_destroy(self, invitation: Invitation) -> None:
        invitations.revoke_invitation(study=self.study, invitation=invitation)
