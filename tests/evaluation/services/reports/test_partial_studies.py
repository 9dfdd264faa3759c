"""Reports of studies in which a random part of the data is missing."""

import random
from xml.etree import ElementTree

import pytest

from annotation.models import Read
from annotation.services.studies.lifecycle import create_study
from evaluation.models import ModelResult
from evaluation.reports import charts, terminal
from evaluation.services.reports import disagreement_cache, rendering
from harness.study_simulation import StudySimulation


def sample_random_rows(rows, rng):
    share = rng.choice([0, 0, 0.3, 0.7, 1])
    return rows.filter(pk__in=[row.pk for row in rows.order_by("pk") if rng.random() < share])


@pytest.mark.parametrize("seed", range(8))
def test_partial_study_report_has_only_finite_statistics(db, seed):
    rng = random.Random(seed)
    study = create_study(slug="s", rule=rng.choice(["majority", "mean"]), min_reads=rng.randint(1, 3))
    StudySimulation(study, cases=rng.choice([1, 3, 14]), models=rng.randint(0, 2), seed=seed)
    sample_random_rows(Read.objects.all(), rng).delete()
    for read in sample_random_rows(Read.objects.all(), rng):
        read.labels = [rng.choice([None, "high"])] * len(read.labels)
        read.save()
    for field in ("context_scores", "self_reports", "perplexities"):
        sample_random_rows(ModelResult.objects.all(), rng).update(**{field: []})
    sample_random_rows(ModelResult.objects.all(), rng).update(status=rng.choice(["unparsed", "failed"]), answer="")
    sample_random_rows(study.cases.exclude(derivation__isnull=True), rng).update(
        derivation={"relevant": [1], "stale": True}
    )

    report = disagreement_cache.get_or_build_logistic_report(study)
    assert "NaN" not in rendering.render_report_json(report)
    document = rendering.build_report_document(study, report)
    assert not {"nan", "nan%", "inf"} & set(terminal.render_report_text(document).split())
    for section in document.sections.values():
        assert section.sentence
        if svg := charts.render_standalone_chart(document, section):
            root = ElementTree.fromstring(svg)
            dots = [float(element.get("cx")) for element in root if element.get("cx")]
            assert all(0 <= x <= charts.WIDE_LAYOUT.right for x in dots)
