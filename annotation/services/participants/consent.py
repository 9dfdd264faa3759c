"""Versioned consent texts, and readers' consent records."""

from django.db import transaction

from annotation.database import lock_rows
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import remove_unstorable_chars
from annotation.models import Consent, ConsentText, Reader, Study
from annotation.services import audit

_MAX_CONSENT_LENGTH = 50_000

DEFAULT_CONSENT_TEXT = """\
You are invited to read clinical cases for research that compares physicians' judgments with those of \
language models. Taking part is voluntary, and you may stop at any time.

- **What is recorded:** your answers, labels, flags, tags and the time that they take, your professional \
background, and your replies to any questionnaire.
- **Who sees it:** the study's admins see your email address beside your work. Reports and published data \
carry a random pseudonym in its place.
- **Your own judgment:** use no outside help. That means no language model, search engine, reference or \
colleague.
"""

# Shown with every consent text. Admins cannot edit them.
WITHDRAWAL_TERMS = (
    "You can withdraw at any time from your start page. Your identity is then erased, and you choose whether "
    "your reads are kept or removed. Past releases of the data and past backups stay as they are."
)
AGREEMENT_LABEL = "I agree to take part, and I will use no outside help"


def get_current_consent_text(study: Study) -> ConsentText:
    """Return the latest version, or the default text as an unsaved version 1."""
    latest = study.consent_texts.order_by("-version").first()
    return latest or ConsentText(study=study, version=1, text=DEFAULT_CONSENT_TEXT)


@transaction.atomic
def set_consent_text(*, study: Study, text: str) -> ConsentText:
    """Store `text` as a new version if it differs. Each reader must accept it before their next case."""
    text = remove_unstorable_chars(text).replace("\r\n", "\n").strip()
    if not text:
        raise InvalidInputError("The consent text cannot be empty.")
    if len(text) > _MAX_CONSENT_LENGTH:
        raise InvalidInputError(f"A consent text has at most {_MAX_CONSENT_LENGTH:,} characters.")
    lock_rows(Study.objects.filter(pk=study.pk))
    current = get_current_consent_text(study)
    if text == current.text.strip():
        return current
    consent_text = study.consent_texts.create(version=current.version + 1, text=text)
    audit.record_audit_event(study, "consent.revised", version=consent_text.version)
    return consent_text


@transaction.atomic
def record_consent(*, reader: Reader, version: int | None = None) -> Consent:
    """Record consent to the current text. `version`, if given, is the one that was displayed and must be current."""
    current = get_current_consent_text(reader.study)
    if version not in (None, current.version):
        raise InvalidInputError("The consent text has just changed. Please read it again.")
    text, _ = reader.study.consent_texts.get_or_create(version=current.version, defaults={"text": current.text})
    return reader.consents.get_or_create(text=text)[0]
