from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from annotation.domain.phi_detection import find_phi_in_text
from annotation.forms.moderation import CaseForm
from annotation.forms.versioning import lock_study_on_post
from annotation.models import Role
from annotation.parsers.parsed_case import join_case_text_fields
from annotation.permissions import StudyRequest, require_roles
from annotation.services.moderation.case_editing import correct_case, get_case_frozen_reason
from annotation.views.shortcuts import get_post_data, run_if_form_valid


@require_roles(Role.ADMIN)
@lock_study_on_post
def edit_case(request: StudyRequest, pk: int) -> HttpResponse:
    case = get_object_or_404(request.study.cases, pk=pk)
    form, previous_options = CaseForm(case, get_post_data(request)), case.option_texts
    if run_if_form_valid(form, lambda: correct_case(case=case, **form.get_changes())):
        key_notice = f" Its key is {case.answer}." if case.answer else ""
        messages.success(request, f"Saved {case.external_id}.{key_notice}")
        for letter, text in previous_options.items():
            if letter not in case.option_texts:
                advice = f"To restore it, correct the case and enter that text as option {letter}."
                messages.info(request, f"Removed option {letter}, “{text}”. {advice}")
        for kind, excerpt in find_phi_in_text(join_case_text_fields(case)):
            messages.warning(request, f"The case seems to hold {kind}: {excerpt}")
        return redirect("case", request.study.slug, pk)
    context = {
        "case": case,
        "form": form,
        "frozen_reason": get_case_frozen_reason(case),
        "findings": find_phi_in_text(join_case_text_fields(case)),
    }
    return render(request, "annotation/moderation/case_editing.html", context)
