import re
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import IntegrityError, transaction
from django.db.models import F, Max
from django.db.models.functions import Greatest

from annotation import jobs
from annotation.database import list_ids
from annotation.domain import protocols
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.stopping import EARLY
from annotation.models import Case, Cohort, Job, Membership, Offer, Read, Role, Study, User
from annotation.services import audit
from annotation.services.assignment.selection import grade_qualifying_set, lock_unqualified_readers
from annotation.services.consensus import changes, offers
from annotation.services.consensus.operations import register_operation
from annotation.services.studies import hours_budget
from annotation.services.studies.questions import validate_study_questions

Status = Study.Status

SETTING_FIELDS = (
    "title",
    "instructions",
    "guide",
    "contact",
    "questions",
    "read_target",
    "min_reads",
    "attempt_cap",
    "stopping",
    "rule",
    "table_units",
    "pass_mark",
    "repeat_share",
    "repeat_delay",
    "hours_budget",
)
_STATUS_TRANSITIONS: dict[str, tuple[str, ...]] = {
    Status.DRAFT: (Status.OPEN,),
    Status.OPEN: (Status.PAUSED, Status.CLOSED),
    Status.PAUSED: (Status.OPEN, Status.CLOSED),
    Status.CLOSED: (Status.OPEN,),
}


def can_create_studies(user: User) -> bool:
    return user.is_operator or user.memberships.filter(role=Role.ADMIN, active=True).exists()


def create_study(
    *,
    slug: str,
    title: str = "",
    protocol: str = protocols.RELEVANCE,
    reads: int = 3,
    min_reads: int | None = None,
    attempts: int | None = None,
    stopping: str = EARLY,
    rule: str = Study.Rule.MAJORITY,
    table_units: str = Study.TableUnits.TABLE,
    instructions: str = "",
    guide: str = "",
    status: str = Status.OPEN,
    admin: User | None = None,
) -> Study:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", slug):
        raise InvalidInputError("A study's name is 1 to 64 letters, digits, hyphens or underscores, such as pilot-1.")
    if protocol not in protocols.PROTOCOLS:
        raise InvalidInputError(f"protocol must be one of {', '.join(protocols.PROTOCOLS)}.")
    if status not in (Status.DRAFT, Status.OPEN):
        raise InvalidInputError("The status of a new study must be draft or open.")
    study = Study(
        slug=slug,
        title=title or slug,
        protocol=protocol,
        questions=deepcopy(protocols.DEFAULT_QUESTIONS[protocol]),
        instructions=instructions or protocols.DEFAULT_INSTRUCTIONS[protocol],
        guide=guide or protocols.DEFAULT_GUIDE,
        read_target=reads,
        min_reads=reads if min_reads is None else min_reads,
        attempt_cap=offers.get_default_attempt_cap(reads) if attempts is None else attempts,
        stopping=stopping,
        rule=rule,
        table_units=table_units,
        status=status,
    )
    _validate_study_settings(study)
    try:
        with transaction.atomic():
            study.save()
            if admin:
                Membership.objects.create(study=study, user=admin, role=Role.ADMIN)
            audit.record_audit_event(study, "study.created", protocol=protocol, status=status)
    except IntegrityError:
        raise InvalidInputError(f"There is already a study named {slug}.") from None
    return study


def _validate_study_settings(study: Study) -> None:
    """Run the model validators, and raise the first error. `validate_study_questions` covers `questions`."""
    try:
        study.clean_fields(exclude=["slug", "questions"])
        study.clean()
    except ValidationError as error:
        field_name, errors = next(iter(error.update_error_dict({}).items()))
        message = errors[0].messages[0]
        raise InvalidInputError(message if field_name == NON_FIELD_ERRORS else f"{field_name}: {message}") from None


def _get_study_for_update(study: Study) -> Study:
    """Return a fresh copy of `study`, with its row locked until the transaction ends."""
    return Study.objects.select_for_update(no_key=True).get(pk=study.pk)


@transaction.atomic
def update_study(*, study: Study, **fields: Any) -> Study:
    """Set `fields`, a subset of `SETTING_FIELDS`, and update the offers, readers and consensus derived from them."""
    if unknown_fields := fields.keys() - set(SETTING_FIELDS):
        raise InvalidInputError(f"A study's {min(unknown_fields)} cannot be changed.")
    previous, updated = _get_study_for_update(study), _get_study_for_update(study)
    changed_fields = [name for name in SETTING_FIELDS if name in fields and fields[name] != getattr(previous, name)]
    for name in changed_fields:
        setattr(updated, name, fields[name])
    _validate_study_settings(updated)
    if "questions" in changed_fields:
        validate_study_questions(previous, updated.questions)
    if "table_units" in changed_fields and previous.cases.exists():
        raise InvalidInputError("table_units cannot be changed once the study has cases, which are split on import.")
    if changed_fields:
        updated.save(update_fields=changed_fields)
        _apply_setting_changes(previous, updated, set(changed_fields))
        # The audit log is append-only, so it stores no free text.
        logged_values = {name: fields[name] for name in changed_fields if isinstance(fields[name], int | float)}
        logged_values |= {name: fields[name] for name in ("rule", "stopping") if name in changed_fields}
        audit.record_audit_event(updated, "study.updated", fields=changed_fields, **logged_values)
    if "hours_budget" in changed_fields:
        hours_budget.apply_hours_budget(updated)
    study.refresh_from_db()
    return study


def _apply_setting_changes(previous: Study, updated: Study, changed_fields: set[str]) -> None:
    if updated.pass_mark < previous.pass_mark:
        for reader in lock_unqualified_readers(updated):
            grade_qualifying_set(reader)
    if changed_fields & {"attempt_cap", "min_reads", "stopping"} and updated.stops_early:
        jobs.enqueue_job("refresh_assignment_policy", updated)
    if changed_fields & {"read_target", "attempt_cap", "min_reads", "rule", "stopping"}:
        changes.enqueue_change(
            updated,
            list_ids(Case.including_hidden.filter(study=updated)),
            "shift_shared_targets",
            max_offer_id=Offer.including_hidden.aggregate(pk=Max("pk", default=0))["pk"],
            old_limits=(previous.read_target, previous.attempt_cap),
            new_limits=(updated.read_target, updated.attempt_cap),
        )
    if "repeat_delay" in changed_fields:
        pending_repeats = Read.objects.filter(reader__study=updated, repeat_after__isnull=False)
        case_ids = set(pending_repeats.values_list("case_id", flat=True))
        changes.enqueue_change(updated, case_ids, "reschedule_repeats", rebuild=False)


@register_operation("shift_shared_targets", is_local=True)
def _shift_shared_targets(
    study: Study, case_ids: list[int], *, max_offer_id: int, old_limits: Sequence[int], new_limits: Sequence[int]
) -> None:
    """Apply the difference, so that an offer keeps its extra reads and attempts. A later offer has `new_limits`."""
    limits = zip(("target", "attempt_cap"), old_limits, new_limits, strict=True)
    if values := {name: Greatest(F(name) + (new - old), new) for name, old, new in limits if new != old}:
        shared_offers = Offer.including_hidden.filter(case__in=case_ids, cohort=None, pk__lte=max_offer_id)
        shared_offers.filter(target__gt=0).update(**values)


@register_operation("reschedule_repeats", is_local=True)
def _reschedule_repeats(study: Study, case_ids: list[int]) -> None:
    pending_repeats = Read.objects.filter(case__in=case_ids, repeat_after__isnull=False)
    pending_repeats.update(repeat_after=F("finished_at") + study.repeat_delay)


@transaction.atomic
def set_study_status(*, study: Study, status: str) -> Study:
    """Change the status. Only an open study assigns cases; a claimed case can be finished in any status."""
    previous = _get_study_for_update(study)
    previous_status = previous.status
    if status != previous_status:
        if status not in _STATUS_TRANSITIONS[previous_status]:
            allowed = " or ".join(_STATUS_TRANSITIONS[previous_status])
            raise InvalidInputError(f"The study's status is {previous_status}, and can become {allowed}.")
        if previous_status == Status.DRAFT and not study.cases.in_results().exists():
            raise InvalidInputError("Add cases before you open the study.")
        if status == Status.OPEN and hours_budget.is_budget_spent(previous):
            raise InvalidInputError(
                f"The budget of {previous.hours_budget:g} hours is spent. Raise or remove it first."
            )
        Study.objects.filter(pk=study.pk).update(status=status, paused_by_budget=False)
        study.paused_by_budget = False
        audit.record_audit_event(study, "study.status_changed", was=previous_status, now=status)
    study.status = status
    return study


def find_study(slug: str) -> Study:
    if study := Study.objects.filter(slug=slug).first():
        return study
    raise InvalidInputError(f"There is no study named {slug!r}. Create it with `pertinent create_study`.")


def get_or_create_cohort(study: Study, name: str | None) -> Cohort:
    """Return the cohort whose name matches `name` case-insensitively, creating it if necessary."""
    name = (name or "").strip() or Cohort.DEFAULT_NAME
    if len(name) > 100:
        raise InvalidInputError("A cohort's name has at most 100 characters.")
    # A cohort that an import or undo hides still has its name, so it is taken over.
    cohort = Cohort.including_hidden.get_or_create(study=study, name__iexact=name, defaults={"name": name})[0]
    require_no_cohort_deletion(cohort)
    if cohort.changeset_mark:
        cohort.changeset_mark = None
        cohort.save(update_fields=["changeset_mark"])
    return cohort


def require_no_cohort_deletion(cohort: Cohort) -> None:
    """Raise if the offers of `cohort` are being deleted. Call it before a change that would make the cohort stay."""
    if Job.objects.filter(queue=jobs.BULK_QUEUE, task="delete_cohort", arguments__cohort_id=cohort.pk).exists():
        raise InvalidInputError(f"The cohort {cohort.name} is being deleted.")
