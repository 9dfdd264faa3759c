"""Publishing a release, and recording each attempt as a `Publication`.

Uploads run on a thread, not as jobs: job arguments are stored in the database, and a token must stay in
process memory. An upload that a restart interrupts is therefore not resumed.
"""

import logging
import re
import threading
import traceback

from django.conf import settings
from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.views.decorators.debug import sensitive_variables
lazy from huggingface_hub import get_token

from annotation.database import lock_rows
from annotation.domain.exceptions import InvalidInputError
from annotation.jobs.queue import LEASE_DURATION, start_periodic_thread
from annotation.models import User
from annotation.services import audit
from evaluation.models import Publication, Release
from evaluation.services.releases import redaction, validation
lazy from evaluation.datasets import hub_upload

log = logging.getLogger(__name__)

_REPOSITORY_SEGMENT = r"\w(?:[\w.-]{0,94}\w)?"
_REPOSITORY_PATTERN = re.compile(rf"(?!.*(?:--|\.\.|\.git$)){_REPOSITORY_SEGMENT}/{_REPOSITORY_SEGMENT}", re.ASCII)
_INTERRUPTED_MESSAGE = "The upload was cut off, perhaps by a restart. Try again."


def validate_repository_name(name: str) -> None:
    # The message omits `name`, which may be a token pasted into the wrong field.
    if not _REPOSITORY_PATTERN.fullmatch(name):
        raise InvalidInputError("Name the repository as OWNER/NAME, such as my-lab/pilot.")


@sensitive_variables()
def clean_hub_token(text: str) -> str:
    """Validate the format, so that a mistyped password is neither sent nor quoted in an invalid-header error."""
    if not re.fullmatch(r"hf_[!-~]{5,4000}", token := text.strip()):
        raise InvalidInputError("That is no Hugging Face token: it is one long word, which starts with hf_.")
    return token


def get_server_hub_token() -> str | None:
    """Return the token from `hf auth login` or HF_TOKEN."""
    return get_token()


def can_use_server_hub_token(user: User) -> bool:
    """Allow only operators, since the server's token may have write access beyond the study's repository."""
    return user.is_operator and not settings.DEMO


def expire_and_list_hub_uploads(release: Release) -> QuerySet[Publication]:
    """Mark the publications whose heartbeat has expired as failed, and return all of them, newest first."""
    expired = release.publications.filter(state=Publication.State.SENDING, seen_at__lt=timezone.now() - LEASE_DURATION)
    if expired.exists():
        expired.update(state=Publication.State.FAILED, error=_INTERRUPTED_MESSAGE)
    return release.publications.order_by("-pk")


def create_hub_upload_record(*, release: Release, repository: str, public: bool, overwrite: bool) -> Publication:
    validate_repository_name(repository)
    if reason := validation.find_publishing_error(release):
        raise InvalidInputError(reason)
    with transaction.atomic():
        lock_rows(Release.objects.filter(pk=release.pk))
        if expire_and_list_hub_uploads(release).filter(state=Publication.State.SENDING).exists():
            raise InvalidInputError(f"{release.name} is being published already. Wait for that to end.")
        flags = {"public": public, "overwrite": overwrite}
        publication = release.publications.create(repository=repository, **flags)
        audit.record_audit_event(
            release.study, "publication.started", release=release.pk, publication=publication.pk, **flags
        )
    return publication


@sensitive_variables()
def run_hub_upload(publication: Publication, token: str) -> None:
    """Upload synchronously, and store the outcome in `publication`."""
    release, row = publication.release, Publication.objects.filter(pk=publication.pk)
    upload = hub_upload.UploadRequest(
        publication.repository,
        publication.public,
        redaction.get_public_slug(release.study),
        release.name,
        release.directory,
        release.checksums,
        publication.overwrite,
        study_aliases=(release.study.slug, redaction.get_anonymous_study_slug(release.study)),
    )
    finished = threading.Event()
    start_periodic_thread(LEASE_DURATION / 3, lambda: row.update(seen_at=timezone.now()), until=finished)
    outcome = {"state": Publication.State.FAILED, "error": _INTERRUPTED_MESSAGE}
    try:
        result = hub_upload.upload_release(upload, token)
        outcome = {"state": Publication.State.PUBLISHED, "error": "", "commit": result.commit, "url": result.url}
    except InvalidInputError as error:
        outcome["error"] = str(error)
    except Exception as error:
        log.error("Publishing failed\n%s", "".join(traceback.format_exception(error)).replace(token, "..."))
        outcome["error"] = f"An unexpected {type(error).__name__} stopped the upload. The log has more."
    finally:
        finished.set()
        with transaction.atomic():
            row.update(**outcome)
            action = f"publication.{outcome['state']}"
            audit.record_audit_event(release.study, action, release=release.pk, publication=publication.pk)
    publication.refresh_from_db()


@sensitive_variables()
def start_hub_upload(
    *,
    release: Release,
    user: User,
    repository: str,
    public: bool = False,
    overwrite: bool = False,
    token: str = "",
    use_server_login: bool = False,
) -> Publication:
    """Create a publication and, on commit, start its upload on a thread of this process."""
    if use_server_login:
        if not can_use_server_hub_token(user):
            raise InvalidInputError("Only the site's operator may use the server's login. Give a token of your own.")
        if token:
            raise InvalidInputError("Give a token or use the server's login, not both.")
        if not (token := get_server_hub_token() or ""):
            raise InvalidInputError("The server has no Hugging Face login. Give a token.")
    if not token:
        raise InvalidInputError("Give a Hugging Face token that may write to the repository.")
    token = clean_hub_token(token)
    publication = create_hub_upload_record(release=release, repository=repository, public=public, overwrite=overwrite)

    def run_upload() -> None:
        try:
            run_hub_upload(Publication.objects.get(pk=publication.pk), token)
        finally:
            connection.close()

    transaction.on_commit(threading.Thread(target=run_upload, name="publishing", daemon=True).start)
    return publication
