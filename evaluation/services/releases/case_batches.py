"""Loading the selected cases with their reads, model results and tags, in batches that bound memory use."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from annotation.database import iter_batches
from annotation.domain import voting
from annotation.models import Case, Offer, Read, Study, Tag
from annotation.services.consensus.aggregation import collect_adjudicated_labels
from evaluation.datasets.records import CaseBundle, CaseRecord, ReadRecord, ResultRecord, TagRecord
from evaluation.models import ModelResult
from evaluation.services.releases.export_options import ExportOptions

# The ORM lookup of each record field that is not a column of the queried model.
_LOOKUPS: dict[str, Any] = {
    "pseudonym": "reader__pseudonym",
    "reader_origin": "reader__origin",
    "cohort_name": "cohort__name",
    "cohort_role": "cohort__role",
    "file_columns": "metadata",
    "stop_probability": Subquery(
        Offer.objects.filter(case=OuterRef("pk"), stop_probability__isnull=False)
        .order_by("-stop_probability")
        .values("stop_probability")[:1]
    ),
    "figure_record": "details__figures",
    "run_name": "run__name",
    "run_backend": "run__backend",
    "run_score_method": "run__provenance__score_method",
}


def iter_export_case_batches(
    study: Study, options: ExportOptions, limit: int | None = None
) -> Iterator[list[CaseBundle]]:
    all_reads = options.filter_reads(study).order_by("reader__pseudonym", "pk")
    all_results = ModelResult.objects.exclude(status=ModelResult.Status.PENDING).order_by("run_id", "pk")
    if options.model_runs is not None:
        all_results = all_results.filter(run__name__in=options.model_runs)
    for ids in iter_batches(list(options.filter_cases(study).order_by("pk").values_list("pk", flat=True)[:limit])):
        cases = _load_rows_as_namedtuples(Case.objects.filter(pk__in=ids).order_by("pk"), CaseRecord)
        reads = _load_namedtuples_by_case(all_reads, ids, ReadRecord)
        results = _load_namedtuples_by_case(all_results, ids, ResultRecord)
        tags = _load_namedtuples_by_case(_filter_exported_tags(all_reads), ids, TagRecord)
        rulings = collect_adjudicated_labels(options.filter_cohort_reads().filter(case_id__in=ids))
        originals = study.cases.filter(variant="", external_id__in={case.external_id for case in cases if case.variant})
        originals_by_id = {record.external_id: record for record in _load_rows_as_namedtuples(originals, CaseRecord)}
        yield [
            CaseBundle(
                case,
                originals_by_id.get(case.external_id) if case.variant else case,
                reads[case.id],
                results[case.id],
                tags[case.id],
                *_compute_case_consensus(study, case, reads[case.id], rulings[case.id]),
                _count_answer_votes(study, reads[case.id]),
            )
            for case in cases
        ]


def _load_rows_as_namedtuples[R: (CaseRecord, ReadRecord, ResultRecord, TagRecord)](
    rows: QuerySet[Any], record_type: type[R]
) -> list[R]:
    return list(map(record_type._make, rows.values_list(*(_LOOKUPS.get(name, name) for name in record_type._fields))))


def _load_namedtuples_by_case[R: (ReadRecord, ResultRecord, TagRecord)](
    rows: QuerySet[Any], case_ids: list[int], record_type: type[R]
) -> dict[int, list[R]]:
    records_by_case = defaultdict(list)
    for record in _load_rows_as_namedtuples(rows.filter(case_id__in=case_ids), record_type):
        records_by_case[record.case_id].append(record)
    return records_by_case


def _filter_exported_tags(reads: QuerySet[Read]) -> QuerySet[Tag]:
    """Return the tags that have no reader, or whose reader's read of the case is in `reads`."""
    read = reads.filter(case=OuterRef("case"), reader=OuterRef("reader"))
    return Tag.objects.in_results().filter(Q(reader=None) | Exists(read)).order_by("kind", "pk")


def _compute_case_consensus(
    study: Study, case: CaseRecord, reads: list[ReadRecord], rulings: dict[int, str]
) -> voting.CaseVotes:
    """Recompute the consensus, since the stored one is updated asynchronously and includes every cohort."""
    return voting.aggregate_ballots(study, voting.collect_label_ballots(study, reads), len(case.sentences), rulings)


def _count_answer_votes(study: Study, reads: list[ReadRecord]) -> dict[str, Counter[str]]:
    has_vote = partial(voting.has_answer_vote, is_relevance=study.is_relevance)
    if not (answers := [read.answers for read in reads if has_vote(read.counted, read.answer_only)]):
        return {}
    counts = {name: Counter(filter(None, (item.get(name) for item in answers))) for name in study.question_names}
    return {name: counter for name, counter in counts.items() if counter}
