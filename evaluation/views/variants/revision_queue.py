"""The queue of disputed cases, and the page that revises one."""

from typing import NamedTuple

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from annotation.domain.phi_detection import find_phi_in_text
from annotation.forms.versioning import lock_study_on_post
from annotation.models import Case, Role, Tag
from annotation.parsers.parsed_case import join_case_text_fields
from annotation.permissions import STAFF_ROLES, StudyRequest, require_roles
from annotation.views.shortcuts import get_post_data, paginate_rows, run_and_flash_result, run_if_form_valid
from evaluation.forms.variants import RevisionForm
from evaluation.perturbations.case_text import CaseText, compute_word_diff
from evaluation.perturbations.pruning import REVISED
from evaluation.services.variants import revision_queue, revisions, validation_results

_REVISION_ACTIONS = {
    "open": (revisions.open_revised_case_to_readers, "Opened to fresh readers."),
    "close": (revisions.close_revised_case_to_readers, "Stopped. The reads already given stay."),
}


class _TagSummary(NamedTuple):
    kind_counts: dict[str, int]
    notes: list[str]


def _summarize_tags_by_case(case_ids: list[int]) -> dict[int, _TagSummary]:
    summaries = {pk: _TagSummary({}, []) for pk in case_ids}
    for tag in Tag.objects.in_results().filter(case_id__in=case_ids).order_by("kind", "pk"):
        kind_counts, notes = summaries[tag.case_id]
        kind_counts[tag.get_kind_display()] = kind_counts.get(tag.get_kind_display(), 0) + 1
        # The tags of one read share a note.
        if tag.note and tag.note not in notes:
            notes.append(tag.note)
    return summaries


@require_roles(*STAFF_ROLES)
def revision_queue_page(request: StudyRequest) -> HttpResponse:
    study, show_revised = request.study, request.GET.get("show") == "revised"
    entries, revised = revision_queue.rank_disputed_cases(study), revision_queue.filter_revised_cases(study)
    page = paginate_rows(request, revised if show_revised else entries)
    context = {"page": page, "show_revised": show_revised, "disputed_count": len(entries)}
    if show_revised:
        originals = validation_results.load_originals_of_variants(study, list(page))
        context["rows"] = [
            (row, originals[row.case.external_id])
            for row in revision_queue.list_revised_case_progress(study, list(page))
        ]
    else:
        case_ids = [entry.case_id for entry in page]
        cases, tags = study.cases.in_bulk(case_ids), _summarize_tags_by_case(case_ids)
        context["rows"] = [(entry, cases[entry.case_id], tags[entry.case_id]) for entry in page]
    return render(request, "evaluation/variants/revision_queue.html", context | {"revised_count": revised.count()})


def _get_original_case_or_404(request: StudyRequest, pk: int) -> Case:
    return get_object_or_404(request.study.cases.in_results(), pk=pk, variant="")


def _redirect_to_revised_cases(request: StudyRequest) -> HttpResponse:
    return redirect(reverse("worklist", args=[request.study.slug], query={"show": "revised"}))


@require_roles(Role.ADMIN)
@lock_study_on_post
def revise_case(request: StudyRequest, pk: int) -> HttpResponse:
    """Preview the changes as a diff, or save them if the `open` button was used."""
    original = _get_original_case_or_404(request, pk)
    revised = revisions.find_variant_of_case(original, REVISED)
    form = RevisionForm(revised or original, get_post_data(request))
    if "open" not in request.POST:
        revised = run_if_form_valid(form, lambda: revisions.build_revised_case(original, form.get_changes())) or revised
    elif run_if_form_valid(form, lambda: revisions.save_revised_case(original=original, **form.get_changes())):
        messages.success(request, f"{original.external_id} is revised, and open to fresh readers.")
        return _redirect_to_revised_cases(request)
    original_text = CaseText.from_case(original).display_text
    context = {
        "case": original,
        "form": form,
        "tags": _summarize_tags_by_case([original.pk])[original.pk],
        "blocking_reason": revisions.get_revision_blocking_reason(original),
        "is_preview": form.is_valid(),
        "diff": revised and compute_word_diff(original_text, CaseText.from_case(revised).display_text),
        "identifiers": list(find_phi_in_text(join_case_text_fields(revised))) if revised else [],
    }
    return render(request, "evaluation/variants/revise.html", context)


@require_roles(Role.ADMIN)
@require_POST
def open_or_close_revised_case(request: StudyRequest, pk: int, action: str) -> HttpResponse:
    if action not in _REVISION_ACTIONS:
        raise Http404
    function, message = _REVISION_ACTIONS[action]
    run_and_flash_result(request, lambda: function(original=_get_original_case_or_404(request, pk)) or message)
    return _redirect_to_revised_cases(request)
