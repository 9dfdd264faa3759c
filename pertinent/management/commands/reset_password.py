from argparse import ArgumentParser
from typing import Any

from annotation.domain.exceptions import InvalidInputError
from annotation.models import User
from annotation.services.accounts import administration, passwords
from pertinent.management.base import SiteCommand


class Command(SiteCommand):
    help = "Print a single-use password reset link."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("email", metavar="EMAIL")
        parser.add_argument("--remove-totp", action="store_true", help="also remove a lost authenticator")

    def handle(self, email: str, remove_totp: bool, **options: Any) -> None:
        if not (user := User.objects.filter(email=email.strip().lower()).first()):
            raise InvalidInputError(f"No account has the address {email}. Create one with `pertinent invite`.")
        if remove_totp:
            administration.remove_totp(user=user)
        self.stdout.write(passwords.issue_reset_link(user=user))
        self.write_stderr(
            f"Send this link to its owner alone. It works once, within {passwords.get_reset_link_expiry_days()} days."
        )
