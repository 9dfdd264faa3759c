from argparse import ArgumentParser
from typing import Any

from annotation import jobs
from annotation.models import Cohort, Study
from evaluation.perturbations.pruning import REPEAT
from evaluation.services.runs.wait import wait_for_variant_inference
from evaluation.services.variants.second_round import open_round
from pertinent.management.base import StudyCommand


class Command(StudyCommand):
    help = "Open a variant to a cohort for answer-only reads, with the unchanged cases as their baseline."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("variant", metavar="VARIANT")
        add("--cohort", metavar="NAME", help="created if it does not exist (default: physicians)")
        add("--reads", type=int, default=3, help="target number of answers per case, correct or not (default: 3)")
        add("--sample", type=int, metavar="N", help="open N of the cases, sampled with --seed")
        add("--seed", type=int, default=0)

    def handle_study(self, study: Study, /, **options: Any) -> None:
        jobs.drain_queue(study)
        round_options = {"read_target": options["reads"], "sample_size": options["sample"], "seed": options["seed"]}
        summary = open_round(
            study=study, variant=options["variant"], cohort=options["cohort"] or Cohort.DEFAULT_NAME, **round_options
        )
        self.stdout.write(str(summary))
        wait_for_variant_inference(study, REPEAT)
