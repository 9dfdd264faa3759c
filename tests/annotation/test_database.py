from datetime import timedelta

from django.utils import timezone

from annotation.database import insert_instance, update_rows_by_id
from annotation.models import Read
from annotation.services.assignment import claims
from tests.support.factories import add_case, add_reader


def test_update_rows_matches_orm_update(study):
    case = add_case(study)
    sql_read, orm_read, unchanged_read = (claims.get_or_claim_read(add_reader(study)) for _ in range(3))
    values = {
        "labels": ["high", None, "é%s"],
        "answered_at": timezone.now() - timedelta(days=1),
        "held_until": None,
        "correct": True,
        "state": Read.State.LABELLING,
    }
    update_rows_by_id(Read, [sql_read.pk], values)
    Read.objects.filter(pk=orm_read.pk).update(**values)
    first, second, third = case.reads.order_by("pk").values(*values)
    assert first == second == values
    assert third == {name: getattr(unchanged_read, name) for name in values}


def test_insert_instance_stores_every_field(study):
    case, reader = add_case(study), add_reader(study)
    read = Read(case=case, family="100%s", reader=reader, cohort=reader.cohort, positions=[2])
    insert_instance(read)
    read.save()
    [stored] = Read.objects.values()
    assert stored == {name: getattr(read, name) for name in stored}
