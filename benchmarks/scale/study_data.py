"""Create what the imports cannot: the study and its questions, accounts, a panel and flags."""

from datetime import timedelta

from django.core.files.base import ContentFile
from django.db import connection, transaction
from django.utils import timezone

from annotation import jobs
from annotation.models import AuditEvent, Flag, Membership, Read, Reader, Study, User
from annotation.services.consensus import changes
from annotation.services.imports import uploads
from annotation.services.imports.cases import import_cases
from annotation.services.imports.reads import import_reads
from annotation.services.imports.tags import import_tags
from annotation.services.participants import invitations
from annotation.services.participants.consent import record_consent
from annotation.services.participants.panel_links import save_panel_link
from annotation.services.participants.panel_signups import sign_up_participant
from annotation.services.participants.questionnaires import save_questionnaire_question
from annotation.services.studies.lifecycle import create_study, find_study
from benchmarks.scale import input_files
from benchmarks.scale.measurements import StageConfig
from harness.clients import STUDY_SLUG
from pertinent.operations.auto_migrate import initialize_site_and_migrate

SIGNUP_COUNT = 200


def create_empty_study(config: StageConfig) -> None:
    input_files.write_figure_files(config.input_directory, config.case_count)
    initialize_site_and_migrate()
    study = create_study(slug=STUDY_SLUG)
    save_questionnaire_question(study=study, when="read", kind="confidence")
    save_questionnaire_question(study=study, when="read", kind="text", name="comment", text="Any comment?")
    save_questionnaire_question(study=study, when="after", kind="text", text="Any comments on the study?")


def create_reader_account(reader: Reader) -> None:
    reader.user = User.objects.create(email=f"{reader.pseudonym}@example.org")
    reader.origin, reader.training, reader.years = Reader.Origin.INVITED, Reader.Training.RESIDENT, 3
    reader.specialty = input_files.SPECIALTIES[reader.pk % len(input_files.SPECIALTIES)]
    reader.save()
    Membership.objects.create(study=reader.study, user=reader.user, role="physician")
    record_consent(reader=reader)


@transaction.atomic
def convert_imported_readers(study: Study) -> None:
    """Give imported readers accounts. Dashboards skip imported readers, which would understate their timings."""
    for reader in study.readers.filter(user=None):
        create_reader_account(reader)
        finished_at = timezone.now() - timedelta(days=reader.pk % 30)
        reader.reads.update(imported=False, label_seconds=40, finished_at=finished_at, policy=Read.Policy.EARLY)


def set_aside_unanswered_cases(study: Study) -> None:
    """Recount the cases with only wrong answers. Those became attempts when they ceased to be imported."""
    case_ids = set(Read.objects.dont_know().values_list("case_id", flat=True))
    with transaction.atomic():
        changes.enqueue_change(study, case_ids)
    changes.apply_pending_changes(study)
    assert study.offers.filter(state="set_aside").count() == len(case_ids)


def populate_page_data(config: StageConfig) -> None:
    """Create rows for every page to display."""
    study = find_study(STUDY_SLUG)
    import_tags(study, input_files.write_input_file(config.input_directory, "tags.csv", config.case_count))
    convert_imported_readers(study)
    set_aside_unanswered_cases(study)
    flagged_read_ids = list(Read.objects.values_list("pk", flat=True))[::100]
    Flag.objects.bulk_create(Flag(read_id=pk, reason="other", note="Made up") for pk in flagged_read_ids)
    AuditEvent.objects.bulk_create(
        AuditEvent(study=study, actor_id=1, action="case.dismissed", details={"case": index + 1})
        for index in range(config.case_count // 4)
    )
    invitations.invite_users(study=study, emails=[f"new{index}@example.org" for index in range(200)], role="physician")
    link = save_panel_link(cohort=study.cohorts.earliest("pk"), max_signups=2 * SIGNUP_COUNT)
    for index in range(SIGNUP_COUNT):
        sign_up_participant(link=link, user=User(email=f"panel{index}@example.org"), participant_id=f"p{index}")
    rows = "".join(f"new-{index},Made-up finding {index}. What next?,Go,Wait,B\n" for index in range(200))
    uploads.stage_upload(study=study, kind="cases", file=ContentFile(f"id,text,A,B,answer\n{rows}".encode(), "a.csv"))
    jobs.drain_queue(study)


def analyze_database(config: StageConfig) -> None:
    """Do what autovacuum would otherwise do during the measurements."""
    if config.postgres_pid:
        connection.cursor().execute("VACUUM ANALYZE")


def create_triage_study(config: StageConfig) -> None:
    study = create_study(slug="triage", protocol="triage")
    for name, import_file in {"triage_cases.csv": import_cases, "triage_reads.csv": import_reads}.items():
        import_file(study, input_files.write_input_file(config.input_directory, name, config.case_count))
    convert_imported_readers(study)
