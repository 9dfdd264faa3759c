from uuid import uuid4

from django import forms
from django.contrib.auth.password_validation import validate_password

from annotation.models import User
from annotation.services.accounts.signup_accounts import filter_unapproved_users


class NewAccountForm(forms.Form):
    email_in_use_message = "That address already has an account. Use another."

    email = forms.EmailField(max_length=254, widget=forms.EmailInput({"autocomplete": "username"}))
    password = forms.CharField(
        label="Choose a password",
        help_text="At least 10 characters.",
        max_length=1000,
        strip=False,
        validators=[validate_password],
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
    )
    again = forms.CharField(
        label="The same password again", strip=False, widget=forms.PasswordInput({"autocomplete": "new-password"})
    )

    def clean_email(self) -> str:
        email = self.cleaned_data["email"].lower()
        users = User.objects.filter(email=email)
        if self.fields["email"].disabled:  # The address is an invitation's.
            users = users.exclude(pk__in=filter_unapproved_users())
        if users.exists():
            raise forms.ValidationError(self.email_in_use_message)
        return email

    def clean_again(self) -> str:
        if self.cleaned_data.get("password") not in (None, self.cleaned_data["again"]):
            raise forms.ValidationError("The two passwords differ.")
        return self.cleaned_data["again"]


class PasswordResetRequestForm(forms.Form):
    email = forms.EmailField(max_length=254, widget=forms.EmailInput({"autocomplete": "username"}))


class TokenForm(forms.Form):
    name = forms.CharField(label="What it is for", max_length=100)
    days = forms.TypedChoiceField(
        label="Lasts", coerce=int, initial=90, choices=[(7, "A week"), (90, "90 days"), (365, "A year")]
    )
    # Identifies one rendering of the form, so that a reload does not create a second token.
    nonce = forms.UUIDField(required=False, initial=uuid4, widget=forms.HiddenInput)
