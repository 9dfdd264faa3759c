from annotation.services.consensus.offers import increment_revisions
from annotation.services.moderation.retirement import retire_case
from evaluation.services.reports import report_cache
from harness.study_simulation import StudySimulation


def test_distances_built_alone_equal_those_of_the_report(study):
    StudySimulation(study, cases=35, models=2)
    distances, case_sd = report_cache.get_or_enqueue_model_distances(study), report_cache.get_lead_case_sd(study)
    assert report_cache.REPORT_CACHE.load(study) is None
    assert len(distances.content) == 4
    assert distances.content == report_cache.build_report(study)[1].content
    assert case_sd and case_sd == report_cache.get_lead_case_sd(study)


def test_recent_distances_are_reused_until_an_admin_acts(study, monkeypatch):
    monkeypatch.setattr(report_cache, "MAX_ALWAYS_CURRENT_CASE_COUNT", 0)
    StudySimulation(study, cases=3, models=1)
    first, case = report_cache.get_or_enqueue_model_distances(study), study.cases.earliest("pk")
    increment_revisions([case.pk])
    assert report_cache.get_or_enqueue_model_distances(study).built_at == first.built_at
    retire_case(case=case)
    assert report_cache.get_or_enqueue_model_distances(study).built_at > first.built_at
