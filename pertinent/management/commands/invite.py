from argparse import ArgumentParser
from typing import Any

from django.conf import settings

from annotation import jobs
from annotation.models import Invitation, Role, Study
from annotation.services.participants import invitation_plans, invitations
from annotation.services.participants.invitation_tokens import INVITATION_LIFETIME
from pertinent.management.base import StudyCommand


class Command(StudyCommand):
    help = "Print a single-use invitation link for each address, and mail it if EMAIL_URL is set."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--role", choices=Role.values, default=Role.PHYSICIAN.value)
        parser.add_argument("--cohort", metavar="NAME", help="created if it does not exist (default: physicians)")
        parser.add_argument(
            "--replace", action="store_true", help="change the role or cohort of invitations that are still valid"
        )
        parser.add_argument("emails", metavar="EMAIL", nargs="+")

    def handle_study(self, study: Study, /, **options: Any) -> None:
        emails = options["emails"]
        links = invitations.invite_users(
            study=study,
            emails=emails,
            role=options["role"],
            cohort=options["cohort"],
            replace=emails if options["replace"] else (),
        )
        for email, link in links.items():
            self.stdout.write(f"{email}\t{link}")
        for outcome, message in invitation_plans.describe_invitation_outcomes(links.outcomes).items():
            self.write_stderr(
                f"{message} Pass --replace to change that."
                if outcome == invitation_plans.InvitationOutcome.CONFLICT
                else message
            )
        queued = {email for email, outcome in links.outcomes.items() if outcome in invitation_plans.MAILED_OUTCOMES}
        if not queued:
            return
        if not settings.MAIL_ENABLED:
            self.write_stderr(f"Send each person their link. It works once, within {INVITATION_LIFETIME.days} days.")
            return
        jobs.drain_queue(study)
        failed_invitations = study.invitations.filter(mail=Invitation.Mail.FAILED, accepted_at=None)
        errors = {row.email: row.mail_error for row in failed_invitations if row.email in queued}
        for email, error in errors.items():
            self.write_stderr(f"Not mailed to {email}: {error}")
        mailed_count = len(queued) - len(errors)
        self.write_stderr(
            f"Mailed {mailed_count} of {len(queued)}. A new link works for {INVITATION_LIFETIME.days} days."
        )
