"""Readers who join through a panel link: sign-up, approval and the completion code."""

import re
from collections.abc import Collection, Mapping

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from annotation.domain.exceptions import InvalidInputError
from annotation.models import PanelLink, Question, Read, Reader, Role, Study, User
from annotation.services import audit
from annotation.services.assignment import progress, selection
from annotation.services.consensus import offers
from annotation.services.participants import invitations, panel_links, questionnaires

# In order of precedence, and compared in lower case. The first three are Prolific's, CloudResearch's and MTurk's.
_PARTICIPANT_ID_PARAMETERS = ("prolific_pid", "participantid", "workerid", "participant_id", "participant", "pid")
_PARTICIPANT_ID_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@+=-]{0,99}")
_ERRORS_BY_LINK_STATE = {
    "revoked": "The study's admin has cancelled this link.",
    "expired": "This link has expired.",
    "full": "This study has all the sign-ups that it can take.",
    "closed": "This study has closed.",
}
_EMAIL_IN_USE_MESSAGE = "That address already has an account or an invitation. Sign in, or use the invitation first."


def parse_participant_id(query: Mapping[str, str]) -> str:
    """Return the id in a link's `query`, or "". An unfilled placeholder, such as `{{%PROLIFIC_PID%}}`, is no id."""
    values = {name.lower(): value.strip() for name, value in query.items()}
    candidates = (values.get(name, "") for name in _PARTICIPANT_ID_PARAMETERS)
    return next(filter(_PARTICIPANT_ID_PATTERN.fullmatch, candidates), "")


def get_signup_error(link: PanelLink) -> str:
    """Return why `link` takes no sign-up, or an empty string."""
    state = "closed" if link.study.status == Study.Status.CLOSED else panel_links.get_link_state(link)
    return _ERRORS_BY_LINK_STATE.get(state, "")


def is_participant_signed_up(study: Study, participant_id: str) -> bool:
    return bool(participant_id) and study.readers.filter(participant_id__iexact=participant_id).exists()


@transaction.atomic
def sign_up_participant(*, link: PanelLink, user: User, participant_id: str) -> Reader:
    """Add `user` to the cohort of `link`, pending approval. Save `user` if it is new. Idempotent for a reader."""
    # The lock serializes sign-ups, so that concurrent ones cannot exceed `max_signups`.
    offers.lock_study(link.study_id)
    current = PanelLink.objects.filter(token_hash=link.token_hash).select_related("study", "cohort").first()
    if current is None:
        raise InvalidInputError(_ERRORS_BY_LINK_STATE["revoked"])
    study = current.study
    if user.pk and (reader := study.readers.filter(user=user).first()):
        return reader
    if signup_error := get_signup_error(current):
        raise InvalidInputError(signup_error)
    if not _PARTICIPANT_ID_PATTERN.fullmatch(participant_id):
        raise InvalidInputError("A participant id has up to 100 letters, digits and hyphens, and no spaces.")
    if is_participant_signed_up(study, participant_id):
        raise InvalidInputError("That participant id has already signed up. Sign in to continue.")
    if user.pk is None:
        _save_new_user(user)
    invitations.add_study_member(study=study, user=user, role=Role.PHYSICIAN, cohort=current.cohort)
    row = study.readers.filter(user=user)
    row.update(panel_link=current, participant_id=participant_id, approval=Reader.Approval.PENDING)
    reader = row.get()
    with audit.omit_audit_actor(user):
        audit.record_audit_event(study, "reader.signed_up", reader=reader.pk, cohort=reader.cohort_id)
    return reader


def _save_new_user(user: User) -> None:
    # The address is unverified, and the invitation's owner would replace this account.
    if invitations.filter_valid_invitations(user.email).exists():
        raise InvalidInputError(_EMAIL_IN_USE_MESSAGE)
    try:
        user.save()
    except IntegrityError:
        raise InvalidInputError(_EMAIL_IN_USE_MESSAGE) from None


def filter_signups(study: Study) -> QuerySet[Reader]:
    return study.readers.filter(panel_link__isnull=False, withdrawn_at=None)


def count_pending_signups(study: Study) -> int:
    return filter_signups(study).filter(approval=Reader.Approval.PENDING).count()


def _set_approval(study: Study, readers: QuerySet[Reader], approval: str) -> int:
    if ids := list(readers.values_list("pk", flat=True)):
        readers.update(approval=approval)
        audit.record_audit_event(study, f"reader.{approval}", readers=ids)
    return len(ids)


@transaction.atomic
def approve_signups(*, study: Study, reader_ids: Collection[int]) -> int:
    """Approve pending and rejected sign-ups, and return their number. A rejected one needs room under the cap."""
    offers.lock_study(study.pk)
    readers = filter_signups(study).filter(pk__in=reader_ids, approval__in=Reader.UNAPPROVED)
    rejected = readers.filter(approval=Reader.Approval.REJECTED)
    for link in study.panel_links.filter(readers__in=rejected).distinct():
        if panel_links.count_signups(link) + rejected.filter(panel_link=link).count() > link.max_signups:
            raise InvalidInputError(f"That would exceed the cap of {link.max_signups:,} sign-ups. Raise it first.")
    return _set_approval(study, readers, Reader.Approval.APPROVED)


@transaction.atomic
def reject_signups(*, study: Study, reader_ids: Collection[int]) -> int:
    """Reject pending sign-ups, and return their number. An approved reader may have reads, so is suspended instead."""
    offers.lock_study(study.pk)
    readers = filter_signups(study).filter(pk__in=reader_ids, approval=Reader.Approval.PENDING)
    return _set_approval(study, readers, Reader.Approval.REJECTED)


def _has_earned_completion_code(reader: Reader) -> bool:
    has_finished = progress.has_finished_study(reader)
    if has_finished and questionnaires.filter_unanswered_questions(reader, Question.When.AFTER).exists():
        return False
    # Not `has_finished`, which is false during a pause.
    if selection.get_reader_restriction(reader) == "quota":
        return True
    # Skipping also exhausts the available cases.
    skipped_reads = reader.reads.filter(state=Read.State.SKIPPED).exclude(purpose__in=Read.ONBOARDING_PURPOSES)
    return has_finished and skipped_reads.count() <= selection.filter_reads_toward_quota(reader).count()


def issue_completion_code(reader: Reader) -> str:
    """Return the completion code if `reader` has earned it, else "". It stays earned if cases are added later."""
    if reader.panel_link_id is None or not (reader.completed_at or _has_earned_completion_code(reader)):
        return ""
    if not reader.completed_at:
        Reader.objects.filter(pk=reader.pk, completed_at=None).update(completed_at=timezone.now())
    return PanelLink.objects.get(pk=reader.panel_link_id).completion_code
