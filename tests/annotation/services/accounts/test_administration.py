import re

import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from annotation.models import AuditEvent, Job, User
from annotation.services.accounts import tokens
from tests.support.login import PASSWORD, enable_mfa, is_signed_in, sign_in_with_password

USER_LIST_PATH = "/admin/annotation/user/"


@pytest.fixture
def run_admin_action(operator):
    client = sign_in_with_password(operator)

    def run_admin_action(action, user, confirmed=True):
        fields = {"action": action, "_selected_action": user.pk}
        page = client.post(USER_LIST_PATH, fields | {"confirmed" if confirmed else "index": 0}, follow=True)
        user.refresh_from_db()
        return page.text

    return run_admin_action


def list_audit_events(action):
    return list(AuditEvent.objects.filter(action=action).values_list("actor_id", "details"))


def test_admin_action_requires_confirmation(run_admin_action, physician):
    assert "Their reads stay" in run_admin_action("deactivate_user", physician, confirmed=False) and physician.is_active


def test_deactivation_permanently_ends_sessions_and_tokens(run_admin_action, operator, physician):
    old_client, token = sign_in_with_password(physician), tokens.create_token(user=physician, name="script")
    run_admin_action("deactivate_user", physician)
    assert not is_signed_in(sign_in_with_password(physician))

    run_admin_action("reactivate_user", physician)
    assert (
        is_signed_in(sign_in_with_password(physician))
        and not is_signed_in(old_client)
        and tokens.authenticate_token(token) is None
    )
    assert list_audit_events("account.deactivated") == [(operator.pk, {"user": physician.pk})]
    assert not LogEntry.objects.exists(), "Django's own log would keep the address after a withdrawal"


def test_last_operator_cannot_be_deactivated(run_admin_action, operator):
    assert "only operator" in run_admin_action("deactivate_user", operator) and operator.is_active


def test_grant_operator_role_rejects_physician(run_admin_action, physician, admin):
    assert "can see every key" in run_admin_action("grant_operator_role", physician) and not physician.is_operator
    run_admin_action("grant_operator_role", admin)
    assert admin.is_operator and len(list_audit_events("account.made_operator")) == 1


def test_reset_link_is_shown_and_audited(run_admin_action, operator, physician):
    link = re.search(r'class="link">([^<]+)', run_admin_action("issue_reset_link", physician))[1]
    assert f"For {physician.email}" in Client().get(link, follow=True).text
    assert list_audit_events("account.reset_link_issued") == [(operator.pk, {"user": physician.pk})]


def test_remove_totp_allows_password_login(run_admin_action, admin):
    enable_mfa(sign_in_with_password(admin))
    run_admin_action("remove_totp", admin)
    assert is_signed_in(sign_in_with_password(admin)) and len(list_audit_events("account.totp_removed")) == 1


def test_site_audit_log_lists_only_events_without_study(run_admin_action, operator, physician):
    run_admin_action("deactivate_user", physician)
    page = sign_in_with_password(operator).get("/admin/annotation/auditevent/").text
    assert "Deactivated an account" in page and physician.email in page
    assert "Created the study" not in page


def test_delete_action_is_disabled(run_admin_action, physician):
    run_admin_action("delete_selected", physician)
    assert User.objects.filter(pk=physician.pk).exists()


def test_job_list_shows_errors(operator, study):
    Job.objects.create(study=study, queue="default", task="f", arguments={}, error="The disk is full")
    assert "The disk is full" in sign_in_with_password(operator).get("/admin/annotation/job/").text


def test_password_change_is_audited(physician):
    fields = dict.fromkeys(["password1", "password2"], "a short and noisy clinic")
    sign_in_with_password(physician).post("/accounts/password/", fields | {"oldpassword": PASSWORD})
    assert list_audit_events("account.password_changed") == [(physician.pk, {"user": physician.pk})]
