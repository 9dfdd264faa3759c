"""Background tasks. Job rows store these task names and keyword parameter names."""

from importlib import import_module

from annotation import jobs
from annotation.models import Study
from evaluation.services.releases import lifecycle
from evaluation.services.removal import study_deletion
from evaluation.services.reports import disagreement_cache, report_cache
from evaluation.services.runs import scoring
from evaluation.services.variants import generation, validation_results
from evaluation.statistics.filters import ReportFilter

# A worker may have to resume the operations that these modules register.
for module_name in ("llm_scheduling", "pruned_variants", "review", "rule_based", "second_round"):
    import_module(f"evaluation.services.variants.{module_name}")


@jobs.register_task("score_cases", on_stop=scoring.store_run_error)
def score_cases(study: Study, *, run_id: int, case_ids: list[int]) -> None:
    scoring.score_cases(study, run_id, case_ids)


@jobs.register_task("write_variants")
def write_variants(study: Study, *, writer_id: int, case_ids: list[int]) -> None:
    generation.generate_llm_variants(study, writer_id, case_ids)


@jobs.register_task("check_stored_variants", queue=jobs.BULK_QUEUE)
def check_stored_variants(study: Study) -> None:
    validation_results.check_stored_variants(study)


@jobs.register_task("refresh_report", queue=jobs.BULK_QUEUE)
def refresh_report(study: Study, *, query: str = "") -> None:
    report_cache.get_or_build_report(study, ReportFilter.from_query(query))


@jobs.register_task("fit_linear_models", queue=jobs.BULK_QUEUE)
def fit_linear_models(study: Study, *, query: str = "") -> None:
    report_filter = ReportFilter.from_query(query)
    disagreement_cache.get_or_build_disagreement_report(study, report_filter)
    disagreement_cache.enqueue_logistic_fits(study, report_filter)


@jobs.register_task("fit_logistic_models", queue=jobs.BULK_QUEUE)
def fit_logistic_models(study: Study, *, may_embed: bool, query: str = "") -> None:
    disagreement_cache.get_or_build_logistic_report(study, ReportFilter.from_query(query), may_embed=may_embed)


@jobs.register_task("build_release", queue=jobs.BULK_QUEUE, on_stop=lifecycle.mark_release_failed)
def build_release(study: Study, *, release_id: int) -> None:
    lifecycle.build_queued_release(study, release_id)


@jobs.register_task("delete_study", queue=jobs.BULK_QUEUE)
def delete_study(study: Study) -> None:
    study_deletion.finish_study_deletion(study)
