from argparse import ArgumentParser
from typing import Any

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_count, format_quoted
from annotation.services.consensus.changes import apply_pending_changes
from annotation.services.moderation import reopening
from annotation.services.studies.lifecycle import find_study
from pertinent.management.base import SiteCommand


class Command(SiteCommand):
    help = "Give the set-aside cases in a study's queue more attempts."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("slug", metavar="STUDY")
        add("--case", action="append", metavar="ID", help="only this case, even if dismissed; may be repeated")
        add("--source", help="only the cases of this source")
        add(
            "--attempts", type=int, default=reopening.DEFAULT_EXTRA_ATTEMPTS, help="more attempts for each (default: 4)"
        )

    def handle(self, **options: Any) -> None:
        study, case_ids = find_study(options["slug"]), None
        if names := options["case"]:
            cases = dict(study.cases.filter(external_id__in=names).values_list("pk", "external_id"))
            if unknown_names := set(names) - set(cases.values()):
                raise InvalidInputError(f"{study.slug} has no case {format_quoted(min(unknown_names))}.")
            case_ids = list(cases)
        case_count = reopening.reopen_set_aside_cases(
            study=study, case_ids=case_ids, source=options["source"], attempts=options["attempts"]
        )
        apply_pending_changes(study)
        self.stdout.write(f"Reopened {format_count(case_count, 'case')}.")
