from argparse import ArgumentParser
from typing import Any

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Study
from evaluation.inference.endpoints import ExternalEndpointError
from evaluation.inference.run_settings import resolve_local_model_path
from evaluation.models import UnmadeVariant
from evaluation.perturbations.kinds import MODEL_WRITTEN_KINDS, PERTURBATIONS
from evaluation.services.runs.wait import wait_for_variant_inference
from evaluation.services.variants import capacity, dispatch, llm_scheduling
from evaluation.services.variants.persistence import PerturbationSummary, filter_unmade_variants
from pertinent.management.base import StudyCommand

_MAX_LISTED_CASE_COUNT = 20


class Command(StudyCommand):
    help = "Perturb the cases, or prune them by the consensus. Run the command again to resume."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        pruning_kinds = "relevant, irrelevant, random or top:MODEL"
        add("kind", metavar="KIND", help=f"{', '.join(PERTURBATIONS)}; in a relevance study also {pruning_kinds}")
        add("--seed", type=int, default=0, help="for `random`, ties in `top:MODEL`, and the writing model")
        add("--model", default="", metavar="ID", help=f"the model that writes {', '.join(MODEL_WRITTEN_KINDS)}")
        add("--endpoint", default="", metavar="NAME", help="a model server that the operator defined")
        add("--send-outside", action="store_true", help="agree to send the cases to an external service")

    def handle_study(self, study: Study, /, **options: Any) -> None:
        jobs.drain_queue(study)
        kind = options["kind"]
        try:
            summary = dispatch.create_or_enqueue_variants(
                study=study,
                kind=kind,
                seed=options["seed"],
                model=resolve_local_model_path(options["model"], options["endpoint"]),
                endpoint=options["endpoint"],
                allow_external=options["send_outside"],
            )
        except ExternalEndpointError as error:
            raise InvalidInputError(f"{error} Add --send-outside to agree.") from None
        if isinstance(summary, PerturbationSummary) and kind in MODEL_WRITTEN_KINDS:
            summary = self.wait_for_generation(study, summary)
        self.stdout.write(str(summary))
        wait_for_variant_inference(study, kind)
        if isinstance(summary, PerturbationSummary):
            self.print_summary(study, summary)

    def wait_for_generation(self, study: Study, summary: PerturbationSummary) -> PerturbationSummary:
        try:
            return llm_scheduling.wait_for_variant_generation(study, summary)
        except InvalidInputError:
            # Cancel the jobs, or a mistyped model ID would be retried indefinitely.
            llm_scheduling.cancel_variant_generation(writer=study.writers.get(variant=summary.variant))
            raise

    def print_summary(self, study: Study, summary: PerturbationSummary) -> None:
        rows = filter_unmade_variants(study).filter(variant=summary.variant)
        rows = rows.exclude(status=UnmadeVariant.Status.GENDERLESS)
        for row in rows.select_related("original").order_by("original_id")[:_MAX_LISTED_CASE_COUNT]:
            self.write_stderr(f"{row.original.external_id!r}: {row.reason}")
        if summary.pending_review_count or summary.held_count + summary.failed_count > _MAX_LISTED_CASE_COUNT:
            self.write_stderr("Review them, and see what was not made, under Variants on the study's page.")
        if message := capacity.describe_required_reader_count(study):
            self.write_stderr(message)
        if summary.failed_count and summary.variant in MODEL_WRITTEN_KINDS:
            raise InvalidInputError(f"{summary.failed_count:,} could not be written. Run the command again to retry.")
