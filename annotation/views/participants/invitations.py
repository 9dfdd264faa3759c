from dataclasses import dataclass

from django.conf import settings
from django.db import transaction
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_count
from annotation.forms.participants import InviteForm
from annotation.models import Invitation, Role, Study
from annotation.permissions import StudyRequest, require_roles
from annotation.services.participants import address_lists, invitation_tokens, invitations
from annotation.services.participants.invitation_plans import (
    InvitationOutcome,
    PlanEntry,
    describe_invitation_outcomes,
    plan_invitations,
)
from annotation.views import shortcuts

_INVITATION_PAGE_SIZE = 100


@dataclass
class _InvitationPreview:
    role: str
    cohort: str
    # Each plan entry, with its source text if the address may be truncated.
    rows: list[tuple[PlanEntry, str]]
    rejected: list[str]

    @property
    def has_choices(self) -> bool:
        return any(
            entry.outcome in (InvitationOutcome.CREATED, InvitationOutcome.RETRIED, InvitationOutcome.CONFLICT)
            for entry, _ in self.rows
        )


def _build_invitation_preview(study: Study, form: InviteForm) -> _InvitationPreview:
    texts = [form.cleaned_data["addresses"]]
    if file := form.cleaned_data["file"]:
        texts.append(address_lists.read_email_list_file(file.read(address_lists.MAX_LIST_BYTES + 1)))
    parsed = address_lists.parse_email_list(*texts)
    if not (parsed.addresses or parsed.rejected):
        raise InvalidInputError("Paste some addresses, or choose a file that has some.")
    if file:
        # A browser cannot resubmit the file, so its addresses move to the text box for the next check.
        lines = [source or address for address, source in parsed.addresses.items()]
        lines += [text for text in parsed.rejected if "@" in text]
        form.data = {"to": form.cleaned_data["to"], "addresses": "\n".join(lines)}
    role, _, cohort = form.cleaned_data["to"].partition(":")
    plan = plan_invitations(study=study, emails=list(parsed.addresses), role=role, cohort=cohort)
    return _InvitationPreview(role, cohort, [(entry, parsed.addresses[entry.email]) for entry in plan], parsed.rejected)


def _invite_selected_addresses(request: StudyRequest) -> str:
    form, replace = InviteForm(request.study, request.POST), request.POST.getlist("replace")
    emails = request.POST.getlist("chosen") + replace
    if not form.is_valid():
        raise InvalidInputError("That cohort has been renamed or deleted, so nobody is invited. Check the list again.")
    if not 1 <= len(emails) <= address_lists.MAX_ADDRESS_COUNT:
        raise InvalidInputError(f"Nobody is invited. Tick from 1 to {address_lists.MAX_ADDRESS_COUNT:,} people.")
    role, _, cohort = form.cleaned_data["to"].partition(":")
    result = invitations.invite_users(study=request.study, emails=emails, role=role, cohort=cohort, replace=replace)
    sentences = describe_invitation_outcomes(result.outcomes)
    has_new_links = InvitationOutcome.CREATED in sentences or InvitationOutcome.REPLACED in sentences
    hint = " New links are being mailed." if settings.MAIL_ENABLED else " Send each their link, from the list below."
    return " ".join(sentences.values()) + (hint if has_new_links else "")


@require_roles(Role.ADMIN)
@require_POST
def send_invitations(request: StudyRequest) -> HttpResponse:
    shortcuts.run_and_flash_result(request, lambda: _invite_selected_addresses(request))
    return redirect("invitations", request.study.slug)


@require_roles(Role.ADMIN)
def invitation_list(request: StudyRequest) -> HttpResponse:
    """List pending invitations. A POST only renders a preview, whose form submits to `send_invitations`."""
    study = request.study
    initial = {"to": f"{Role.PHYSICIAN}:{request.GET.get('cohort', '')}"}
    form = InviteForm(study, shortcuts.get_post_data(request), request.FILES or None, initial=initial)
    preview = shortcuts.run_if_form_valid(form, lambda: _build_invitation_preview(study, form)) or None
    pending = study.invitations.filter(accepted_at=None)
    newest_first = pending.select_related("cohort").order_by("-expires_at", "-pk")
    page = shortcuts.paginate_rows(request, newest_first, _INVITATION_PAGE_SIZE)
    context = {
        "form": form,
        "preview": preview,
        "page": page,
        "rows": [(row, invitation_tokens.get_invitation_link(row)) for row in page],
        "mail_enabled": settings.MAIL_ENABLED,
        "days": invitation_tokens.INVITATION_LIFETIME.days,
        **pending.aggregate(
            failed_count=Count("pk", filter=Q(mail=Invitation.Mail.FAILED)),
            queued_count=Count("pk", filter=Q(mail=Invitation.Mail.QUEUED)),
        ),
    }
    return render(request, "annotation/participants/invitations.html", context)


@transaction.atomic
def _resend_or_revoke_invitations(request: StudyRequest) -> str:
    study, ids, action = request.study, shortcuts.parse_selected_ids(request), request.POST.get("action")
    if action == "resend":
        count = invitations.resend_invitations(study=study, invitation_ids=ids)
        return f"Made {format_count(count, 'new link')}, in place of the old."
    if action == "remind":
        count = invitations.send_invitation_reminders(study=study, invitation_ids=ids)
        skipped_note = " The rest have expired, are being mailed already or are for deactivated accounts."
        return f"Mailing {format_count(count, 'link')} again.{skipped_note if count < len(ids) else ''}"
    if action != "revoke":
        raise InvalidInputError("Choose what to do.")
    selected = list(study.invitations.filter(pk__in=ids, accepted_at=None))
    for invitation in selected:
        invitations.revoke_invitation(study=study, invitation=invitation)
    return f"Revoked {format_count(len(selected), 'invitation')}."


@require_roles(Role.ADMIN)
@require_POST
def change_invitations(request: StudyRequest) -> HttpResponse:
    shortcuts.run_and_flash_result(request, lambda: _resend_or_revoke_invitations(request))
    return redirect("invitations", request.study.slug)
