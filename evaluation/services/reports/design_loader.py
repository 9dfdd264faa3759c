"""Loading the settings and counts from which a report's methods section is written."""

from collections import defaultdict
from importlib.metadata import version

from django.db.models import Count, QuerySet

from annotation.models import Case, Read, Reader, Study
from annotation.services.consensus.aggregation import collect_adjudicated_labels
from evaluation.datasets.anonymization import count_readers_by_background
from evaluation.models import ModelRun
from evaluation.reports.latex.design import CohortDesign, ModelDesign, StudyDesign
from evaluation.statistics.filters import ReportFilter


def _compute_range(counts: set[int]) -> tuple[int, int] | None:
    return (min(counts), max(counts)) if counts else None


def _load_model_design(run: ModelRun, cases: QuerySet[Case]) -> ModelDesign:
    results = run.results.filter(case__in=cases)
    mask_counts = set(results.filter(details__has_key="masks").values_list("details__masks", flat=True).distinct())
    repeats = results.exclude(repeats=[]).values_list("repeats", flat=True)
    return ModelDesign(
        name=run.name,
        model_id=run.model,
        backend=run.provenance.get("original_backend", run.backend),
        settings=run.settings,
        provenance=run.provenance,
        mask_count_range=_compute_range(mask_counts),
        repeat_count_range=_compute_range(set(map(len, repeats.iterator()))),
    )


def _load_variant_methods(variants: QuerySet[Case]) -> dict[str, list[str]]:
    methods = defaultdict(set)
    for name, derivation in variants.values_list("variant", "derivation").iterator():
        methods[name].add("pruned" if "kept" in (derivation or {}) else (derivation or {}).get("method") or "imported")
    return {name: sorted(values) for name, values in methods.items()}


def load_study_design(study: Study, report_filter: ReportFilter) -> StudyDesign:
    cases, runs = study.cases.in_results(), study.model_runs.order_by("name")
    if report_filter.source:
        families = cases.filter(variant="", source__in=report_filter.source).values("external_id")
        cases = cases.filter(external_id__in=families)
    if report_filter.model:
        runs = runs.filter(name__in=report_filter.model)
    reads = Read.objects.in_results().filter(case__in=cases)
    if report_filter.cohort:
        reads = reads.filter(cohort__name__in=report_filter.cohort)
    cohorts = reads.values_list("cohort__name", "cohort__role", "cohort__read_target").order_by("cohort__name")
    people = study.readers.filter(pk__in=reads.values("reader_id")).exclude(origin=Reader.Origin.SIMULATED)
    # The backgrounds of a few chosen readers would link them to their pseudonyms.
    people = people.none() if report_filter.source or report_filter.cohort else people
    writers = cases.filter(derivation__has_key="model").values_list("derivation__model", flat=True)
    source_counts = cases.filter(variant="").values_list("source").annotate(count=Count("pk"))
    rulings = {} if report_filter.cohort else collect_adjudicated_labels(Read.objects.filter(case__in=cases))
    has_qualifying_cases = study.cases.filter(purpose=Case.Purpose.QUALIFYING).exists()
    return StudyDesign(
        software_version=version("pertinent"),
        questions={question["name"]: question["text"] for question in study.questions},
        sources=dict(source_counts.order_by("-count", "source")),
        cohorts=[
            CohortDesign(name, role, reader_count, read_target)
            for name, role, read_target, reader_count in cohorts.annotate(Count("reader", distinct=True))
        ],
        models=[_load_model_design(run, cases) for run in runs],
        variant_methods=_load_variant_methods(cases.exclude(variant="")),
        variant_writers=sorted(map(str, writers.distinct())),
        reader_backgrounds=count_readers_by_background(
            [(reader.get_training_display(), reader.specialty, reader.years) for reader in people]
        ),
        imported_read_count=reads.filter(imported=True).count(),
        excluded_reader_count=study.readers.filter(excluded=True).exclude(approval__in=Reader.UNAPPROVED).count(),
        ruling_count=sum(map(len, rulings.values())),
        read_target=study.read_target,
        attempt_cap=study.attempt_cap,
        pass_mark=study.pass_mark if has_qualifying_cases else None,
        is_in_progress=study.status != Study.Status.CLOSED,
    )
