from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.domain import power
from annotation.models import Study
from annotation.services.monitoring.forecast_chart import get_progress_forecast
from annotation.services.studies.workload_estimate import Assumptions, StudyPlanner
from pertinent.api.parsers import FilterSerializer, validate_api_input
from pertinent.api.viewsets import ApiViewSet


class AssumptionsSerializer(FilterSerializer):
    stopping = serializers.ChoiceField(Study.Stopping.values, help_text="By default, the study's.")
    accuracy = serializers.FloatField(min_value=0.01, max_value=1, help_text="Replaces each source's mean.")
    seconds = serializers.FloatField(min_value=0.5, max_value=7200, help_text="Replaces the mean time of a read.")


class PlanQuerySerializer(AssumptionsSerializer):
    cases = serializers.IntegerField(
        source="case_count", min_value=1, max_value=10**7, help_text="Plan for new cases, not the unfinished ones."
    )
    hours_per_reader = serializers.FloatField(min_value=0.1, max_value=2000)


class PowerQuerySerializer(AssumptionsSerializer):
    statistic = serializers.ChoiceField(power.POWER_STATISTICS, help_text="The report's key. Required.")
    difference = serializers.FloatField(min_value=-0.99, max_value=0.99, help_text="The true difference. Required.")
    readers = serializers.IntegerField(source="reader_count", min_value=3, max_value=power.MAX_READER_COUNT)
    power = serializers.FloatField(source="target_power", min_value=0.5, max_value=0.99, help_text="Default 0.8.")
    flip_rate = serializers.FloatField(min_value=0, max_value=1, help_text="The physicians', or the control's.")
    case_sd = serializers.FloatField(min_value=0.01, max_value=1)
    reader_sd = serializers.FloatField(min_value=0, max_value=1)

    def get_fields(self) -> dict[str, serializers.Field]:
        fields = super().get_fields()
        fields["statistic"].required = fields["difference"].required = True
        return fields


class IntervalSerializer(serializers.Serializer):
    mean = serializers.FloatField()
    low = serializers.FloatField(help_text="With `high`, a 95% interval.")
    high = serializers.FloatField()


class SourceSummarySerializer(serializers.Serializer):
    name = serializers.CharField()
    cases = serializers.IntegerField(source="case_count")
    accuracy = IntervalSerializer(allow_null=True)
    seconds = serializers.FloatField()
    difficulty_basis = serializers.CharField(help_text="`own_reads`, `medpair_source`, `medpair_mix` or `stated`.")
    time_basis = serializers.CharField(help_text="As `difficulty_basis`.")


class PlanSerializer(serializers.Serializer):
    cases = serializers.IntegerField(source="case_count")
    finished_cases = IntervalSerializer()
    reads = IntervalSerializer()
    hours = IntervalSerializer()
    readers = serializers.IntegerField(source="reader_count")
    sources = SourceSummarySerializer(many=True)


class PowerPlanSerializer(serializers.Serializer):
    compared_cases = serializers.IntegerField(
        source="compared_case_count", allow_null=True, help_text="Null if `readers` are too few for that power."
    )
    cases = IntervalSerializer(allow_null=True, help_text="The cases to start with.")
    hours = IntervalSerializer(allow_null=True)
    readers = serializers.IntegerField(source="comparison.reader_count")
    min_readers = serializers.IntegerField(source="min_reader_count", allow_null=True)
    case_sd = serializers.FloatField(source="comparison.case_sd")
    reader_sd = serializers.FloatField(source="comparison.reader_sd")


class HistoryPointSerializer(serializers.Serializer):
    hours = serializers.FloatField()
    finished_cases = serializers.IntegerField()


class ForecastSerializer(serializers.Serializer):
    finished_cases = IntervalSerializer(help_text="At the study's end.")
    hours = IntervalSerializer(help_text="At the study's end.")
    history = HistoryPointSerializer(many=True)
    planned_finished_cases = IntervalSerializer(help_text="The forecast without any of the study's reads.")
    planned_hours = IntervalSerializer()


class PlanningViewSet(ApiViewSet):
    pagination_class: Any = None

    @extend_schema(summary="Plan the remaining work", parameters=[PlanQuerySerializer], responses=PlanSerializer)
    def plan(self, request: Request, study: str) -> Response:
        assumptions = Assumptions(**validate_api_input(PlanQuerySerializer, request.query_params.dict()))
        return Response(PlanSerializer(StudyPlanner(self.study, assumptions).estimate_workload()).data)

    @extend_schema(
        summary="Plan the cases and hours for a stated power",
        parameters=[PowerQuerySerializer],
        responses=PowerPlanSerializer,
    )
    def power(self, request: Request, study: str) -> Response:
        question = validate_api_input(PowerQuerySerializer, request.query_params.dict())
        assumptions = Assumptions(**{name: question.pop(name, None) for name in AssumptionsSerializer().fields})
        return Response(PowerPlanSerializer(StudyPlanner(self.study, assumptions).plan_power(**question)).data)

    @extend_schema(summary="Get the progress against the forecast", responses=ForecastSerializer)
    def forecast(self, request: Request, study: str) -> Response:
        return Response(ForecastSerializer(get_progress_forecast(self.study)).data)
