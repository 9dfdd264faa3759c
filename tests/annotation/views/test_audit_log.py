from django.urls import reverse

from annotation.services import audit
from tests.support.factories import add_reader


def test_audit_log_resolves_names_on_display(study, admin_client):
    reader, url = add_reader(study), reverse("audit_log", args=["pilot"])
    email = reader.user.email
    admin_client.post(reverse("exclude_reader", args=["pilot", reader.pk]))
    newest = admin_client.get(url).context["rows"][0]
    assert newest["actor"].startswith("admin") and ("reader", email) in newest["details"]
    reader.user.delete()
    page = admin_client.get(url).text
    assert email not in page and reader.pseudonym in page


def test_audit_log_names_each_reader_of_bulk_action(study, admin_client):
    readers = [add_reader(study), add_reader(study)]
    admin_client.post(
        reverse("change_readers", args=["pilot"]), {"action": "suspend", "chosen": [reader.pk for reader in readers]}
    )
    details = dict(admin_client.get(reverse("audit_log", args=["pilot"])).context["rows"][0]["details"])
    assert set(details["readers"].split(", ")) == {reader.user.email for reader in readers}


def test_audit_log_formats_unknown_action_and_paginates(study, admin_client):
    for _ in range(50):
        audit.record_audit_event(study, "night_shift.handed_over", case=10**6, urgent=True)
    url = reverse("audit_log", args=["pilot"])
    newest = admin_client.get(url).context["rows"][0]
    assert newest["action"] == "Night shift handed over"
    assert dict(newest["details"]) == {"case": "no. 1000000", "urgent": "yes"}
    assert "Created the study" in admin_client.get(url, {"page": 2}).text
