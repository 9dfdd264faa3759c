from typing import Any

from django.db.models import F, Q, QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers

from annotation.domain.labels import LABELS
from annotation.models import Consensus, Read, Reader, Role
from annotation.services.monitoring.read_totals import filter_study_reads_for_paging
from pertinent.api.views import cases
from pertinent.api.viewsets import ApiViewSet


class OwnReadSerializer(serializers.Serializer):
    state = serializers.ChoiceField(Read.State.values)
    answers = serializers.DictField(child=serializers.CharField(), help_text="Keyed by question name.")
    responses = serializers.DictField(child=serializers.CharField(), help_text="To the extra questions, by name.")
    labels = serializers.ListField(
        child=serializers.ChoiceField(LABELS, allow_null=True), help_text="Empty, or one for each sentence."
    )
    answer_seconds = serializers.FloatField(allow_null=True)
    label_seconds = serializers.FloatField(allow_null=True)
    finished_at = serializers.DateTimeField(allow_null=True)


class ReadSerializer(cases.CaseIdentitySerializer, OwnReadSerializer):
    id = serializers.IntegerField()
    reader = serializers.CharField(source="pseudonym", help_text="A pseudonym.")
    cohort = serializers.CharField(source="cohort_name")
    purpose = serializers.ChoiceField(Read.Purpose.values)
    correct = serializers.BooleanField(allow_null=True)
    counted = serializers.BooleanField(help_text="The read counts towards the consensus.")
    surplus = serializers.BooleanField(help_text="It would be counted if the case had a free slot.")
    answer_only = serializers.BooleanField(help_text="From a second round.")
    imported = serializers.BooleanField()
    policy = serializers.ChoiceField(Read.Policy.values, allow_blank=True, help_text="How the read was assigned.")
    simulated = serializers.BooleanField(help_text="The reader is a program, as in the demo.")


class ReadFilters(cases.CaseIdentityFilters):
    reader = serializers.CharField(source="reader__pseudonym")
    cohort = serializers.CharField(source="cohort__name")
    state = serializers.ChoiceField(Read.State.values)
    correct = serializers.BooleanField()
    counted = serializers.BooleanField()
    finished_after = serializers.DateTimeField(source="finished_at__gt")
    everything = serializers.BooleanField(
        help_text="Include reads that results omit: unfinished, skipped, practice, repeated, adjudicating and "
        "excluded readers' reads, and those of retired cases."
    )


@extend_schema_view(list=extend_schema(summary="List reads", description="By default, the reads that reports use."))
class ReadViewSet(mixins.ListModelMixin, ApiViewSet):
    serializer_class = ReadSerializer
    filter_class = ReadFilters

    def get_queryset(self) -> QuerySet[Read]:
        simulated = Q(reader__origin=Reader.Origin.SIMULATED)
        reads = cases.annotate_case_name_and_variant(filter_study_reads_for_paging(self.study))
        return reads.annotate(pseudonym=F("reader__pseudonym"), cohort_name=F("cohort__name"), simulated=simulated)

    def apply_filters(self, reads: Any, /, everything: bool = False, **lookups: Any) -> QuerySet[Read]:
        # These redundant lookups let the database use the index on the case or the reader.
        if "case__external_id" in lookups:
            lookups["case__study"] = self.study
        elif "reader__pseudonym" in lookups:
            lookups["reader__study"] = self.study
        if not everything:
            reads = cases.filter_by_reportable_case(reads.in_results() | reads.dont_know_in_results())
        return reads.filter(**lookups)


@extend_schema_view(
    list=extend_schema(summary="List your own finished reads", description="Without case IDs or answer keys.")
)
class OwnReadViewSet(mixins.ListModelMixin, ApiViewSet):
    serializer_class = OwnReadSerializer
    read_roles = [Role.PHYSICIAN]

    def get_queryset(self) -> QuerySet[Read]:
        return Read.objects.completed().filter(reader__study=self.study, reader__user=self.request.user)


class ConsensusSerializer(cases.CaseIdentitySerializer):
    reads = serializers.IntegerField(help_text="The number of counted reads.")
    counts = serializers.ListField(
        child=serializers.ListField(child=serializers.IntegerField()),
        help_text="For each sentence: its high, low and irrelevant votes.",
    )
    relevant = serializers.ListField(child=serializers.BooleanField(), help_text="For each sentence.")
    ties = serializers.ListField(child=serializers.IntegerField(), help_text="1-based positions of open ties.")


@extend_schema_view(list=extend_schema(summary="List the consensus of each case that has one"))
class ConsensusViewSet(mixins.ListModelMixin, ApiViewSet):
    serializer_class = ConsensusSerializer
    filter_class = cases.CaseIdentityFilters

    def get_queryset(self) -> QuerySet[Consensus]:
        return cases.annotate_case_name_and_variant(
            cases.filter_by_reportable_case(Consensus.objects.filter(case__study=self.study))
        )
