"""The options of an export, and the rows that they select."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

from django.db.models import Count, Q, QuerySet

from annotation.database import build_id_list_sql
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.release_schema import FORMATS
from annotation.models import Cohort, Read, Reader, Study
from annotation.models.cases import CaseQuerySet
from annotation.services.studies import phi_screening
from evaluation.datasets import anonymization, licences
from evaluation.models import ModelRun

MAX_FILTER_NAME_COUNT = 500
_COMPARED_READ_FILTER = Q(cohort__role=Cohort.Role.COMPARED, counted=False)

# The number of reads, by cohort name and then by reader id.
CohortReadCounts = dict[str, dict[int, int]]


class AllCasesWithheldError(InvalidInputError):
    """Every selected case has suspected patient identifiers that no admin has confirmed."""


@dataclass(frozen=True)
class ExportOptions:
    """Each list filters by name, and None selects all. `Release` has a field for each option."""

    for_publishing: bool = False
    format: str = "parquet"
    cohorts: list[str] | None = None
    sources: list[str] | None = None
    model_runs: list[str] | None = None
    with_report: bool = False
    # Whether a release for publishing has readers' free text. One for the team always has it.
    with_free_text: bool = False
    # The licence of the study's own labels: a key of `LICENCES`, or empty.
    licence: str = ""

    @property
    def is_whole_study(self) -> bool:
        return self.cohorts is None and self.sources is None and self.model_runs is None

    def filter_cases(self, study: Study) -> CaseQuerySet:
        """Select a variant by its original's source, or by its own if it has no original."""
        cases = study.cases.in_results()
        if self.sources is None:
            return cases
        originals = study.cases.filter(variant="")
        selected = Q(external_id__in=originals.filter(source__in=self.sources).values("external_id"))
        orphans = ~Q(external_id__in=originals.values("external_id")) & Q(source__in=self.sources)
        return cases.filter(selected | orphans)

    def filter_cohort_reads(self) -> QuerySet[Read]:
        reads = (Read.objects.answered() | Read.objects.dont_know()).filter(reader__excluded=False)
        return reads if self.cohorts is None else reads.filter(cohort__name__in=self.cohorts)

    def filter_reads(self, study: Study) -> QuerySet[Read]:
        """Return the exported reads. The caller must restrict them to `filter_cases`."""
        reads = self.filter_cohort_reads().filter(purpose__in=[Read.Purpose.STUDY, Read.Purpose.REPEAT])
        return reads.exclude(_COMPARED_READ_FILTER) if self.excludes_compared_reads(study) else reads

    def count_cohort_reads(self, study: Study) -> CohortReadCounts:
        reads = self.filter_reads(study).filter(case__in=self.filter_cases(study))
        names, counts = dict(study.cohorts.values_list("pk", "name")), CohortReadCounts()
        for reader_id, cohort_id, count in reads.values_list("reader", "cohort").annotate(count=Count("*")):
            counts.setdefault(names[cohort_id], {})[reader_id] = count
        return counts

    def excludes_compared_reads(self, study: Study) -> bool:
        """Return whether compared readers are too few to publish: they cast no vote, so merging cannot hide them."""
        if not self.for_publishing or not study.cohorts.filter(role=Cohort.Role.COMPARED).exists():
            return False
        compared_reads = self.filter_cohort_reads().filter(
            _COMPARED_READ_FILTER, purpose=Read.Purpose.STUDY, case__in=self.filter_cases(study)
        )
        human_readers = compared_reads.exclude(reader__origin=Reader.Origin.SIMULATED).values("reader").distinct()
        return 0 < human_readers[: anonymization.MIN_GROUP_SIZE].count() < anonymization.MIN_GROUP_SIZE

    def filter_runs(self, study: Study) -> QuerySet[ModelRun]:
        runs = study.model_runs.order_by("pk")
        return runs if self.model_runs is None else runs.filter(name__in=self.model_runs)

    def validate_selection(self, study: Study) -> None:
        if self.format not in FORMATS:
            raise InvalidInputError(f"format must be one of {', '.join(FORMATS)}, not {self.format!r}.")
        if self.licence not in ("", *licences.LICENCES):
            raise InvalidInputError(f"licence must be one of {', '.join(licences.LICENCES)}, not {self.licence!r}.")
        _validate_export_filter("cohort", self.cohorts, study.cohorts.values_list("name", flat=True))
        _validate_export_filter("source", self.sources, study.cases.values_list("source", flat=True).distinct())
        _validate_export_filter("model run", self.model_runs, study.model_runs.values_list("name", flat=True))
        if self.with_report and not self.is_whole_study:
            raise InvalidInputError("The report covers the whole study, so it needs every cohort, source and model.")
        if self.for_publishing and self.with_free_text and study.is_relevance and study.status != Study.Status.CLOSED:
            raise InvalidInputError("Readers' free text would reveal answer keys. Close the study to publish it.")
        if not study.cases.in_results().exists():
            raise InvalidInputError(f"{study.slug} has no cases yet that belong in its results, so nothing to export.")
        if not self.filter_cases(study).exists():
            raise InvalidInputError("Choose at least one source that has cases.")


@dataclass(frozen=True)
class ExportSelection(ExportOptions):
    """`ExportOptions`, less the cases that are withheld for suspected patient identifiers."""

    screening: phi_screening.IdentifierScanReport = field(default_factory=phi_screening.IdentifierScanReport)
    # The number of selected cases and variants that are withheld.
    withheld_count: int = 0
    # The content digest, by case id, of each confirmation on which the inclusion of a selected case or variant depends.
    confirmations: dict[int, str] = field(default_factory=dict)

    def filter_cases(self, study: Study) -> CaseQuerySet:
        return super().filter_cases(study).exclude(pk__in=build_id_list_sql(self.screening.withheld))


def select_exportable_cases(study: Study, options: ExportOptions, *, use_cache: bool = False) -> ExportSelection:
    """Validate `options` and apply the identifier screening. `use_cache` is as in `find_withheld_cases`."""
    options.validate_selection(study)
    if not options.for_publishing:
        return ExportSelection(**asdict(options))
    screening, cases = phi_screening.find_withheld_cases(study, use_cache=use_cache), options.filter_cases(study)
    withheld_count = cases.filter(pk__in=build_id_list_sql(screening.withheld)).count()
    included_cases = cases.exclude(pk__in=build_id_list_sql(screening.withheld))
    if not included_cases.exists():
        raise AllCasesWithheldError(
            f"There is nothing to publish. {phi_screening.describe_phi_withheld_count(withheld_count)}"
        )
    confirmed_cases = study.cases.filter(
        pk__in=build_id_list_sql(screening.confirmed), external_id__in=included_cases.values("external_id")
    )
    confirmations = {pk: screening.confirmed[pk] for pk in confirmed_cases.values_list("pk", flat=True)}
    return ExportSelection(
        **asdict(options), screening=screening, withheld_count=withheld_count, confirmations=confirmations
    )


def _validate_export_filter(kind: str, names: list[str] | None, known_names: Iterable[str]) -> None:
    if names and len(names) > MAX_FILTER_NAME_COUNT:
        raise InvalidInputError(f"Choose every {kind}, or at most {MAX_FILTER_NAME_COUNT}.")
    if names and (unknown_names := set(names) - set(known_names)):
        raise InvalidInputError(f"The study has no {kind} {min(unknown_names)[:200]!r}.")
