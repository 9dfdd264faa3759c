from playwright.sync_api import expect

from tests.evaluation.services.publishing.releases import build_test_release, dump_stored_data, wait_for_uploads
from tests.support import chromium as ui
from tests.support.factories import add_member
from tests.support.fake_hub import WRITE_TOKEN


def test_admin_publishes_release_after_visibility_and_overwrite_errors(study, hub, live_server, new_page):
    release, user = build_test_release(study), add_member(study, "admin")
    user.set_password(ui.PASSWORD)
    user.save()
    repo = hub.add_repository("lab/pilot", {"README.md": b"# Coming soon"}, private=False)
    page = new_page()
    page.goto(f"{live_server.url}/studies/pilot/releases/{release.pk}/")
    ui.sign_in(page, user.email)
    panel, posted_urls = page.locator("#publishing"), []
    page.on("request", lambda request: request.method == "POST" and posted_urls.append(request.url))

    def submit_form(button):
        expect(panel.get_by_label("Hugging Face token")).to_have_value("")
        panel.get_by_label("Hugging Face token").fill(WRITE_TOKEN)
        # Enter on a radio button must not publish.
        request_count = len(posted_urls)
        panel.locator("[name=visibility]:checked").press("Enter")
        page.wait_for_timeout(100)
        assert len(posted_urls) == request_count
        panel.get_by_role("button", name=button).click()

    panel.get_by_label("Repository").fill("lab/pilot")
    submit_form("Publish")
    expect(panel.get_by_role("alert")).to_contain_text("lab/pilot is public, and you asked for private")
    panel.get_by_label("Public:").check()
    submit_form("Try again")
    expect(panel.get_by_role("alert")).to_contain_text("holds README.md")
    assert len(repo.commits) == 1
    panel.get_by_label("Replace files").check()
    submit_form("Try again")
    expect(panel.get_by_role("link", name="lab/pilot")).to_have_attribute(
        "href", f"{hub.url}/datasets/lab/pilot/tree/v1"
    )
    wait_for_uploads()
    assert repo.get_commit("v1").files["study.json"] == (release.directory / "study.json").read_bytes()
    assert WRITE_TOKEN not in page.content() + page.url + dump_stored_data(hub)
