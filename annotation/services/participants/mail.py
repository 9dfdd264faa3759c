"""Send invitation and reminder emails. Job rows store only IDs; each link is derived at delivery."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage, mailers
from django.core.mail.backends.base import BaseEmailBackend
from django.db.models import QuerySet
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone

from annotation import jobs
from annotation.database import iter_batches
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import describe_mail_error
from annotation.models import Invitation, Reader, Role, Study, User
from annotation.services import base_url
from annotation.services.participants import address_lists, invitation_tokens

Mail = Invitation.Mail
# Messages per job: one SMTP connection, and short enough not to delay consensus jobs.
_MAIL_BATCH_SIZE = 25


def require_mail_server() -> None:
    if not settings.MAIL_ENABLED:
        raise InvalidInputError(
            "This site has no mail server, so it cannot send anything. Its operator can set one up."
        )


def enqueue_emails(task_name: str, study: Study, recipients: QuerySet[Any]) -> int:
    ids = list(recipients.order_by("pk").values_list("pk", flat=True))
    for batch in iter_batches(ids, _MAIL_BATCH_SIZE):
        recipients.model.objects.filter(pk__in=batch).update(mail=Mail.QUEUED, mail_error="")
        jobs.enqueue_job(task_name, study, ids=batch)
    return len(ids)


def send_invitations(study: Study, ids: Collection[int]) -> None:
    def build_message(invitation: Invitation) -> EmailMessage:
        if (link := invitation_tokens.get_invitation_link(invitation)) is None:
            raise InvalidInputError("The link no longer works. Resend it.")
        subject = "Reminder: your invitation to" if invitation.mailed_at else "Invitation to"
        return _build_email(study, invitation.email, subject, "invitation", invitation=invitation, link=link)

    _send_queued_emails(study.invitations.filter(pk__in=ids, accepted_at=None), build_message)


def send_reminders(study: Study, ids: Collection[int]) -> None:
    def build_message(reader: Reader) -> EmailMessage:
        assert reader.user is not None
        link = base_url.build_absolute_url(reverse("start", args=[study.slug]))
        return _build_email(study, reader.user.email, "Cases are waiting for you in", "reminder", link=link)

    _send_queued_emails(study.readers.filter(pk__in=ids).exclude(user=None).select_related("user"), build_message)


def _build_email(study: Study, recipient: str, subject: str, template_name: str, **context: Any) -> EmailMessage:
    # Checked at delivery, since an account can be deactivated while its message is queued.
    if User.objects.filter(email=recipient, is_active=False).exists():
        raise InvalidInputError("The account is deactivated.")
    contact = get_study_contact(study)
    body = render_to_string(
        f"annotation/participants/mail/{template_name}.txt", context | {"study": study, "contact": contact}
    )
    subject = " ".join([subject, *study.title.split()])
    return EmailMessage(subject, body, to=[recipient], reply_to=address_lists.find_email_addresses(contact)[:1])


def _send_queued_emails(recipients: QuerySet[Any], build_message: Callable[[Any], EmailMessage]) -> None:
    """Send each queued email. A failure is stored in the row's `mail_error`, and is not retried automatically."""
    queued = recipients.filter(mail=Mail.QUEUED)
    mailer = mailers.default
    for recipient in list(queued):
        try:
            mailer.open()
        except OSError as error:
            queued.update(mail=Mail.FAILED, mail_error=describe_mail_error(error))
            break
        row = queued.filter(pk=recipient.pk)
        try:
            mailer.send_messages([build_message(recipient)])
        except (OSError, ValueError, InvalidInputError) as error:
            row.update(mail=Mail.FAILED, mail_error=describe_mail_error(error))
            _close_mail_connection(mailer)
        else:
            row.update(mail=Mail.SENT, mailed_at=timezone.now())
    _close_mail_connection(mailer)


def _close_mail_connection(mailer: BaseEmailBackend) -> None:
    with suppress(OSError):
        mailer.close()


def get_study_contact(study: Study) -> str:
    """Return `study.contact`, else the first admin's address, else an operator's, skipping deactivated accounts."""
    addresses = set(address_lists.find_email_addresses(study.contact))
    is_deactivated = 0 < len(addresses) == User.objects.filter(email__in=addresses, is_active=False).count()
    if study.contact and not is_deactivated:
        return study.contact
    admins = study.memberships.filter(role=Role.ADMIN, active=True, user__is_active=True).order_by("pk")
    operators = User.objects.filter(is_operator=True, is_active=True).order_by("pk")
    first_admin = admins.values_list("user__email", flat=True).first()
    return first_admin or operators.values_list("email", flat=True).first() or ""
