from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.models import Question
from annotation.services.participants import questionnaires
from pertinent.api.parsers import validate_api_input
from pertinent.api.viewsets import ApiViewSet


class QuestionSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    when = serializers.ChoiceField(
        Question.When.values, default="read", help_text="With each answer, before the first case or after the last."
    )
    kind = serializers.ChoiceField(Question.Kind.values)
    text = serializers.CharField(max_length=500, required=False, help_text="Only `confidence` has a default.")
    name = serializers.CharField(
        max_length=40,
        required=False,
        allow_blank=True,
        help_text="If asked with each answer: its key in a read's `responses`, and its column in imports.",
    )
    options = serializers.ListField(child=serializers.CharField(), required=False, help_text="For a choice.")
    required = serializers.BooleanField(default=False)


@extend_schema_view(
    list=extend_schema(summary="List the extra questions and questionnaire items"),
    retrieve=extend_schema(summary="Get a question"),
    destroy=extend_schema(summary="Stop asking a question; its responses are kept"),
)
class QuestionViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, ApiViewSet):
    serializer_class = QuestionSerializer

    def get_queryset(self) -> QuerySet[Question]:
        return self.study.questionnaire.filter(retired=False)

    @extend_schema(summary="Add a question")
    def create(self, request: Request, study: str) -> Response:
        fields = validate_api_input(QuestionSerializer, request.data)
        return self.build_response(questionnaires.save_questionnaire_question(study=self.study, **fields), 201)

    @extend_schema(summary="Update a question; once it has responses, only `required` can change")
    def partial_update(self, request: Request, study: str, pk: int) -> Response:
        question = self.get_object()
        fields = {name: getattr(question, name) for name in questionnaires.EDITABLE_FIELDS}
        fields |= validate_api_input(QuestionSerializer, request.data, partial=True)
        return self.build_response(
            questionnaires.save_questionnaire_question(study=self.study, question=question, **fields)
        )

    def perform_destroy(self, question: Question) -> None:
        questionnaires.remove_questionnaire_question(study=self.study, question=question)
