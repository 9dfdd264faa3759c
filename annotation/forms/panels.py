from datetime import UTC, datetime, time
from typing import Any

from django import forms
from django.utils import timezone

from annotation.forms.accounts import NewAccountForm
from annotation.forms.versioning import VersionedForm
from annotation.models import PanelLink
from annotation.models.participants import MAX_PANEL_SIGNUP_COUNT
from annotation.services.participants.invitation_tokens import INVITATION_LIFETIME


class PanelLinkForm(VersionedForm):
    max_signups = forms.IntegerField(
        label="Most sign-ups", min_value=1, max_value=MAX_PANEL_SIGNUP_COUNT, help_text="A rejected one does not count."
    )
    expires_at = forms.DateField(
        label="Last day", widget=forms.DateInput({"type": "date"}), help_text="Until midnight, UTC."
    )
    completion_code = forms.CharField(
        required=False, max_length=100, help_text="The code that the panel gave you. If empty, one is generated."
    )

    def __init__(self, link: PanelLink | None, data: Any) -> None:
        self.initial_expiry = link.expires_at if link and not link.revoked_at else timezone.now() + INVITATION_LIFETIME
        self.is_stored = bool(link and not link.revoked_at)
        initial = {"max_signups": link.max_signups, "completion_code": link.completion_code} if link else {}
        super().__init__(data, initial=initial | {"expires_at": self.initial_expiry.date()})

    def clean_expires_at(self) -> datetime:
        last_day = self.cleaned_data["expires_at"]
        is_unchanged = self.is_stored and last_day == self.initial_expiry.date()
        return self.initial_expiry if is_unchanged else datetime.combine(last_day, time(23, 59, 59), UTC)


class PanelJoinForm(forms.Form):
    """Signs up an existing account. A `participant_id` from the link cannot be edited."""

    participant_id = forms.CharField(
        label="Your participant id",
        max_length=100,
        help_text="Your id at the panel that sent you, such as your Prolific ID. You are paid under it.",
        widget=forms.TextInput({"autocomplete": "off", "autocapitalize": "none", "spellcheck": "false"}),
    )

    def __init__(self, data: Any, participant_id: str) -> None:
        super().__init__(data, initial={"participant_id": participant_id}, label_suffix="")
        self.fields["participant_id"].disabled = bool(participant_id)


class PanelSignupForm(PanelJoinForm, NewAccountForm):
    field_order = ["participant_id"]
    email_in_use_message = "That address already has an account. Sign in to continue."
