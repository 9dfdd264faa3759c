"""`pertinent evaluate`. It is no management command, because it runs without Django and a data directory."""

import json
import re
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.protocols import RELEVANCE
from annotation.domain.release_schema import REPORT_PATH
from evaluation.datasets.result_files import REPORT_HTML_PATH, replace_file
from evaluation.inference.run_settings import get_public_model_name, resolve_local_model_path
from pertinent.run_arguments import add_run_arguments, select_run_settings
lazy from evaluation.benchmark.model_evaluation import evaluate_model
lazy from evaluation.benchmark.release import load_release
lazy from evaluation.benchmark.report import compute_report
lazy from evaluation.reports.terminal import render_sections_text

# The report's sections that set a model beside chance, the physicians and other models.
_SECOND_ROUND_SLUGS = ("variant-relevant", "variant-random", "relevant-against-random")
_RELEVANCE_SLUGS = ("matched", "concordance", "differences", "answers", *_SECOND_ROUND_SLUGS)
_YES_NO_SLUGS = ("f1", "reference", "answers", "sensitivity")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "pertinent evaluate",
        description="Run a model on a release, without a site. Run it again to resume and to retry failed cases.",
    )
    add = parser.add_argument
    add("release", metavar="RELEASE", help="its directory or zip file, or hf://datasets/OWNER/NAME[@TAG]")
    add("--model", required=True, metavar="ID", help="a Hub ID, a directory, or an endpoint's model")
    add("--limit", type=int, metavar="N", help="evaluate N cases and their variants, those with a consensus first")
    add("--output-directory", type=Path, metavar="DIRECTORY", help="(default: results-STUDY-MODEL)")
    add("--json", action="store_true", help="print only the report, as `report --json` does")
    add("--name", help="the model's name in tables and reports")
    add(
        "--second-round",
        action=BooleanOptionalAction,
        default=True,
        help="also ask with only the relevant sentences, and with as many random ones (default: on)",
    )
    add_run_arguments(parser)
    return parser


def run_evaluate_command(arguments: list[str]) -> None:
    options = build_parser().parse_args(arguments)
    try:
        has_failures = _evaluate_and_print(options)
    except (InvalidInputError, OSError) as error:
        sys.exit(f"CommandError: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        sys.exit(130)
    if has_failures:
        sys.exit(1)


def _evaluate_and_print(options: Namespace) -> bool:
    """Return whether the model failed on any case."""
    release = load_release(options.release)
    name = options.name or get_public_model_name(resolve_local_model_path(options.model, options.endpoint))
    default_directory = re.sub(r"[^\w.-]+", "-", f"results-{release.study.slug[:60]}-{name[-60:]}")
    directory = (options.output_directory or Path(default_directory)).expanduser()
    results = evaluate_model(
        release,
        options.model,
        output_directory=directory,
        **{key: getattr(options, key) for key in ("limit", "name", "endpoint", "send_outside", "second_round")},
        **select_run_settings(vars(options)),
    )
    report = compute_report(release, results)
    report_json = json.dumps(report.to_dict(), indent=1)
    for path, text in {REPORT_PATH: f"{report_json}\n", REPORT_HTML_PATH: report.to_html()}.items():
        with replace_file(directory / path) as temporary_path:
            temporary_path.write_text(text, "utf-8")
    comparison_slugs = _RELEVANCE_SLUGS if release.protocol == RELEVANCE else _YES_NO_SLUGS
    slugs = [slug for slug in ("omitted-figures", *comparison_slugs) if slug in report.sections]
    print(report_json if options.json else render_sections_text(report.document, slugs), flush=True)
    print(f"Saved the tables, provenance and whole report of {results.name} in {directory}.", file=sys.stderr)
    return bool((results.model_answers["status"] == "failed").any())
