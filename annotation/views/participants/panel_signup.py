"""The public page of a panel link."""

from typing import Any

from allauth.core import ratelimit
from django.contrib import auth
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from annotation.forms.panels import PanelJoinForm, PanelSignupForm
from annotation.models import PanelLink, User
from annotation.services.participants import panel_links, panel_signups
from annotation.views.shortcuts import get_post_data, render_invalid_link_page, run_if_form_valid


def _submit_signup(request: Any, link: PanelLink, fields: dict[str, str]) -> None:
    user = request.user
    if is_new := not user.is_authenticated:
        user = User(email=fields["email"])
        user.set_password(fields["password"])
    panel_signups.sign_up_participant(link=link, user=user, participant_id=fields["participant_id"])
    if is_new:
        auth.login(request, user)


@never_cache
def panel_signup_page(request: Any, token: str) -> HttpResponse:
    """Sign a participant up. The link never authenticates: a returning participant signs in with their password."""
    if not (link := panel_links.find_panel_link(token)):
        return render_invalid_link_page(request, "This link has been replaced, or you have not copied all of it.")
    study, user = link.study, request.user
    participant_id = panel_signups.parse_participant_id(request.GET.dict())
    context: dict[str, Any] = {"study": study}
    if user.is_authenticated and (reader := study.readers.filter(user=user).first()):
        if not (participant_id and reader.participant_id) or participant_id.lower() == reader.participant_id.lower():
            return redirect("start", study.slug)
        # On a shared computer, the work would be credited to the previous participant.
        return render(request, "account/panel_signup.html", context | {"is_other_participant": True})
    if panel_signups.is_participant_signed_up(study, participant_id):
        return render(request, "account/panel_signup.html", context | {"is_returning": True})
    if signup_error := panel_signups.get_signup_error(link):
        return render(request, "account/panel_signup.html", context | {"signup_error": signup_error}, status=410)
    if limit_response := ratelimit.consume_or_429(request, action="panel_signup"):
        return limit_response
    form = (PanelJoinForm if user.is_authenticated else PanelSignupForm)(get_post_data(request), participant_id)
    if run_if_form_valid(form, lambda: _submit_signup(request, link, form.cleaned_data)):
        return redirect("start", study.slug)
    return render(request, "account/panel_signup.html", context | {"form": form})
