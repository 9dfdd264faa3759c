"""A prepared query returns what the ORM does, whatever the arguments of its first call."""

from annotation.models import Read
from annotation.prepared_queries import compile_queryset_once
from tests.support.factories import add_case, add_read


def filter_finished_reads(case_ids, family, before, token, *, newest_first):
    reads = Read.objects.filter(case_id__in=case_ids, finished_at__lt=before, state="finished")
    reads = reads.exclude(family=family).exclude(token=token).select_related("case")
    return reads.order_by("-pk" if newest_first else "pk")


def get_read_values(reads):
    return [(read.token, read.labels, read.finished_at, read.correct, read.case.sentences) for read in reads]


def test_prepare_query_matches_orm_for_any_arguments(study):
    reads = [add_read(add_case(study, name), ["high"] * 3) for name in ("a", "b", "100%s", "d'); --", "e")]
    ids, fetch_reads = [read.case_id for read in reads], compile_queryset_once(filter_finished_reads)
    row_counts = set()
    for case_ids in (ids, ids[:1], ids[1:2], ids[::-1]):
        for read in reads:
            arguments = (case_ids, read.family, reads[-1].finished_at, reads[read.pk % 2].token)
            for newest_first in (True, False):
                rows = fetch_reads(*arguments, newest_first=newest_first)
                assert get_read_values(rows) == get_read_values(
                    filter_finished_reads(*arguments, newest_first=newest_first)
                )
                row_counts.add(len(rows))
    assert row_counts == {0, 1, 2, 3}


def test_prepared_instances_have_the_field_values_and_state_of_the_orm(study):
    add_read(add_case(study), ["high"] * 3)

    def filter_reads(study_id):
        return Read.objects.filter(case__study=study_id).select_related("case__study", "reader__panel_link")

    def describe_instances(read):
        assert read.reader.panel_link is None
        return [
            (
                row._state.db,
                row._state.adding,
                {name: repr(value) for name, value in vars(row).items() if name != "_state"},
            )
            for row in (read, read.case, read.case.study, read.reader)
        ]

    [read] = compile_queryset_once(filter_reads)(study.pk)
    assert describe_instances(read) == describe_instances(filter_reads(study.pk).get())
