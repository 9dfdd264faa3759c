import sys
from argparse import ArgumentParser
from getpass import getpass
from typing import Any

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.release_schema import FORMATS
from annotation.domain.text import format_count
from annotation.models import Study
from annotation.services.studies.phi_screening import describe_phi_withheld_count
from evaluation.models import Publication, Release
from evaluation.services.releases import publications
from evaluation.services.releases.lifecycle import get_or_build_current_release
from pertinent.management.base import StudyCommand


class Command(StudyCommand):
    help = "Publish a release as a dataset on the Hugging Face Hub. It is private unless you add --public."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add, add_exclusive = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
        add("repository", metavar="OWNER/NAME", help="created if it does not exist")
        add("--public", action="store_true", help="let anyone download it")
        add_exclusive("--release", metavar="NAME", help="an existing release (default: one of the current data)")
        add_exclusive("--format", choices=FORMATS, default="parquet", help="for a new release (default: parquet)")
        add(
            "--with-free-text",
            action="store_true",
            help="in a new release, keep readers' free text where the case's text is published",
        )
        add("--overwrite", action="store_true", help="replace files that others wrote or edited")
        add("--ask-token", action="store_true", help="read a token from the terminal or stdin; it is not stored")

    def handle_study(self, study: Study, /, **options: Any) -> None:
        publication_options = {name: options[name] for name in ("repository", "public", "overwrite")}
        publications.validate_repository_name(publication_options["repository"])
        token = publications.clean_hub_token(_read_hub_token(ask=options["ask_token"]))
        if name := options["release"]:
            release = _get_release_by_name(study, name)
        else:
            release = get_or_build_current_release(study, options["format"], with_free_text=options["with_free_text"])
        if options["with_free_text"] and not release.with_free_text:
            raise InvalidInputError(f"{release.name} was made without free text. Omit --release to create a new one.")
        publication = publications.create_hub_upload_record(release=release, **publication_options)
        visibility = "public" if publication.public else "private"
        if release.image_count:
            self.write_stderr(
                f"Warning: {release.name} holds {format_count(release.image_count, 'image')}. Images are not screened "
                "for burnt-in patient identifiers or faces. The release's page shows them."
            )
        self.write_stderr(f"Sending {release.name} to {publication.repository} ({visibility})...")
        publications.run_hub_upload(publication, token)
        if publication.state != Publication.State.PUBLISHED:
            raise InvalidInputError(f"{publication.error} Release {release.name} is kept.")
        self.stdout.write(f"Published {release.name} of {study.slug} ({visibility}): {publication.url}")
        if release.withheld_count:
            self.stdout.write(describe_phi_withheld_count(release.withheld_count))


def _read_hub_token(*, ask: bool) -> str:
    """Return the stored token or read one. It is never an argument, which shell history and `ps` would expose."""
    if not ask and (stored_token := publications.get_server_hub_token()):
        return stored_token
    if sys.stdin.isatty():
        try:
            return getpass("Hugging Face token, for this once: ")
        except EOFError:
            raise InvalidInputError("No token was given.") from None
    if ask:
        return sys.stdin.readline()
    raise InvalidInputError("There is no Hugging Face login. Run `hf auth login`, set HF_TOKEN, or add --ask-token.")


def _get_release_by_name(study: Study, name: str) -> Release:
    if release := study.releases.filter(name__iexact=name).first():
        return release
    raise InvalidInputError(f"{study.slug} has no release {name!r}. Omit --release to create one.")
