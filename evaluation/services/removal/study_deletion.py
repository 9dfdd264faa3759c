"""Deleting a draft study, with its files."""

import shutil
from contextlib import suppress
from functools import partial
from typing import Any

from django.db import connection, transaction
from django.db.models import Exists, OuterRef, QuerySet

from annotation import jobs
from annotation.database import list_ids
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Changeset, Membership, Read, Reader, Role, Study, Tag, User
from annotation.services import audit, figure_files
from annotation.services.consensus import offers
from annotation.services.imports import changesets
from annotation.services.imports.uploads import delete_uploads
from annotation.services.participants.withdrawal import erase_user_from_study
from evaluation.models import ModelResult, Publication


def get_deletion_blocking_reason(study: Study) -> str:
    if study.status != Study.Status.DRAFT:
        return f"Only a draft can be deleted, and {study.slug} is {study.status}."
    if Read.objects.filter(reader__in=study.readers.exclude(origin=Reader.Origin.IMPORTED), imported=False).exists():
        return f"{study.slug} cannot be deleted: physicians have worked on its cases."
    if Publication.objects.filter(release__study=study).exclude(state=Publication.State.FAILED).exists():
        return f"{study.slug} cannot be deleted: one of its releases has been sent for publishing."
    return ""


def _filter_physicians_without_other_study(study: Study) -> QuerySet[User]:
    other_memberships = Membership.objects.filter(user=OuterRef("pk")).exclude(study=study)
    physicians = User.objects.filter(memberships__study=study, memberships__role=Role.PHYSICIAN, is_operator=False)
    return physicians.exclude(Exists(other_memberships))


def count_study_contents(study: Study) -> dict[str, int]:
    """Return the nonzero counts of what deleting `study` removes, by plural noun."""
    counts = {
        "cases": study.cases.count(),
        "imported reads": Read.objects.filter(case__study=study).count(),
        "model runs": study.model_runs.count(),
        "releases": study.releases.count(),
        "open invitations": study.invitations.filter(accepted_at=None).count(),
        "readers, with their consents and questionnaire answers": study.readers.count(),
        "accounts of physicians who are in no other study": _filter_physicians_without_other_study(study).count(),
    }
    return {noun: count for noun, count in counts.items() if count}


def _lock_deletable_study(study: Study) -> Study:
    offers.lock_study(study.pk)
    if not (current := Study.objects.filter(pk=study.pk).first()):
        raise InvalidInputError(f"The study {study.slug} has been deleted already.")
    if reason := get_deletion_blocking_reason(current):
        raise InvalidInputError(reason)
    return current


def delete_draft_study(*, study: Study) -> None:
    """Delete `study`. Its audit events stay in the site's log, without a study."""
    with transaction.atomic():
        _lock_deletable_study(study)
    # The large tables are emptied in short transactions, because other studies' readers wait for each on SQLite.
    with changesets.lock_imports(study):
        changeset = Changeset.objects.create(study=study)
        tables: list[QuerySet[Any]] = [model.objects.filter(case__study=study) for model in (Read, Tag, ModelResult)]
        for rows in (*tables, study.offers.all(), study.cases.all(), study.imports.all()):
            changesets.stage_removal(changeset, rows.model, list_ids(rows))
        with transaction.atomic():
            _lock_deletable_study(study)
            changesets.commit_changeset(changeset)
            study.pending_changes.all().delete()
            jobs.enqueue_job("delete_study", study)
    _delete_remaining_rows(study)


def finish_study_deletion(study: Study) -> None:
    """Resume `delete_draft_study` after its commit, unless the emptied study has got new cases since."""
    with suppress(InvalidInputError):
        with changesets.lock_imports(study):
            is_empty = not study.cases.exists()
        if is_empty:
            _delete_remaining_rows(study)


@transaction.atomic
def _delete_remaining_rows(study: Study) -> None:
    offers.lock_study(study.pk)
    if not Study.objects.filter(pk=study.pk).exists():
        return
    current = _lock_deletable_study(study)
    delete_uploads(study.uploads.all())
    for release in study.releases.all():
        transaction.on_commit(partial(shutil.rmtree, release.directory, ignore_errors=True))
    Read.including_hidden.filter(case__study=study).only("pk").delete()
    for user in _filter_physicians_without_other_study(study):
        erase_user_from_study(study, user)
    with connection.cursor() as cursor:
        # A study's cache keys are `:VERSION:NAME:STUDY_ID:…`, and the cache API cannot list keys.
        for name in ("result", "identifiers", "figures", "report"):
            cursor.execute("DELETE FROM cache WHERE cache_key LIKE %s", [f"%:{name}:{study.pk}:%"])
    audit.record_audit_event(None, "study.deleted", study_id=study.pk)
    figure_files.delete_figure_files_on_commit(
        figure_files.list_figure_hashes(Case.including_hidden.filter(study=study))
    )
    current.delete()
