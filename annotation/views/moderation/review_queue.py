from collections.abc import Callable
from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_GET, require_POST

from annotation.domain.case_layout import build_unit_blocks
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_count
from annotation.forms.moderation import KeyVersionForm
from annotation.forms.versioning import lock_study_on_post
from annotation.models import Case, Consensus, Offer, Role, Study
from annotation.permissions import StudyRequest, require_roles
from annotation.services.moderation import (
    answer_keys,
    case_editing,
    reopening,
    retirement,
    review_queue,
    ties,
    unassignable,
)
from annotation.services.studies.phi_screening import find_withheld_cases
from annotation.views.shortcuts import paginate_rows, run_and_flash_result

_PAGE_SIZE = 20
_KIND_LABELS = {
    review_queue.SUSPECT: "Suspect keys",
    review_queue.FLAGGED: "Flagged",
    review_queue.SET_ASIDE: "Set aside",
}


@require_roles(Role.ADMIN)
@require_GET
def review_queue_page(request: StudyRequest) -> HttpResponse:
    by_kind, kind = review_queue.find_case_ids_to_review(request.study), request.GET.get("kind", "")
    case_ids = review_queue.flatten_case_ids(by_kind)
    page = paginate_rows(request, by_kind.get(kind, case_ids), _PAGE_SIZE)
    items = review_queue.load_case_review_items(request.study, list(page))
    kinds = [(name, _KIND_LABELS[name], len(ids)) for name, ids in by_kind.items()]
    context = {
        "page": page,
        "unassignable": unassignable.find_unassignable_case_groups(request.study),
        "withheld_count": len(find_withheld_cases(request.study, use_cache=True, allow_stale=True).withheld),
        "items": [(item, KeyVersionForm(item.case)) for item in items],
        "kind": kind if kind in by_kind else "",
        "can_reopen": any(item.set_aside_offers for item in items),
        "set_aside_count": len(by_kind[review_queue.SET_ASIDE]),
        "set_aside_sources": review_queue.count_set_aside_cases_by_source(request.study),
        "kinds": [("", "All", len(case_ids)), *kinds],
        "extra_attempts": reopening.DEFAULT_EXTRA_ATTEMPTS,
    }
    return render(request, "annotation/moderation/queue.html", context)


def build_moderation_context(study: Study, case: Case) -> dict[str, Any]:
    """Build the context of `moderation/case.html`, the panel that admins see on the case page."""
    return {
        "item": review_queue.load_case_review_items(study, [case.pk])[0],
        "key_form": KeyVersionForm(case),
        "is_editable": not case_editing.get_case_frozen_reason(case),
        "is_set_aside": case.offers.filter(state=Offer.State.SET_ASIDE).exists(),
        "extra_attempts": reopening.DEFAULT_EXTRA_ATTEMPTS,
        "has_ties": ties.filter_tied_consensus(study).filter(case=case).exists(),
        "has_requests": ties.filter_pending_tie_requests(study).filter(case=case).exists(),
        "has_rulings": ties.filter_adjudication_reads(case).exists(),
        "adjudicators": ties.filter_adjudicating_cohorts(study),
    }


def _list_tied_sentences_by_case(study: Study, case_ids: list[int]) -> list[dict[str, Any]]:
    consensus_rows = Consensus.objects.filter(pk__in=case_ids).exclude(ties=[]).select_related("case")
    pending_offers = list(ties.filter_pending_tie_requests(study).filter(case_id__in=case_ids).select_related("cohort"))
    return [
        {
            "case": row.case,
            "sentences": [(block, row.counts[block.position - 1]) for block in build_unit_blocks(row.case, row.ties)],
            "min_extra_reads": max(ties.count_tie_breaking_reads(row.counts[position - 1]) for position in row.ties),
            "pending_offers": [offer for offer in pending_offers if offer.case_id == row.case_id],
        }
        for row in consensus_rows.order_by("pk")
    ]


@require_roles(Role.ADMIN)
@require_GET
def tied_votes_page(request: StudyRequest) -> HttpResponse:
    study = request.study
    case_ids = sorted(ties.filter_tied_consensus(study).values_list("pk", flat=True))
    page = paginate_rows(request, case_ids, _PAGE_SIZE)
    context = {
        "page": page,
        "rows": _list_tied_sentences_by_case(study, list(page)),
        "has_requests": ties.filter_pending_tie_requests(study).exists(),
        "adjudicators": list(ties.filter_adjudicating_cohorts(study)),
    }
    return render(request, "annotation/moderation/ties.html", context)


def _parse_non_negative_int(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10):
        raise InvalidInputError("Give a whole number.")
    return int(text)


def _request_or_cancel_tie_breaks(request: StudyRequest, case: Case | None) -> str:
    study = request.study
    if "cancel" in request.POST:
        case_count = ties.cancel_tie_requests(study=study, case=case)
        return f"Cancelled the requests for {format_count(case_count, 'case')}."
    method, _, number = request.POST.get("way", "").partition(":")
    if method == "cohort":
        cohort = get_object_or_404(study.cohorts, pk=_parse_non_negative_int(number))
        case_count = ties.send_ties_to_adjudicators(study=study, cohort=cohort, case=case)
        return f"Sent {format_count(case_count, 'case')} to {cohort.name}."
    read_count = _parse_non_negative_int(number)
    case_count = ties.request_tie_break_reads(study=study, case=case, read_count=read_count)
    return f"Asked for {format_count(read_count, 'more read')} of {format_count(case_count, 'case')}."


def _submit_answer_key_change(request: StudyRequest, case: Case) -> str:
    letter = request.POST.get("letter", "")
    if letter != case.answer and not KeyVersionForm(case, request.POST).is_valid():
        raise InvalidInputError(
            f"Not saved: {case.external_id} was corrected after you opened the page, and its key is "
            f"{case.answer}. Check it, then choose {letter[:1]} again if that is still right."
        )
    return f"{case.external_id}: {answer_keys.correct_answer_key(case=case, letter=letter)}"


def _apply_case_moderation(request: StudyRequest, case: Case, action: str) -> str:
    match action:
        case "retire":
            retirement.retire_case(case=case)
            return f"Retired {case.external_id}. Its reads are kept, and its page can restore it."
        case "restore":
            retirement.restore_case(case=case)
            return f"Restored {case.external_id}."
        case "attempts":
            reopening.raise_case_attempt_cap(
                case=case, attempts=_parse_non_negative_int(request.POST.get("attempts", ""))
            )
            return f"{case.external_id} is open to readers again."
        case "specialty":
            case_editing.set_case_specialty(case=case, specialty=request.POST.get("specialty", ""))
            return f"The specialty of {case.external_id} is now {case.specialty or 'blank'}."
        case "key":
            return _submit_answer_key_change(request, case)
        case "dismiss":
            review_queue.dismiss_case_from_review(case=case)
            return f"Dismissed {case.external_id}. It comes back if there is new evidence."
        case "ties":
            return _request_or_cancel_tie_breaks(request, case)
        case "cancel-rulings":
            ties.cancel_case_adjudications(case=case)
            return f"Cancelled the rulings on {case.external_id}. Its votes apply again."
    raise Http404


def run_moderation_action(request: StudyRequest, action: Callable[[], str], default_url: str) -> HttpResponse:
    """Run `action`, then redirect to the posted `back` path if it is local, or else to `default_url`."""
    run_and_flash_result(request, action)
    url = request.POST.get("back", "")
    return redirect(url if url[:1] == "/" and url_has_allowed_host_and_scheme(url, None) else default_url)


@require_roles(Role.ADMIN)
@require_POST
@lock_study_on_post
def moderate_case(request: StudyRequest, pk: int, action: str) -> HttpResponse:
    case = get_object_or_404(request.study.cases, pk=pk)
    case_url = reverse("case", args=[request.study.slug, pk])
    return run_moderation_action(request, lambda: _apply_case_moderation(request, case, action), case_url)


@require_roles(Role.ADMIN)
@require_POST
def request_or_cancel_tie_breaks(request: StudyRequest) -> HttpResponse:
    return run_moderation_action(
        request, lambda: _request_or_cancel_tie_breaks(request, None), reverse("ties", args=[request.study.slug])
    )


def _reopen_posted_cases(request: StudyRequest) -> str:
    scope, _, source = request.POST.get("scope", "").partition(":")
    case_ids = None if scope in ("all", "source") else list(map(_parse_non_negative_int, request.POST.getlist("case")))
    if case_ids == []:
        raise InvalidInputError("Nothing was reopened: select some cases, or choose all of them.")
    attempts = _parse_non_negative_int(request.POST.get("attempts", ""))
    case_count = reopening.reopen_set_aside_cases(
        study=request.study,
        case_ids=case_ids,
        source=source if scope == "source" else None,
        attempts=attempts,
    )
    return f"Reopened {format_count(case_count, 'case')}, with at least {format_count(attempts, 'more attempt')}."


@require_roles(Role.ADMIN)
@require_POST
def reopen_cases(request: StudyRequest) -> HttpResponse:
    return run_moderation_action(
        request, lambda: _reopen_posted_cases(request), reverse("queue", args=[request.study.slug])
    )
