from argparse import ArgumentParser
from dataclasses import replace
from typing import Any

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Study
from annotation.services.studies.phi_screening import describe_phi_withheld_count
from evaluation.inference.endpoints import ExternalEndpointError
from evaluation.inference.run_settings import DEFAULT_SETTINGS, resolve_local_model_path
from evaluation.models import ModelResult, ModelRun
from evaluation.services.runs import estimates, outputs, scheduling, stored_responses, wait
from evaluation.services.runs.creation import find_or_build_model_run, get_or_create_model_run
from evaluation.services.runs.progress import list_run_progress
from pertinent.management.base import StudyCommand
from pertinent.run_arguments import add_run_arguments, select_run_settings


class Command(StudyCommand):
    help = "Attach a model and score the study. Run the command again to resume and to retry failed cases."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--model", required=True, metavar="ID", help="a Hub ID, a directory, or an endpoint's model")
        add("--limit", type=int, metavar="N", help="score N more cases now, those with a consensus first")
        add_run_arguments(parser)
        add("--dry-run", action="store_true", help="print the requests and tokens needed; send and store nothing")

    def handle_study(self, study: Study, /, **options: Any) -> None:
        if options["limit"] is not None and options["limit"] < 0:
            raise InvalidInputError("--limit cannot be negative.")
        arguments = {
            "study": study,
            "model": resolve_local_model_path(options["model"], options["endpoint"]),
            "endpoint": options["endpoint"],
            "settings": replace(DEFAULT_SETTINGS, **select_run_settings(options)),
        }
        if options["dry_run"]:
            self.print_estimate(find_or_build_model_run(**arguments), options["limit"])
            return
        jobs.drain_queue(study)
        existing_run_ids = set(study.model_runs.values_list("pk", flat=True))
        try:
            run = get_or_create_model_run(**arguments, allow_external=options["send_outside"])
        except ExternalEndpointError as error:
            raise InvalidInputError(f"{error} Add --send-outside to agree.") from None
        try:
            self.score_cases(run, options["limit"])
        except InvalidInputError:
            # Do not keep a new run for a mistyped model ID.
            is_paused = study.model_runs.filter(pk=run.pk, paused=True).exists()
            can_resume = is_paused or stored_responses.has_stored_responses(run)
            if run.pk not in existing_run_ids and not can_resume and scheduling.is_model_run_empty(run):
                scheduling.delete_empty_model_run(run)
            raise
        self.print_summary(run)

    def print_estimate(self, run: ModelRun, limit: int | None) -> None:
        estimate = estimates.estimate_model_run(run, limit=limit, include_failed=limit is None)
        self.stdout.write(f"{run.name}: {estimate.summary}")
        if not estimate.settings.requests_context_scores:
            self.stdout.write("Context scores are off. Add --context-scores to include them.")
        self.stdout.write("Nothing was sent or stored.")

    def score_cases(self, run: ModelRun, limit: int | None) -> None:
        if limit is None:
            scheduling.retry_failed_cases(run)
        wait.wait_for_model_results(run, scheduling.start_model_run(run, limit=limit))

    def print_summary(self, run: ModelRun) -> None:
        [progress] = list_run_progress(run.study, pk=run.pk)
        unanswered_text = "".join(f", {count:,} {kind}" for kind, count in progress.unanswered_counts.items())
        done_text = f"{progress.done_count:,} of {progress.total_count:,} {progress.unit}"
        self.stdout.write(f"{run.name} is attached, and has done {done_text}{unanswered_text}.")
        for name, description in outputs.describe_run_outputs(progress.run).items():
            self.stdout.write(f"  {name.capitalize()}: {description}")
        for line in outputs.describe_missing_outputs(progress.run):
            self.stdout.write(line)
        if progress.withheld_count:
            self.stdout.write(describe_phi_withheld_count(progress.withheld_count))
        if failure := run.results.filter(status=ModelResult.Status.FAILED).order_by("pk").first():
            name = failure.case.external_id + ("" if run.study.is_relevance else f" ({failure.question})")
            raise InvalidInputError(f"{progress.failed_count:,} failed. The first, {name}: {failure.error}")
