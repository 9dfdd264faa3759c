from typing import Any
from uuid import uuid4

from allauth.account.decorators import reauthentication_required
from allauth.account.utils import perform_login
from allauth.core import ratelimit
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.contrib.auth.views import PasswordResetConfirmView
from django.core.cache import cache
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from annotation.domain.exceptions import InvalidInputError
from annotation.forms.accounts import PasswordResetRequestForm, TokenForm
from annotation.services.accounts import passwords, tokens
from annotation.views.shortcuts import render_invalid_link_page


def request_password_reset(request: HttpRequest) -> HttpResponse:
    form = PasswordResetRequestForm(request.POST or None, label_suffix="")
    is_submitted = settings.MAIL_ENABLED and form.is_valid()
    if is_submitted:
        email = form.cleaned_data["email"].lower()
        if rate_limit_response := ratelimit.consume_or_429(request, action="reset_password", key=email):
            return rate_limit_response
        passwords.send_reset_link(email=email)
    context = {"form": form, "is_submitted": is_submitted, "mail_enabled": settings.MAIL_ENABLED}
    return render(
        request, "account/password_reset_request.html", context | {"days": passwords.get_reset_link_expiry_days()}
    )


class ResetPasswordView(PasswordResetConfirmView):
    template_name = "account/password_reset.html"

    def form_valid(self, form: Any) -> HttpResponse:
        passwords.replace_password(user=form.user, password=form.cleaned_data["new_password1"])
        # allauth's login asks for the TOTP code, if the user has an authenticator.
        return perform_login(self.request, form.user)

    def render_to_response(self, context: dict[str, Any], **kwargs: Any) -> HttpResponse:
        if context["validlink"]:
            return super().render_to_response(context, **kwargs)
        return render_invalid_link_page(self.request, "This link has been used or has expired. Ask for a new one.")


@never_cache
@login_required
@reauthentication_required
def api_tokens(request: Any) -> HttpResponse:
    form, secret = TokenForm(request.POST or None, label_suffix=""), ""
    if form.is_valid():
        nonce = form.cleaned_data.pop("nonce") or uuid4()
        try:
            with transaction.atomic():
                if not cache.add(f"token-form:{nonce}", True, settings.SESSION_COOKIE_AGE):
                    messages.info(
                        request, "That token was already made. If you did not copy it, revoke it and make another."
                    )
                    return redirect("api_tokens")
                secret = tokens.create_token(user=request.user, **form.cleaned_data)
            form = TokenForm(label_suffix="")
        except InvalidInputError as error:
            form.add_error(None, str(error))
    user_tokens = request.user.api_tokens.order_by("-pk")
    context = {"form": form, "secret": secret, "tokens": user_tokens, "now": timezone.now()}
    return render(request, "account/tokens.html", context)


@login_required
@require_POST
def revoke_api_token(request: Any, pk: int) -> HttpResponse:
    tokens.revoke_token(token=get_object_or_404(request.user.api_tokens, pk=pk))
    messages.success(request, "The token is revoked.")
    return redirect("api_tokens")
