import signal
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import UNSTORABLE_PATTERN
from annotation.models import Study
from annotation.services.studies.lifecycle import find_study
from pertinent.operations import auto_migrate

DJANGO_OPTIONS = {
    "--version",
    "--verbosity",
    "--settings",
    "--pythonpath",
    "--traceback",
    "--no-color",
    "--force-color",
    "--skip-checks",
}


def _validate_argument_encoding(options: dict[str, Any]) -> None:
    """Reject string arguments with lone surrogates, which is how Python decodes bytes that are not UTF-8."""
    for value in options.values():
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and UNSTORABLE_PATTERN.search(text):
                raise InvalidInputError(f"{text[:60]!r} is not UTF-8 text. Check the terminal's encoding.")


class SiteCommand(BaseCommand):
    """Migrates the database first, and reports expected errors in one line instead of a traceback."""

    requires_system_checks: list[str] = []
    suppressed_base_arguments = DJANGO_OPTIONS
    needs_database = True
    creates_site = False

    def run_from_argv(self, argv: list[str]) -> None:
        # By default these signals skip `finally` blocks, which delete temporary copies of the site's data.
        for signal_number in signal.Signals:
            if signal_number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(signal_number) == signal.SIG_DFL:
                signal.signal(signal_number, signal.default_int_handler)
        super().run_from_argv(argv)

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            _validate_argument_encoding(options)
            if self.needs_database:
                if not self.creates_site:
                    auto_migrate.require_initialized_database()
                auto_migrate.initialize_site_and_migrate()
            return super().execute(*args, **options)
        except (InvalidInputError, OSError) as error:
            raise CommandError(error) from error
        except MemoryError:
            raise CommandError("There is not enough memory. An import needs up to 500 MB.") from None
        except DatabaseError as error:
            raise CommandError(f"Database error: {' '.join(str(error).split())}") from error
        except KeyboardInterrupt:
            raise CommandError("Interrupted.", returncode=130) from None

    def write_stderr(self, message: str) -> None:
        """Write progress or a warning to stderr, so that stdout contains only the result."""
        self.stderr.write(message, style_func=str)


class StudyCommand(SiteCommand):
    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        study_parser = ArgumentParser(add_help=False)
        study_parser.add_argument("slug", metavar="STUDY")
        return super().create_parser(prog_name, subcommand, parents=[study_parser], **kwargs)

    def handle(self, slug: str, **options: Any) -> None:
        self.handle_study(find_study(slug), **options)

    def handle_study(self, study: Study, /, *args: Any, **options: Any) -> None:
        raise NotImplementedError
