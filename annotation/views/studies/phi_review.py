from collections import Counter

from django.http import HttpResponse
from django.shortcuts import redirect, render

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.phi_detection import find_phi_in_case, get_texts_for_phi_scan
from annotation.domain.text import format_count
from annotation.models import Role
from annotation.permissions import StudyRequest, require_roles
from annotation.services.studies import phi_screening
from annotation.services.studies.phi_confirmations import confirm_cases_free_of_phi, revoke_phi_confirmations
from annotation.views.shortcuts import paginate_rows, run_and_flash_result

_PAGE_SIZE = 25


@require_roles(Role.ADMIN)
def review_phi_findings(request: StudyRequest) -> HttpResponse:
    screening = phi_screening.find_withheld_cases(request.study, use_cache=True)
    if request.method == "POST":
        run_and_flash_result(request, lambda: _confirm_or_revoke_phi_review(request, screening))
        return redirect(request.get_full_path())
    show_confirmed = request.GET.get("show") == "confirmed"
    listed_ids = sorted(screening.confirmed if show_confirmed else screening.unconfirmed)
    page = paginate_rows(request, listed_ids, _PAGE_SIZE)
    variant_counts = Counter(flagged_id for pk, flagged_id in screening.withheld.items() if pk != flagged_id)
    cases = request.study.cases.filter(pk__in=list(page)).select_related("identifier_confirmation")
    context = {
        "screening": screening,
        "show_confirmed": show_confirmed,
        "page": page,
        "list_digest": _hash_unconfirmed_findings(screening),
        "rows": [
            {
                "case": case,
                "token": f"{case.pk}:{scan.digest}",
                "findings": find_phi_in_case(case),
                "texts": get_texts_for_phi_scan(case),
                "variant_count": variant_counts[case.pk],
                "is_edited": not show_confirmed and hasattr(case, "identifier_confirmation"),
            }
            for case in cases.order_by("pk")
            if (scan := phi_screening.scan_case_for_phi(case))
        ],
    }
    return render(request, "annotation/studies/phi_review.html", context)


def _hash_unconfirmed_findings(screening: phi_screening.IdentifierScanReport) -> str:
    return phi_screening.hash_value_repr(sorted(screening.unconfirmed.items()))


def _confirm_or_revoke_phi_review(request: StudyRequest, screening: phi_screening.IdentifierScanReport) -> str:
    """Apply the submitted button, and return the success message."""
    if list_digest := request.POST.get("confirm_all"):
        if list_digest != _hash_unconfirmed_findings(screening):
            raise InvalidInputError("Nothing was confirmed: the list has changed since you saw it. Review it again.")
        digests = screening.unconfirmed
    else:
        button = request.POST.get("confirm") or request.POST.get("revoke", "")
        tokens = request.POST.getlist("case") if button == "selected" else [button]
        pairs = (token.partition(":") for token in tokens)
        digests = {int(pk): digest for pk, _, digest in pairs if pk.isdecimal() and len(pk) < 19}
    if not digests:
        raise InvalidInputError("Select at least one case.")
    if "revoke" in request.POST:
        revoked_count = revoke_phi_confirmations(study=request.study, case_ids=digests)
        return f"Revoked {format_count(revoked_count, 'confirmation')}."
    return f"Confirmed {format_count(confirm_cases_free_of_phi(study=request.study, digests=digests), 'case')}."
