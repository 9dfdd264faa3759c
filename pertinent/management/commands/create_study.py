from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from annotation.domain import protocols
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Study
from annotation.services.studies.lifecycle import create_study
from pertinent.management.base import SiteCommand


def _read_markdown_file(path: Path | None) -> str:
    try:
        return path.read_text(encoding="utf-8-sig") if path else ""
    except UnicodeDecodeError:
        raise InvalidInputError(f"{path} is not UTF-8 text.") from None


class Command(SiteCommand):
    help = "Create a study."
    creates_site = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("slug", metavar="STUDY", help="a short name, used in commands and URLs")
        add("--title", default="", help="the name that readers see")
        add("--protocol", choices=protocols.PROTOCOLS, default=protocols.RELEVANCE)
        add("--reads", type=int, default=3, help="target number of counted reads per case (default: 3)")
        add("--min-reads", type=int, help="counted reads required for a consensus (default: --reads)")
        add("--attempts", type=int, help="attempts before a case is set aside (default: 8, for 3 reads)")
        add(
            "--stopping",
            choices=Study.Stopping.values,
            default=Study.Stopping.EARLY_STOPPING.value,
            help="set a case aside once a consensus is very unlikely, or only after --attempts (default: early)",
        )
        add("--rule", choices=Study.Rule.values, default=Study.Rule.MAJORITY)
        add(
            "--table-units",
            choices=Study.TableUnits.values,
            default=Study.TableUnits.TABLE,
            help="label a table as a whole, or row by row (default: table)",
        )
        add("--instructions", type=Path, metavar="FILE", help="Markdown, read before the first case")
        add("--guide", type=Path, metavar="FILE", help="Markdown guide to the labels, shown beside each case")

    def handle(self, **options: Any) -> None:
        field_names = ("slug", "title", "protocol", "reads", "min_reads", "attempts", "rule", "table_units")
        study = create_study(
            **{name: options[name] for name in field_names},
            stopping=options["stopping"],
            instructions=_read_markdown_file(options["instructions"]),
            guide=_read_markdown_file(options["guide"]),
        )
        self.stdout.write(f"Created the {study.protocol} study {study.slug}.")
