from itertools import batched
from typing import Any

from django.db import migrations, models
from django.db.models import F, Q
from django.db.models.functions import Coalesce


def record_extra_reads(apps: Any, schema_editor: Any) -> None:
    """On an original, only a request for more reads raised `Offer.target` above the study's or cohort's."""
    offers = apps.get_model("annotation", "Offer").objects.using(schema_editor.connection.alias)
    rows = offers.filter(variant="", answer_only=False, positions=[]).annotate(
        base_target=Coalesce("cohort__read_target", "study__read_target")
    )
    for pk, target, base_target in list(
        rows.filter(target__gt=F("base_target")).values_list("pk", "target", "base_target")
    ):
        offers.filter(pk=pk).update(extra_reads=target - base_target)


def enqueue_consensus_rebuilds(apps: Any, schema_editor: Any) -> None:
    """Rebuild the cases whose rulings, tie requests or suspect key may differ under the current rules."""
    cases, jobs, offers, studies = (
        apps.get_model("annotation", name).objects.using(schema_editor.connection.alias)
        for name in ("Case", "Job", "Offer", "Study")
    )
    tie_requests = offers.filter(Q(cohort__role="adjudicating") | Q(extra_reads__gt=0)).values("case_id")
    affected = cases.filter(Q(pk__in=tie_requests) | Q(suspect_key__isnull=False))
    for study in studies.filter(protocol="relevance"):
        case_ids = affected.filter(study=study).order_by("pk").values_list("pk", flat=True)
        for batch in batched(case_ids, 200, strict=False):
            arguments = {"case_ids": list(batch)}
            jobs.create(study=study, queue="default", function="rebuild_consensus", arguments=arguments)


class Migration(migrations.Migration):
    dependencies = [("annotation", "0004_identifier_confirmation")]

    operations = [
        migrations.AddField(
            model_name="cohort",
            name="has_default_target",
            field=models.BooleanField(
                default=False, help_text="`read_target` was filled in because the role or selection requires one."
            ),
        ),
        migrations.AddField(
            model_name="offer",
            name="extra_reads",
            field=models.PositiveSmallIntegerField(
                default=0, help_text="The part of `target` that was requested to settle ties."
            ),
        ),
        migrations.RunPython(record_extra_reads, migrations.RunPython.noop),
        migrations.RunPython(enqueue_consensus_rebuilds, migrations.RunPython.noop),
    ]
