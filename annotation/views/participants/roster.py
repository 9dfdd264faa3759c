"""The People tab: cohorts, physicians and staff."""

from functools import partial
from typing import NamedTuple

from django.conf import settings
from django.contrib import messages
from django.db.models import Count, Max, Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_count
from annotation.forms.participants import CohortForm, WithdrawalForm
from annotation.models import Cohort, Reader, Role, Study
from annotation.permissions import STAFF_ROLES, StudyRequest, get_effective_role, require_roles
from annotation.services.consensus import offers
from annotation.services.participants import cohorts, consent, readers, staff, withdrawal
from annotation.views import shortcuts

_READER_PAGE_SIZE = 100


class _CohortRow(NamedTuple):
    cohort: Cohort
    case_count: int


def _list_cohorts_with_counts(study: Study) -> list[_CohortRow]:
    offer_counts = dict(offers.filter_active_offers(study).values_list("cohort").annotate(Count("pk")))
    current_readers = study.readers.filter(withdrawn_at=None).exclude(approval__in=Reader.UNAPPROVED)
    reader_count = Count("readers", filter=Q(readers__in=current_readers))
    rows = []
    for cohort in study.cohorts.annotate(reader_count=reader_count).order_by("pk"):
        shared_count = offer_counts.get(None, 0) if cohort.read_target is None else 0
        rows.append(_CohortRow(cohort, offer_counts.get(cohort.pk, 0) + shared_count))
    return rows


def _compute_max_votes_per_case(study: Study, rows: list[_CohortRow]) -> int:
    """Return the maximum number of counted reads that the voting cohorts' targets allow for one case."""
    targets = [cohort.read_target for cohort, _ in rows if cohort.role == Cohort.Role.VOTING]
    return sum(filter(None, targets)) + (study.read_target if None in targets or not rows else 0)


def _search_physicians(request: StudyRequest) -> QuerySet[Reader]:
    physicians = request.study.readers.exclude(origin=Reader.Origin.SIMULATED).filter(withdrawn_at=None)
    if query := request.GET.get("q", "").strip()[:254]:
        name_filter = (
            Q(user__email__icontains=query) | Q(external_id__icontains=query) | Q(participant_id__icontains=query)
        )
        physicians = physicians.filter(name_filter | Q(pseudonym__icontains=query) | Q(cohort__name__iexact=query))
    physicians = physicians.select_related("user", "cohort").annotate(consent_version=Max("consents__text__version"))
    return physicians.order_by("-origin", "user__email", "external_id", "pk")


@require_roles(Role.ADMIN)
def people_page(request: StudyRequest) -> HttpResponse:
    study = request.study
    rows = _list_cohorts_with_counts(study)
    page = shortcuts.paginate_rows(request, _search_physicians(request), _READER_PAGE_SIZE)
    memberships = study.memberships.filter(role__in=STAFF_ROLES).select_related("user")
    context = {
        "cohorts": rows,
        "is_consensus_unreachable": study.is_relevance and _compute_max_votes_per_case(study, rows) < study.min_reads,
        "page": page,
        "has_unqualified_reader": any(reader.qualified is False for reader in page),
        "consent_version": consent.get_current_consent_text(study).version,
        "withdrawn_count": study.readers.exclude(withdrawn_at=None).exclude(approval__in=Reader.UNAPPROVED).count(),
        "invitation_count": study.invitations.filter(accepted_at=None).count(),
        "staff": memberships.order_by("-active", "role", "pk"),
        "mail_enabled": settings.MAIL_ENABLED,
    }
    return render(request, "annotation/participants/roster.html", context)


def _apply_bulk_reader_action(request: StudyRequest) -> str:
    study, ids, action = request.study, shortcuts.parse_selected_ids(request), request.POST.get("action")
    skipped_note = ""
    if action == "move":
        if not (cohort := study.cohorts.filter(name=request.POST.get("cohort", "")).first()):
            raise InvalidInputError("Choose a cohort to move them to.")
        count, outcome = (
            readers.move_readers_to_cohort(study=study, reader_ids=ids, cohort=cohort),
            f"moved to {cohort.name}",
        )
    elif action in ("suspend", "resume"):
        count = readers.suspend_readers(study=study, reader_ids=ids, suspended=action == "suspend")
        outcome = "suspended" if action == "suspend" else "can read again"
    elif action == "admit":
        count, outcome = readers.admit_unqualified_readers(study=study, reader_ids=ids), "admitted"
    elif action == "remind":
        count, outcome = readers.remind_readers(study=study, reader_ids=ids), "will get a reminder"
        skipped_note = " The rest have no case waiting, had one today, or have deactivated accounts."
    else:
        raise InvalidInputError("Choose what to do.")
    return f"{format_count(count, 'physician')} {outcome}.{skipped_note if count < len(ids) else ''}"


@require_roles(Role.ADMIN)
@require_POST
def apply_reader_action(request: StudyRequest) -> HttpResponse:
    shortcuts.run_and_flash_result(request, lambda: _apply_bulk_reader_action(request))
    return redirect(reverse("people", args=[request.study.slug], query=request.GET))


@require_roles(Role.ADMIN)
@require_POST
def apply_staff_action(request: StudyRequest, member: int) -> HttpResponse:
    study = request.study
    membership = get_object_or_404(study.memberships, pk=member, role__in=STAFF_ROLES)

    def apply_change() -> str:
        if "remove" in request.POST:
            staff.remove_staff(study=study, membership=membership)
            return f"{membership.user.email} no longer has access."
        staff.set_staff_role(study=study, membership=membership, role=(role := request.POST.get("role", "")))
        return f"{membership.user.email} now has the role {role}."

    shortcuts.run_and_flash_result(request, apply_change)
    membership.refresh_from_db()
    remaining_role = get_effective_role(membership.user, membership.role if membership.active else "")
    lost_own_access = membership.user == request.user and remaining_role != Role.ADMIN
    return redirect("home") if lost_own_access else redirect("people", study.slug)


@require_roles(Role.ADMIN)
def edit_cohort(request: StudyRequest, cohort: int | None = None) -> HttpResponse:
    study = request.study
    row = None if cohort is None else get_object_or_404(study.cohorts, pk=cohort)
    if row and "delete" in request.POST:
        shortcuts.run_and_flash_result(
            request, lambda: cohorts.delete_cohort(study=study, cohort=row), f"Deleted {row.name}."
        )
        return redirect("people", study.slug)
    initial = {name: getattr(row or Cohort(), name) for name in cohorts.COHORT_FIELDS}
    form = CohortForm(study, shortcuts.get_post_data(request), initial)
    save_cohort = partial(cohorts.save_cohort, study=study, cohort=row, require_unchanged=True)
    if shortcuts.run_if_form_valid(form, lambda: save_cohort(**form.cleaned_data)):
        messages.success(request, f"Saved {form.cleaned_data['name']}.")
        return redirect("people", study.slug)
    context = {"form": form, "cohort": row, "is_unused": row and not (row.readers.exists() or row.reads.exists())}
    return render(request, "annotation/participants/cohort.html", context)


@require_roles(Role.ADMIN)
def withdraw_reader(request: StudyRequest, reader: int) -> HttpResponse:
    row = get_object_or_404(request.study.readers, pk=reader, withdrawn_at=None)
    form = WithdrawalForm(shortcuts.get_post_data(request))
    if shortcuts.run_if_form_valid(
        form, lambda: withdrawal.withdraw_from_study(reader=row, keep_reads=form.keep_reads)
    ):
        outcome = "kept" if form.keep_reads else "removed"
        messages.success(request, f"Withdrawn. Their identity is erased, and their reads are {outcome}.")
        return redirect("people", request.study.slug)
    context = {"form": form, "reader": row, "read_count": row.reads.completed().count()}
    return render(request, "annotation/participants/withdraw.html", context)
