"""The queries that decide what a study's export redacts."""

from annotation.domain.hashing import hash_text
from annotation.models import Reader, Study, User
from evaluation.datasets.anonymization import anonymize_cohort_names
from evaluation.datasets.name_redaction import NameRedactor, extract_person_name_tokens
from evaluation.datasets.redaction import ExportRedactor, strip_path_to_basename
from evaluation.perturbations.pruning import TOP_PREFIX
from evaluation.services.releases.export_options import CohortReadCounts, ExportOptions


def load_export_redactor(study: Study, options: ExportOptions, read_counts: CohortReadCounts) -> ExportRedactor:
    marked_sources = frozenset(study.sources.filter(not_for_redistribution=True).values_list("name", flat=True))
    response_kinds = {name: question.kind for name, question in study.load_read_question_specs().items()}
    if not options.for_publishing:
        return ExportRedactor(no_redistribution_sources=marked_sources, response_kinds=response_kinds)
    name_redactor = load_name_redactor(study)
    # Simulated readers add no anonymity, so they do not count towards a cohort's size.
    simulated_ids = set(study.readers.filter(origin=Reader.Origin.SIMULATED).values_list("pk", flat=True))
    human_ids_by_cohort = {cohort: counts.keys() - simulated_ids for cohort, counts in read_counts.items()}
    labels = filter(name_redactor.contains_name, load_redactable_names(study))
    return ExportRedactor(
        for_publishing=True,
        hides_keys=are_answer_keys_secret(study),
        republishable_sources=load_republishable_sources(study),
        no_redistribution_sources=marked_sources,
        published_cohort_names=anonymize_cohort_names(human_ids_by_cohort, name_redactor),
        name_redactor=name_redactor,
        response_kinds=response_kinds,
        hides_free_text=not options.with_free_text,
        redacted_labels={label: name_redactor.redact_text(label) for label in labels},
    )


def load_name_redactor(study: Study) -> NameRedactor:
    """Return a redactor for the names of the members, invitees, operators, contacts and readers of `study`."""
    unapproved_users = User.objects.filter(readers__study=study, readers__approval__in=Reader.UNAPPROVED)
    addresses = [
        *study.memberships.exclude(user__in=unapproved_users).values_list("user__email", flat=True),
        *study.invitations.values_list("email", flat=True),
        *User.objects.filter(is_operator=True).values_list("email", flat=True),
    ]
    reader_ids = study.readers.values_list("external_id", flat=True)
    return NameRedactor(extract_person_name_tokens(addresses, reader_ids, study.contact))


def get_anonymous_study_slug(study: Study) -> str:
    """Return a stable replacement for `study.slug` that cannot be derived from it."""
    return "study-" + hash_text(f"{study.created_at.timestamp()}")[:8]


def get_public_slug(study: Study) -> str:
    return get_anonymous_study_slug(study) if load_name_redactor(study).contains_name(study.slug) else study.slug


def load_redactable_names(study: Study) -> list[str]:
    """Return the names of the study's sources, variants and models, each without its directories."""
    variants = study.cases.exclude(variant="")
    labels = {
        *study.cases.values_list("source", flat=True).distinct(),
        *(name.removeprefix(TOP_PREFIX) for name in variants.values_list("variant", flat=True).distinct()),
        *variants.filter(model_written=True).values_list("derivation__model", flat=True).distinct(),
        *(name for names in study.model_runs.values_list("name", "model") for name in names),
    }
    return sorted({strip_path_to_basename(str(label)) for label in labels if label})


def are_answer_keys_secret(study: Study) -> bool:
    """Return whether keys must be withheld: a draft or paused study can still be opened to readers."""
    return study.is_relevance and study.status != Study.Status.CLOSED


def load_republishable_sources(study: Study) -> frozenset[str]:
    return frozenset(study.sources.filter(may_be_republished=True).values_list("name", flat=True))


def count_reader_withdrawals(study: Study) -> int:
    """Count audit events, not readers: a reader who withdrew and kept their reads can later remove them."""
    return study.audit_events.filter(action="reader.withdrawn").count()
