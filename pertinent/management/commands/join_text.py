from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from annotation.domain.text import format_count, format_quoted
from annotation.parsers.hub_download import download_if_hf_uri
from annotation.parsers.mapping_arguments import parse_mapping_arguments
from annotation.parsers.release_location import open_release
from evaluation.datasets import text_join
from evaluation.datasets.figure_join import FigureJoiner
from pertinent.management.base import SiteCommand
from pertinent.management.import_command import add_mapping_arguments


class Command(SiteCommand):
    help = "Copy a published release, with the text and figures that it withholds joined back from your own files."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("release", metavar="RELEASE", help="its directory or zip file, or hf://datasets/OWNER/NAME[@TAG]")
        add("sources", metavar="SOURCE", nargs="+", help="a file of cases, in a format that import_cases accepts")
        add("out", metavar="OUT", type=Path, help="a new output directory")
        add_mapping_arguments(parser)
        add("--answer-base", type=int, choices=(0, 1), help="the number of the first option, for numeric keys")
        add(
            "--figure-directory",
            type=Path,
            metavar="DIRECTORY",
            help="a directory or zip of images, under any names, besides those that SOURCE holds or names",
        )

    def handle(self, release: str, sources: list[str], out: Path, **options: Any) -> None:
        text_join.require_empty_output_directory(out)
        mapping_options, source_cases = parse_mapping_arguments(options), []
        with open_release(release) as release_reader:
            figures = FigureJoiner(release_reader)
            if options["figure_directory"]:
                figures.add_image_directory(options["figure_directory"])
            for source in sources:
                with download_if_hf_uri(source) as path:
                    source_cases += text_join.parse_source_dataset_cases(
                        release_reader, path, mapping_options, options["answer_base"], figures
                    )
            result = text_join.restore_withheld_release_text(release_reader, source_cases, figures, out)
        for source, count in sorted(result.missing_counts.items()):
            self.write_stderr(
                f"Still without text: {count:,} of {format_quoted(source) if source else 'no named source'}."
            )
        if result.key_mismatch_ids:
            mismatches, example = format_count(len(result.key_mismatch_ids), "case"), result.key_mismatch_ids[0]
            self.write_stderr(
                f"Warning: the source has another key for {mismatches}, such as {format_quoted(example)}. "
                "The release's is kept: check the order of the options."
            )
        if missing_count := figures.withheld_count - figures.joined_count:
            self.write_stderr(
                f"Still without an image: {format_count(missing_count, 'figure')}. "
                "Name the directory of the source's unedited files with --figure-directory."
            )
        if figures.missing_caption_count:
            figure_count = format_count(figures.missing_caption_count, "figure")
            self.write_stderr(f"Warning: the source lacks the caption that readers saw of {figure_count}.")
        total = result.joined_count + result.missing_counts.total()
        parts = [f"the text of {result.joined_count:,} of {format_count(total, 'restricted case')}"] if total else []
        if figures.withheld_count:
            parts.append(f"{figures.joined_count:,} of {format_count(figures.withheld_count, 'withheld figure')}")
        self.stdout.write(f"Joined {' and '.join(parts)} into {out}.")
