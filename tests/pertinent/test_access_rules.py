"""Request every URL as every role, in the user's own study and in another.

A new URL needs a rule in `RULES`. Its arguments, apart from the study, go in parentheses: each is a key of
`create_study_objects`, or a literal value.
"""

import re
from contextlib import contextmanager
from datetime import timedelta
from itertools import product
from uuid import UUID

from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from django.conf import settings
from django.db import connection, transaction
from django.test import Client
from django.urls import URLResolver, get_resolver, reverse
from django.utils import timezone

from annotation.models import Question, Role, User
from annotation.services.accounts import sessions, tokens
from annotation.services.assignment.claims import get_or_claim_read
from annotation.services.participants import invitations, panel_links
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import add_case, add_member, add_read, add_reader
from tests.support.figures import add_case_with_figure

NOBODY, OPERATOR, PHYSICIAN = frozenset(), frozenset({"operator"}), frozenset({"physician"})
ADMIN = OPERATOR | {"admin"}
STAFF = ADMIN | {"researcher"}
SIGNED_IN = STAFF | PHYSICIAN
ANYONE = SIGNED_IN | {"anonymous"}

# Keyed by (roles that may GET, roles that may use other methods).
RULES = {
    (ANYONE, ANYONE): """
        health ready account_login account_logout account_inactive account_reset_password mfa_authenticate
        reset_password(used,link) invitation(used) panel_signup(used) api:docs api:openapi""",
    (SIGNED_IN, SIGNED_IN): """
        home account_change_password account_set_password account_reauthenticate api_tokens mfa_index
        mfa_reauthenticate mfa_activate_totp mfa_deactivate_totp mfa_view_recovery_codes
        mfa_generate_recovery_codes study""",
    (PHYSICIAN, PHYSICIAN): """
        start read closing_questions withdraw answer(read) save_labels(read) submit(read) skip(read)
        flag(read) tag(read) undo_skip(read) report_time(read) practice_feedback read_figure(read,2)
        save_specialties dont_know(read) save_responses(read)""",
    (STAFF, STAFF): """
        forecast worklist case_browser case(case) case_figure(illustrated,2) model_run(run) variants review_variants
        releases new_release release(release) download_release(release) retry_release(release)
        api:releases-list flipped_cases report report_progress report_html
        report_json report_latex report_disagreement report_fits
        report_svg(concordance) report_csv(concordance) release_images(release)""",
    (ADMIN, ADMIN): """
        new_study settings change_status study_texts preview_text study_questions workload_estimate audit_log
        sources delete_release(release) delete_study imports undo_import(import)
        api:import-records-list api:import-records-detail(import) api:import-records-undo(import)
        uploads upload(upload) confirm_upload(upload,0) discard_upload(upload) correct_case(case)
        preview_dont_know(trial)
        preview_start preview_read preview_answer(trial) preview_save_labels(trial) preview_submit(trial)
        preview_skip(trial) preview_flag(trial) preview_undo_skip(trial) preview_read_figure(trial,2)
        people change_readers withdraw_reader(reader) change_staff(member) new_cohort edit_cohort(cohort)
        invitations send_invitations change_invitations
        panel decide_signups edit_panel_link(cohort) api:panel-link-detail(cohort)
        api:signups-list api:signups-approve api:signups-reject
        questionnaires edit_question(question) questionnaire_answers
        readers reader(reader) exclude_reader(reader) undo_exclusion(reader) payment_sheet report_embeddings
        revise_case(case) change_revision(case,close) queue ties resolve_all_ties moderate_case(case,retire)
        reopen_cases api:set-aside-list api:set-aside-reopen api:readers-detail(pseudonym)
        change_run(run,cancel) make_variants open_round close_round
        change_writing(writer,cancel) decide_variants edit_variant(variant)
        edit_figures(case) missing_figures api:figures-list(case) api:figures-detail(illustrated,1)
        api:missing-figures-attach api:missing-figures-retire api:missing-figures-dismiss
        review_identifiers api:identifiers-list api:identifiers-confirm api:identifiers-revoke
        api:imports-cases api:imports-reads api:imports-model-results api:imports-tags api:readers-list
        api:invitations-list api:invitations-detail(invitation) api:invitations-resend(invitation)""",
    (STAFF, ADMIN): """
        api:forecast api:plan api:power
        model_runs api:studies-detail api:studies-progress api:cases-list api:cases-detail(case)
        api:missing-figures-list api:questions-list api:questions-detail(question)
        api:cohorts-list api:cohorts-detail(cohort) api:reads-list api:consensus-list api:report api:report-latex
        publish_release(release) api:publications-list(release) api:publications-detail(release,publication)
        api:releases-detail(release) api:releases-download(release) api:sources-list
        api:runs-list api:runs-detail(run) api:runs-start(run) api:runs-cancel(run) api:runs-retry(run)
        api:runs-resume(run) api:results-list(run)""",
    (SIGNED_IN, ADMIN): "api:studies-list",
    (PHYSICIAN, NOBODY): "api:my-reads-list",
    (OPERATOR, OPERATOR): """
        admin:index admin:jsi18n admin:app_list(annotation) admin:annotation_user_changelist
        admin:annotation_job_changelist admin:annotation_auditevent_changelist""",
    # Another user's token, and features that are disabled in the test settings.
    (NOBODY, NOBODY): """
        revoke_token(token) demo_switch demo_sign_in(admin,guess) oidc_login(oidc)
        openid_connect_callback(oidc) unknown_api_address metrics""",
}

# Forms that an admin submits with IDs from another study.
FORMS = [
    *(("change_readers", "reader", {"action": action}) for action in ("move", "suspend", "resume", "admit", "remind")),
    *(("change_invitations", "invitation", {"action": action}) for action in ("resend", "remind", "revoke")),
]

QUERIES = {"review_variants": {"variant": "colorful"}}
URLCONF = "pertinent.api.urls"  # It includes all the others.
INLINE_CODE_PATTERN = re.compile(r"<style|<script(?![^>]*(?:\ssrc=|application/json))|<[^>]*\s(?:style|on[a-z]+)=")
WRITE_SQL_PATTERN = re.compile(r'(?:INSERT.*? INTO|UPDATE|DELETE FROM) "?((?:annotation|evaluation|mfa)_\w+)')


def iter_url_names(patterns, namespace="", parameters=()):
    for pattern in patterns:
        names = (*parameters, *pattern.pattern.regex.groupindex)
        if isinstance(pattern, URLResolver):
            prefix = f"{pattern.namespace}:" if pattern.namespace else ""
            yield from iter_url_names(pattern.url_patterns, namespace + prefix, names)
        else:
            yield namespace + (pattern.name or f"(unnamed: {pattern.pattern})"), names


def parse_access_rules():
    return {
        name: (roles, argument_names.split(",") if argument_names else [])
        for roles, url_specs in RULES.items()
        for name, argument_names in re.findall(r"([\w:-]+)(?:\((.*?)\))?", url_specs)
    }


def create_study_objects(study):
    case, reader = add_case(study, f"case-of-{study.slug}"), add_reader(study)
    for _ in range(3):
        add_read(case, ["high", "low", "irrelevant"])
    illustrated_case = add_case_with_figure(study)
    invitations.invite_users(study=study, emails=[f"invited@{study.slug}.example.org"], role=Role.PHYSICIAN)
    panel_links.save_panel_link(cohort=reader.cohort, max_signups=1)
    other_user = add_member(study, Role.RESEARCHER)
    tokens.create_token(user=other_user, name="script")
    rows = {
        "case": case,
        "illustrated": illustrated_case,
        "reader": reader,
        "cohort": reader.cohort,
        "member": other_user.memberships.get(),
        "token": other_user.api_tokens.get(),
        "invitation": study.invitations.get(),
        "question": study.questionnaire.create(when="after", text="Tired?", kind=Question.Kind.TEXT),
        "run": study.model_runs.create(name="model", model="owner/model", backend="local"),
        "release": study.releases.create(name="v1", for_publishing=True),
        "writer": study.writers.create(variant="colorful", model="owner/model"),
        "variant": add_case(study, case.external_id, variant="colorful", review="pending"),
        "import": study.imports.create(kind="tags", id_ranges={}),
        "upload": study.uploads.create(kind="cases", size=0, expires_at=timezone.now() + timedelta(hours=1)),
    }
    rows["publication"] = rows["release"].publications.create(repository="a/b", public=False, state="failed")
    rows["run"].results.create(case=case, question="answer", context_scores=[2, 1, 0], status="unanswered")
    return {name: row.pk for name, row in rows.items()} | {
        "pseudonym": reader.pseudonym,
        "read": get_or_claim_read(reader).token,
        "trial": UUID(int=illustrated_case.pk),
    }


def dump_participants(study):
    return [list(rows.order_by("pk").values()) for rows in (study.readers, study.invitations)]


def create_auth_headers(user):
    client = Client()
    client.force_login(user)
    assert sessions.ACTIVE_AT_KEY in client.session
    TOTP.activate(user, generate_totp_secret()), RecoveryCodes.activate(user)
    token = tokens.create_token(user=user, name="script")
    tokens.authenticate_token(token)  # The first use each day writes `used_on`.
    cookie = f"{settings.SESSION_COOKIE_NAME}={client.session.session_key}"
    return {"Cookie": cookie, "Authorization": f"Bearer {token}"}


@contextmanager
def record_writes_and_roll_back():
    """Yield the set of tables that the block writes to, and roll back afterwards."""
    written_tables = set()

    def record_writes(execute, sql, *arguments):
        written_tables.update(WRITE_SQL_PATTERN.findall(sql))
        return execute(sql, *arguments)

    with transaction.atomic(), connection.execute_wrapper(record_writes):
        yield written_tables
        transaction.set_rollback(True)


def classify_response(response):
    if response.status_code == 401 or response.get("Location", "").startswith("/accounts/login/?next="):
        return "sign in"
    outcomes_by_status = {403: "forbidden", 404: "not found", 405: "no such method", 500: "crash"}
    return outcomes_by_status.get(response.status_code, "allowed")


def get_expected_outcomes(role, allowed, study, owner):
    """Return the acceptable outcomes. `study` is the slug in the URL, if any; `owner` owns the URL's other objects."""
    if role == "anonymous" and role not in allowed:
        return {"sign in"} if allowed or study else {"sign in", "not found"}
    if study == "theirs" and role != "operator":
        return {"not found"}
    if role not in allowed:
        return {"forbidden"} if allowed or study else {"not found"}
    return {"not found"} if study and owner != study else {"allowed"}


def iter_violations(response, role, expected, written_tables, addresses):
    text = "" if response.streaming else response.text
    if classify_response(response) not in expected | {"no such method"}:
        yield f"{classify_response(response)} ({response.status_code}), not {' or '.join(expected)}"
    if written_tables and "allowed" not in expected:
        yield f"wrote to {written_tables}"
    if role != "operator" and "case-of-theirs" in text:
        yield "showed another study's case"
    if role not in ADMIN and any(address in text for address in addresses):
        yield "showed someone else's address"
    if "default-src 'self'" not in response.get("Content-Security-Policy", ""):
        yield "has no content security policy"
    if "text/html" in response.get("Content-Type", "") and "Content-Disposition" not in response:
        yield from (f"has inline code: {matches[-60:]}" for matches in INLINE_CODE_PATTERN.findall(text)[:1])


def iter_request_paths(name, parameters, argument_names, object_ids):
    """Yield each path to request, with its study's slug and the slug of the study that owns its objects."""
    study_pairs = [("ours", "ours"), ("theirs", "theirs")] if "study" in parameters else [(None, "ours")]
    if "study" in parameters and set(argument_names) & set(object_ids["ours"]):
        study_pairs.append(("ours", "theirs"))
    for study, owner in study_pairs:
        values = [object_ids[owner].get(argument_name, argument_name) for argument_name in argument_names]
        arguments = [study, *values] if study else values
        yield reverse(name, URLCONF, args=arguments, query=QUERIES.get(name)), study, owner


def test_every_url_enforces_its_access_rule(db, settings):
    settings.MAIL_ENABLED = True
    urls, rules = dict(iter_url_names(get_resolver(URLCONF).url_patterns)), parse_access_rules()
    assert set(urls) == set(rules), "Each URL needs a name, and a rule in RULES."

    ours, theirs = create_study(slug="ours"), create_study(slug="theirs")
    object_ids = {study.slug: create_study_objects(study) for study in (ours, theirs)}
    users = {
        "physician": ours.readers.get(pk=object_ids["ours"]["reader"]).user,
        "researcher": add_member(ours, Role.RESEARCHER),
        "admin": add_member(ours, Role.ADMIN),
        "operator": User.objects.create(email="operator@example.org", is_operator=True),
    }
    headers = {"anonymous": {}} | {role: create_auth_headers(user) for role, user in users.items()}
    readers = User.objects.filter(readers__isnull=False).exclude(pk=users["physician"].pk)
    addresses = list(readers.values_list("email", flat=True))
    client, violations = Client(raise_request_exception=False), []

    for name, ((read_roles, write_roles), argument_names) in rules.items():
        methods = ["GET", "POST", *(["PATCH", "DELETE"] if name.endswith("-detail") else [])]
        for (path, study, owner), role, method in product(
            iter_request_paths(name, urls[name], argument_names, object_ids), headers, methods
        ):
            with record_writes_and_roll_back() as written_tables:
                response = client.generic(method, path, headers=headers[role])
            # In a slow run a response renews its session cookie, which the next anonymous request would send.
            client.cookies.clear()
            expected = get_expected_outcomes(role, read_roles if method == "GET" else write_roles, study, owner)
            matches = iter_violations(response, role, expected, written_tables, addresses)
            violations += [f"{name}: {role}, {method} {path}: {violation}" for violation in matches]
    for name, object_name, fields in FORMS:
        form = fields | {"chosen": object_ids["theirs"][object_name], "cohort": ours.cohorts.get().name}
        with record_writes_and_roll_back():
            before = dump_participants(theirs)
            client.post(reverse(name, args=["ours"]), form, headers=headers["admin"])
            violations += [f"{name}: {form} changed another study"] if dump_participants(theirs) != before else []
    assert not violations, "\n".join(violations)
