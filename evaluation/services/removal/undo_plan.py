"""Selecting the rows that undoing an import removes, and finding what forbids it. Nothing here writes."""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import or_
from typing import Any

from django.db.models import Exists, Model, OuterRef, Q, QuerySet

from annotation.database import build_id_list_sql
from annotation.domain.text import format_count
from annotation.models import Case, Import, Invitation, PanelLink, Question, Read, Reader, Source
from annotation.parsers.case_index import format_case_name
from annotation.services.imports import history
from evaluation.models import ModelResult, ModelRun
from evaluation.perturbations.pruning import TOP_PREFIX
from evaluation.services.runs.result_import import filter_imported_results, filter_imported_runs


def _filter_added[M: Model](rows: QuerySet[M], *records: Import) -> QuerySet[M]:
    return rows.filter(reduce(or_, (record.build_added_filter(rows.model) for record in records)))


class UndoPlan:
    """The querysets of what undoing `record` removes. Each is valid until the undo commits."""

    def __init__(self, record: Import) -> None:
        self.record, self.study = record, record.study
        self.cases = _filter_added(self.study.cases.all(), record)
        self.reads = _filter_added(history.filter_reads_from_imports(self.study), record)
        self.tags = _filter_added(history.filter_tags_from_imports(self.study), record)
        self.results = _filter_added(filter_imported_results(self.study), record)
        self.merged_results = {int(pk): fields for pk, fields in record.changes.get("merged_results", {}).items()}
        self.other_imports = self.study.imports.filter(undone_at=None).exclude(pk=record.pk).order_by("-pk")

    def _filter_shared[M: Model](self, rows: QuerySet[M]) -> QuerySet[M]:
        """Filter to the rows that this import added, or that an undone one added and had to leave for others."""
        return _filter_added(rows, self.record, *self._undone_imports)

    @cached_property
    def _undone_imports(self) -> list[Import]:
        return list(self.study.imports.filter(kind=self.record.kind).exclude(undone_at=None))

    def _filter_variants_of(self, cases: QuerySet[Case]) -> QuerySet[Case]:
        families = cases.filter(variant="").values("external_id")
        return self.study.cases.filter(variant__gt="", external_id__in=families)

    @cached_property
    def derived_variant_ids(self) -> set[int]:
        """The later variants of the import's originals, and those pruned by its model scores."""
        variants = self._filter_variants_of(self.cases)
        last_case_id = self.record.id_ranges.get(Case._meta.label, [0, 0])[1]
        return {*variants.filter(pk__gt=last_case_id).values_list("pk", flat=True), *self._iter_top_variant_ids()}

    def _iter_top_variant_ids(self) -> Iterator[int]:
        variants = self.study.cases.filter(variant__startswith=TOP_PREFIX, derivation__has_key="kept")
        if self.record.kind != Import.Kind.RESULTS or not variants.exists():
            return
        scored_ids = [pk for pk, fields in self.merged_results.items() if "context_scores" in fields]
        reported_ids = [pk for pk, fields in self.merged_results.items() if "self_reports" in fields]
        results = filter_imported_results(self.study).filter(
            self.record.build_added_filter(ModelResult)
            | Q(pk__in=build_id_list_sql(scored_ids))
            | Q(pk__in=build_id_list_sql(reported_ids), context_scores=[]),
            case__variant="",
        )
        names = {(family, TOP_PREFIX + name) for family, name in results.values_list("case__external_id", "run__name")}
        yield from (row[0] for row in variants.values_list("pk", "external_id", "variant") if row[1:] in names)

    @cached_property
    def removed_case_ids(self) -> set[int]:
        return {*self.cases.values_list("pk", flat=True), *self.derived_variant_ids}

    @cached_property
    def orphaned_variant_ids(self) -> set[int]:
        """The earlier variants that lose their original."""
        return set(self._filter_variants_of(self.cases).values_list("pk", flat=True)) - self.removed_case_ids

    @cached_property
    def attached_figures(self) -> list[tuple[Case, int]]:
        """The case and number of each figure that the import added to an earlier case, and that it still has."""
        hashes = {int(pk): values for pk, values in self.record.changes.get("attached_figures", {}).items()}
        cases = self.study.cases.filter(pk__in=build_id_list_sql(hashes)).order_by("-variant", "pk")
        return [
            (case, figure["number"]) for case in cases for figure in case.figures if figure["sha256"] in hashes[case.pk]
        ]

    @cached_property
    def read_case_ids(self) -> set[int]:
        return set(self.reads.values_list("case_id", flat=True))

    @cached_property
    def consensus_dependent_case_ids(self) -> set[int]:
        """The cases of the import's reads, and the variants that were pruned by their consensus."""
        variants = self._filter_variants_of(Case.objects.filter(pk__in=build_id_list_sql(self.read_case_ids)))
        return {*self.read_case_ids, *variants.filter(derivation__has_key="kept").values_list("pk", flat=True)}

    @cached_property
    def affected_case_ids(self) -> set[int]:
        """The cases on which a physician's new read forbids the undo."""
        figure_case_ids = {case.pk for case, _ in self.attached_figures}
        return self.removed_case_ids | self.orphaned_variant_ids | figure_case_ids | self.consensus_dependent_case_ids

    @property
    def readers(self) -> QuerySet[Reader]:
        other_reads = Read.objects.exclude(self.record.build_added_filter(Read) & Q(imported=True))
        readers = self._filter_shared(history.filter_readers_from_imports(self.study))
        return readers.exclude(Exists(other_reads.filter(reader=OuterRef("pk"))))

    @cached_property
    def cohort_ids(self) -> list[int]:
        references: list[QuerySet[Any]] = [
            Reader.objects.exclude(pk__in=build_id_list_sql(self.readers.values_list("pk", flat=True))),
            Read.objects.exclude(self.record.build_added_filter(Read) & Q(imported=True)),
            Invitation.objects.filter(accepted_at=None),
            PanelLink.objects.filter(revoked_at=None),
        ]
        is_unused = (~Exists(rows.filter(cohort=OuterRef("pk"))) for rows in references)
        return list(self._filter_shared(self.study.cohorts.all()).filter(*is_unused).values_list("pk", flat=True))

    @property
    def questions(self) -> QuerySet[Question]:
        """The read questions that a release's import added, unless they are asked or other reads respond to them."""
        other_reads = Read.objects.filter(reader__study=self.study).exclude(pk__in=self.reads)
        questions = self._filter_shared(self.study.questionnaire.filter(retired=True))
        used_ids = [row.pk for row in questions if other_reads.filter(responses__has_key=row.name).exists()]
        return questions.exclude(pk__in=used_ids)

    @property
    def runs(self) -> QuerySet[ModelRun]:
        other_results = ModelResult.objects.exclude(self.record.build_added_filter(ModelResult))
        runs = self._filter_shared(filter_imported_runs(self.study))
        return runs.exclude(Exists(other_results.filter(run=OuterRef("pk"))))

    @property
    def sources(self) -> QuerySet[Source]:
        other_cases = self.study.cases.exclude(pk__in=build_id_list_sql(self.removed_case_ids))
        return self.study.sources.filter(name__in=self.cases.values("source")).exclude(
            name__in=other_cases.values("source")
        )

    def count_removals(self) -> dict[str, int]:
        """Return the nonzero counts of the rows to remove, by plural noun."""
        own_results = ModelResult.objects.filter(case__in=build_id_list_sql(self.removed_case_ids))
        counts = {
            "cases": self.cases.count(),
            "figures of earlier cases": len(self.attached_figures),
            "reads": self.reads.count(),
            "tags": self.tags.count(),
            "model results": self.results.count(),
            "additions to earlier model results": len(self.merged_results),
            "readers": self.readers.count(),
            "cohorts": len(self.cohort_ids),
            "model runs": self.runs.count(),
            "sources' terms": self.sources.count(),
            "variants made from it": len(self.derived_variant_ids),
            "results of models that were run on its cases": own_results.exclude(
                status=ModelResult.Status.PENDING
            ).count(),
        }
        return {noun: count for noun, count in counts.items() if count}

    def get_blocking_reason(self) -> str:
        """Return why the import cannot be undone, or "". A physician's claim can change this."""
        if self.record.undone_at:
            return f"Import {self.record.pk} has been undone already."
        if read := (reads := self._filter_physician_reads()).select_related("case").order_by("pk").first():
            case_count = reads.values("case").distinct().count()
            return (
                f"Import {self.record.pk} cannot be undone: physicians have begun or finished work on "
                f"{format_count(case_count, 'case')} that it affects, first on "
                f"{format_case_name(read.case.external_id, read.case.variant)}. "
                "Retire a wrong case, or exclude a wrong reader, instead."
            )
        later_imports = self.other_imports.filter(pk__gt=self.record.pk)
        if dependents := list(filter(self._is_needed_by, later_imports)):
            names = ", then ".join(f"{other.pk} ({other.get_kind_display().lower()})" for other in dependents)
            return f"Import {self.record.pk} cannot be undone while a later one needs it. First undo import {names}."
        return ""

    def _filter_physician_reads(self) -> QuerySet[Read]:
        """Return the reads that would lose their case, or whose case was offered on the basis of the import's reads."""
        time = self.record.created_at
        is_since_import = Q(claimed_at__gte=time) | Q(finished_at__gte=time) | Q(held_until__isnull=False)
        return Read.objects.filter(
            Q(case__in=build_id_list_sql(self.removed_case_ids | self.orphaned_variant_ids))
            | Q(case__in=build_id_list_sql(case.pk for case, _ in self.attached_figures))
            | Q(is_since_import, case__in=build_id_list_sql(self.consensus_dependent_case_ids)),
            imported=False,
        )

    def _is_needed_by(self, other: Import) -> bool:
        """Return whether the later import `other` has a row that refers to, or extends, a removed one."""
        case_ids = build_id_list_sql(self.removed_case_ids)
        dependents: list[QuerySet[Any]] = [
            self.study.cases.filter(pk__in=case_ids),
            history.filter_reads_from_imports(self.study).filter(case__in=case_ids),
            history.filter_tags_from_imports(self.study).filter(Q(case__in=case_ids) | Q(reader__in=self.readers)),
            filter_imported_results(self.study).filter(case__in=case_ids),
        ]
        merged_ids = set(map(int, other.changes.get("merged_results", ())))
        return (
            any(_filter_added(rows, other).exists() for rows in dependents)
            or not merged_ids.isdisjoint(self.merged_results)
            or self.results.filter(pk__in=build_id_list_sql(merged_ids)).exists()
        )
