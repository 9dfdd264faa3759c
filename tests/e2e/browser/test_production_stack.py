"""Uploads, mail and a correction on PostgreSQL and Celery, behind nginx with TLS."""

import re

import pytest
from playwright.sync_api import expect

from harness.compose import ComposeSite
from harness.sites import Site
from tests.e2e.browser.test_coordinator import click_button, click_links
from tests.support import chromium as ui
from tests.support.requirements import require_postgres_and_redis
from tests.support.tls_services import create_certificate, start_mailpit, start_nginx

CASES = b"id,text,A,B,answer\nc1,She has a fever. Her neck is stiff. What next?,Wait,Lumbar puncture,A\n"
CASES += (b" " * 1000 + b"\n") * 1100  # Blank rows take it past the 1 MB that nginx accepts by default.
READS = b'case_id,reader,answer,labels\nc1,r1,B,"high,low"\n'


def upload_file(page, content):
    file = {"name": "upload.csv", "mimeType": "text/csv", "buffer": content}
    page.get_by_label("File", exact=True).set_input_files(file)
    page.get_by_role("button", name="Upload and preview").click()
    click_button(page, "Import 1")
    expect(page.get_by_role("link", name="Go to the overview")).to_be_visible()


def test_study_runs_behind_tls_proxy_with_mail_and_workers(new_page, tmp_path):
    require_postgres_and_redis()
    with ComposeSite(tmp_path) as site, site.run_postgres():
        create_certificate(site)
        url = start_nginx(site)
        email_url, fetch_mail_texts = start_mailpit(site, "smtp+tls")
        site.env |= {"EMAIL_URL": email_url, "PERTINENT_MAIL_FROM": "study@example.org"}
        for name in ("web", "worker", "scheduler"):
            site.services[name]["environment"]["PERTINENT_URL"] = site.env["PERTINENT_URL"] = url
        site.start_services_and_wait("redis", "web")
        site.start_services_and_wait("worker", "scheduler")
        site.run_pertinent("create_study", "pilot", "--reads", "1")

        admin, study_url = new_page(ignore_https_errors=True), f"{url}/studies/pilot"
        ui.accept_invitation(admin, site.wait_for_operator_link(), email="operator@example.org")
        assert all(cookie["secure"] for cookie in admin.context.cookies())
        admin.goto(study_url)
        click_links(admin, "Cases", "Upload cases")
        upload_file(admin, CASES)

        site.run_pertinent("invite", "pilot", "jo@example.org")
        [mail_text] = site.wait_until(lambda: fetch_mail_texts("jo@example.org"), "the invitation")
        physician = new_page(ignore_https_errors=True)
        ui.accept_invitation(physician, re.search(rf"{url}/join/\S+", mail_text)[0])
        ui.start_reading(physician)
        assert ui.submit_answer_by_keyboard(physician, "B") == ""

        [(case_id,)] = site.fetch_rows("SELECT id FROM annotation_case")
        admin.goto(f"{study_url}/cases/{case_id}/")
        admin.locator("summary", has_text="Correct the key").click()
        admin.get_by_role("radio", name="Lumbar puncture").check()
        click_button(admin, "Correct the key")
        physician.reload()
        assert ui.submit_labels_by_keyboard(physician, ["high", "irrelevant"]) == ""
        site.wait_until(lambda: site.count_rows("annotation_consensus"), "the worker to build the consensus")

        admin.goto(f"{study_url}/settings/uploads/?kind=reads")
        upload_file(admin, READS)
        assert site.count_rows("annotation_read WHERE correct") == 2


@pytest.mark.parametrize("scheme", ["smtp+tls", "smtps"])
def test_doctor_checks_mail_password_and_certificate(tmp_path, scheme):
    (tmp_path / "torch.py").write_text("raise ImportError")
    with Site(tmp_path) as site:
        create_certificate(site)
        email_url, _ = start_mailpit(site, scheme)
        site.env |= {"EMAIL_URL": email_url, "PERTINENT_MAIL_FROM": "study@example.org", "PYTHONPATH": str(tmp_path)}

        def get_mail_severity(**env):
            return re.findall(r"^(\w+) +mail ", site.run_command("pertinent", "doctor", env=env).stdout, re.M)[0]

        assert get_mail_severity() == "ok"
        assert get_mail_severity(EMAIL_URL=email_url.replace("%23", "")) == "FAULT"
        assert get_mail_severity(SSL_CERT_FILE="") == "FAULT"
