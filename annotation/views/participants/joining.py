"""The view of an invitation link, which creates an account or adds an existing one to a study."""

from django.contrib import auth
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache

from annotation.domain.exceptions import InvalidInputError
from annotation.forms.accounts import NewAccountForm
from annotation.models import Invitation, User
from annotation.services.accounts.signup_accounts import filter_unapproved_users
from annotation.services.participants import invitation_tokens, invitations
from annotation.views.shortcuts import render_invalid_link_page


def _redirect_after_invitation(invitation: Invitation) -> HttpResponse:
    return redirect("study", invitation.study.slug) if invitation.study else redirect("home")


@never_cache
def accept_invitation_page(request: HttpRequest, token: str) -> HttpResponse:
    invitation = invitations.find_invitation(token)
    if invitation is None and invitation_tokens.is_invitation_token_format(token):
        cause = "This link has been replaced or cancelled. Use your latest invitation, or ask its sender for one."
        return render_invalid_link_page(request, cause)
    if invitation is None:
        return render_invalid_link_page(request, "This link is not valid. Check that you copied all of it.")
    if invitation.revoked_at:
        return render_invalid_link_page(request, "The study's admin has cancelled this invitation.")
    user = User.objects.filter(email=invitation.email).first()
    if invitation.accepted_at:
        if user or not invitation.study:  # Users reopen an accepted link to reach the study.
            return _redirect_after_invitation(invitation)
        return render_invalid_link_page(request, "This link has been used.")
    if invitation.expires_at <= timezone.now():
        return render_invalid_link_page(request, "This link has expired. Ask the study's admin for a new one.")
    signup_user = filter_unapproved_users().filter(email=invitation.email).first()
    can_keep_signup = bool(signup_user and not signup_user.memberships.filter(study=invitation.study).exists())
    try:
        if user and (not signup_user or can_keep_signup and request.user == user):
            return _join_study_as_existing_user(request, invitation, user)
        return _sign_up_from_invitation(request, invitation, can_keep_signup=can_keep_signup)
    except InvalidInputError as error:
        return render_invalid_link_page(request, str(error))


def _join_study_as_existing_user(request: HttpRequest, invitation: Invitation, user: User) -> HttpResponse:
    """Accept `invitation` only if `user` is logged in: a link never authenticates an existing account."""
    is_invitee = request.user == user
    if is_invitee and request.method == "POST":
        invitations.accept_invitation(invitation=invitation, user=user)
        return _redirect_after_invitation(invitation)
    return render(request, "account/join.html", {"invitation": invitation, "is_invitee": is_invitee})


def _sign_up_from_invitation(request: HttpRequest, invitation: Invitation, *, can_keep_signup: bool) -> HttpResponse:
    """Create the account. With `can_keep_signup`, the page offers to use that of a sign-up in another study instead."""
    form = NewAccountForm(request.POST or None, initial={"email": invitation.email}, label_suffix="")
    form.fields["email"].disabled = bool(invitation.email)
    if not form.is_valid():
        context = {"invitation": invitation, "form": form, "can_keep_signup": can_keep_signup}
        return render(request, "account/invitation.html", context)
    user = User(email=form.cleaned_data["email"])
    user.set_password(form.cleaned_data["password"])
    try:
        invitations.accept_invitation(invitation=invitation, user=user)
    except InvalidInputError:
        # A double click sends two concurrent requests, and the browser uses only the second response.
        existing_user = User.objects.filter(email=user.email).first()
        if existing_user is None or not existing_user.check_password(form.cleaned_data["password"]):
            raise
        user = existing_user
    auth.login(request, user)
    return _redirect_after_invitation(invitation)
