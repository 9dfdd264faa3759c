"""The Panel tab: cohorts' links, and the approval of sign-ups."""

from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_count
from annotation.forms.panels import PanelLinkForm
from annotation.forms.versioning import lock_study_on_post
from annotation.models import Cohort, Reader, Role
from annotation.permissions import StudyRequest, require_roles
from annotation.services.participants import panel_links, panel_signups
from annotation.views import shortcuts

_SIGNUP_PAGE_SIZE = 200


def _describe_cohort_link(cohort: Cohort) -> dict[str, object]:
    if not (link := panel_links.find_cohort_panel_link(cohort)):
        return {"cohort": cohort}
    return {
        "cohort": cohort,
        "link": link,
        "url": panel_links.get_link_url(link),
        "state": panel_links.get_link_state(link),
        "signup_count": panel_links.count_signups(link),
    }


@require_roles(Role.ADMIN)
def panel_page(request: StudyRequest) -> HttpResponse:
    study = request.study
    signups = panel_signups.filter_signups(study).select_related("user", "cohort")
    signups = signups.annotate(is_pending=Q(approval=Reader.Approval.PENDING)).order_by("-is_pending", "pk")
    context = {
        "rows": list(map(_describe_cohort_link, study.cohorts.order_by("pk"))),
        "page": shortcuts.paginate_rows(request, signups, _SIGNUP_PAGE_SIZE),
        "pending_count": panel_signups.count_pending_signups(study),
    }
    return render(request, "annotation/participants/panel.html", context)


@require_roles(Role.ADMIN)
@lock_study_on_post
def edit_panel_link(request: StudyRequest, cohort: int) -> HttpResponse:
    row = get_object_or_404(request.study.cohorts, pk=cohort)
    if "revoke" in request.POST:
        panel_links.revoke_panel_link(cohort=row)
        messages.success(request, f"The link of {row.name} is revoked. Those who have signed up can continue.")
        return redirect("panel", request.study.slug)
    form = PanelLinkForm(panel_links.find_cohort_panel_link(row), shortcuts.get_post_data(request))
    if link := shortcuts.run_if_form_valid(form, lambda: panel_links.save_panel_link(cohort=row, **form.cleaned_data)):
        limits = f"up to {format_count(link.max_signups, 'sign-up')}, until {link.expires_at:%-d %B %Y}"
        messages.success(request, f"The link of {row.name} takes {limits}. Its code is {link.completion_code}.")
        return redirect("panel", request.study.slug)
    return render(request, "annotation/participants/panel_link.html", _describe_cohort_link(row) | {"form": form})


def _apply_signup_decision(request: StudyRequest) -> str:
    study, ids, action = request.study, shortcuts.parse_selected_ids(request), request.POST.get("action")
    if action == "approve":
        count, outcome = panel_signups.approve_signups(study=study, reader_ids=ids), "approved"
    elif action == "reject":
        count, outcome = panel_signups.reject_signups(study=study, reader_ids=ids), "rejected"
    else:
        raise InvalidInputError("Choose what to do.")
    skipped_note = " The rest were already decided. To stop an approved reader, suspend them."
    return f"{format_count(count, 'sign-up')} {outcome}.{skipped_note if count < len(ids) else ''}"


@require_roles(Role.ADMIN)
@require_POST
def decide_signups(request: StudyRequest) -> HttpResponse:
    shortcuts.run_and_flash_result(request, lambda: _apply_signup_decision(request))
    return redirect(reverse("panel", args=[request.study.slug], query=request.GET))
