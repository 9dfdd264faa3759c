from typing import ClassVar, Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models


class User(AbstractBaseUser):
    email = models.EmailField(unique=True)
    is_active = models.BooleanField(default=True)
    is_operator = models.BooleanField(default=False, help_text="Site operator; an admin of every study.")
    address_proven = models.BooleanField(
        default=False, help_text="Email address verified. An invitation is insufficient: admins see its link."
    )
    password_mail_error = models.CharField(
        max_length=300, blank=True, help_text="Delivery error of the latest password email."
    )
    sso_subject = models.CharField(
        max_length=400, blank=True, help_text="The Entra ID identity bound at the first single sign-on."
    )

    objects: ClassVar[BaseUserManager[Self]] = BaseUserManager()

    USERNAME_FIELD = "email"


class ApiToken(models.Model):
    """Grants the permissions that `user` has at the time of each request. Revocation deletes the row."""

    user = models.ForeignKey(User, models.CASCADE, related_name="api_tokens")
    name = models.CharField(max_length=100)
    token_hash = models.CharField(max_length=64, unique=True)
    ending = models.CharField(max_length=4, help_text="The token's last characters, for display.")
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField()
    used_on = models.DateField(null=True)
