from typing import Any

from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import redirect, render

from annotation.domain import protocols
from annotation.models import Role, Study
from annotation.permissions import StudyRequest, require_roles
from annotation.services.moderation import review_queue
from annotation.services.moderation.missing_figures import find_cases_lacking_figures
from annotation.services.moderation.unassignable import find_unassignable_case_groups
from annotation.services.monitoring import study_progress
from annotation.services.participants.panel_signups import count_pending_signups
from annotation.services.studies.phi_screening import find_withheld_cases
from evaluation.services.runs.progress import list_run_progress


def _build_setup_checklist_context(study: Study) -> dict[str, Any]:
    default_texts = (protocols.DEFAULT_INSTRUCTIONS[study.protocol], protocols.DEFAULT_GUIDE)
    has_custom_consent = study.consent_texts.filter(version__gt=1).exists()
    has_readers = study.readers.exclude(user=None).exists()
    return {
        "case_counts": dict(study.cases.filter(retired=False).values_list("purpose").annotate(Count("pk"))),
        "screening": find_withheld_cases(study, use_cache=True),
        "has_custom_texts": has_custom_consent or (study.instructions, study.guide) != default_texts,
        "has_invitees": has_readers
        or study.panel_links.exists()
        or study.invitations.filter(role=Role.PHYSICIAN).exists(),
    }


@require_roles(*Role.values)
def overview_page(request: StudyRequest) -> HttpResponse:
    study = request.study
    if request.role == Role.PHYSICIAN:
        return redirect("start", study.slug)
    context = {
        "totals": study_progress.compute_study_progress(study),
        "recent_cases": study_progress.list_recently_completed_cases(study),
        "queued": review_queue.find_case_ids_to_review(study),
        "unassignable_count": len({pk for work in find_unassignable_case_groups(study) for pk in work.case_ids}),
        "runs": list_run_progress(study),
    }
    if request.htmx:
        return render(request, "evaluation/overview/progress.html", context)
    if request.role == Role.ADMIN:
        context["pending_signup_count"] = count_pending_signups(study)
        is_draft = study.status == Study.Status.DRAFT
        context["missing_figure_count"] = len(find_cases_lacking_figures(study, allow_stale=not is_draft))
    if study.status == Study.Status.DRAFT and request.role == Role.ADMIN:
        context |= _build_setup_checklist_context(study)
    return render(request, "evaluation/overview/overview.html", context)
