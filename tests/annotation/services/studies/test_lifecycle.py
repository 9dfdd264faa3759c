from datetime import timedelta

import pytest
from django.utils import timezone

from annotation import jobs
from annotation.domain import protocols
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Consensus, Offer, Read, Role, Study
from annotation.services.assignment import claims
from annotation.services.participants.consent import get_current_consent_text
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study, set_study_status, update_study
from tests.support.factories import add_case, add_member, add_read, add_reader

SETTINGS_URL = "/studies/pilot/settings/"
FORM_DATA = {
    "title": "Pilot",
    "read_target": 3,
    "min_reads": 3,
    "attempt_cap": 8,
    "rule": "majority",
    "pass_mark": 60,
    "repeat_share": 0,
    "repeat_delay": 7,
}


def test_new_study_page_creates_draft_with_creator_as_admin(client, admin):
    page = client.post("/new-study/", {"title": "Chest pain", "protocol": "triage"}, follow=True)
    created_study = Study.objects.get(slug="chest-pain")
    assert (created_study.status, created_study.memberships.get(user=admin).role) == ("draft", "admin")
    assert created_study.audit_events.get().actor_id == admin.pk
    assert "Before you open it" in page.text
    assert "already a study" in client.post("/new-study/", {"title": "Chest pain", "protocol": "rubric"}).text


@pytest.mark.parametrize("role", [Role.PHYSICIAN, Role.RESEARCHER])
def test_new_study_page_rejects_other_roles(client, study, role):
    client.force_login(add_member(study, role))
    assert client.post("/new-study/", {"title": "Mine", "protocol": "triage"}).status_code == 403


def test_only_open_study_assigns_cases(db):
    study = create_study(slug="s", status="draft")
    with pytest.raises(InvalidInputError, match="Add cases"):
        set_study_status(study=study, status="open")
    add_case(study)
    for status in ("draft", "open", "paused", "closed", "open"):
        set_study_status(study=study, status=status)
        assert (claims.get_or_claim_read(add_reader(study)) is not None) == (status == "open")
    with pytest.raises(InvalidInputError, match="can become paused or closed"):
        set_study_status(study=study, status="draft")
    assert study.audit_events.filter(action="study.status_changed").count() == 4


def test_claimed_case_can_be_finished_after_closing(study):
    add_case(study, sentences=1)
    reader = add_reader(study)
    token = claims.get_or_claim_read(reader).token
    set_study_status(study=study, status="closed")
    transitions.submit_answer(reader=reader, token=token, answers={"answer": "B"})
    assert transitions.save_labels(reader=reader, token=token, labels={1: "high"}, submit=True).counted


def test_read_target_change_updates_offers_and_keeps_reads_and_extra_attempts(study):
    completed_case, extended_case = add_case(study), add_case(study)
    extended_case.offers.update(attempt_cap=11)
    for _ in range(3):
        add_read(completed_case, ["high"] * 3)
    update_study(study=study, read_target=4, attempt_cap=10)
    offer_rows = Offer.objects.order_by("case").values_list("target", "attempt_cap", "state")
    assert list(offer_rows) == [(4, 10, "open"), (4, 13, "open")]
    update_study(study=study, read_target=2, min_reads=2)
    assert completed_case.offers.get().state == "done"
    assert completed_case.reads.filter(counted=True).count() == 3


def test_rule_or_min_reads_change_rebuilds_consensus(study):
    case = add_case(study)
    add_read(case, ["high", "low", "irrelevant"])
    add_read(case, ["irrelevant", "low", "irrelevant"])
    add_read(case, ["irrelevant", "low", "irrelevant"])
    assert Consensus.objects.get().relevant == [False, False, False]
    update_study(study=study, rule="mean")
    jobs.drain_queue(study)
    assert Consensus.objects.get().relevant == [False, True, False]
    update_study(study=study, read_target=4, min_reads=4)
    jobs.drain_queue(study)
    assert not Consensus.objects.exists()


def test_lower_pass_mark_qualifies_failed_reader(study):
    for _ in range(2):
        add_case(study, purpose=Case.Purpose.QUALIFYING)
    reader = add_reader(study)
    for letter in "AB":
        transitions.submit_answer(
            reader=reader, token=claims.get_or_claim_read(reader).token, answers={"answer": letter}
        )
    assert reader.qualified is False
    update_study(study=study, pass_mark=50)
    reader.refresh_from_db()
    assert reader.qualified


def test_repeat_delay_change_reschedules_pending_repeats(client, admin, study):
    read = add_read(add_case(study), ["high"] * 3, repeat_after=timezone.now())
    client.post(SETTINGS_URL, FORM_DATA | {"repeat_share": "12.5", "repeat_delay": "2", "contact": "Ward 4 office"})
    study.refresh_from_db()
    assert (study.repeat_share, study.contact) == (0.125, "Ward 4 office")
    assert Read.objects.get().repeat_after == read.finished_at + timedelta(days=2)
    assert "Ward 4" not in str(study.audit_events.get(action="study.updated").details)


def test_settings_page_rejects_min_reads_above_read_target(client, admin, study):
    page = client.post(SETTINGS_URL, FORM_DATA | {"min_reads": 5})
    assert "from 1 to the read target" in page.text
    assert Study.objects.get().title == "pilot"


def test_saving_one_text_keeps_other_texts_and_consent_version(client, admin, study):
    initial_data = {field.name: field.value() for field in client.get(SETTINGS_URL + "texts/").context["form"]}
    posted_data = {name: text.replace("\n", "\r\n") for name, text in initial_data.items()}
    client.post(SETTINGS_URL + "texts/", posted_data | {"instructions": "Read\r\nslowly."})
    saved = Study.objects.get()
    assert (saved.instructions, saved.guide, get_current_consent_text(study).version) == (
        "Read\nslowly.",
        study.guide,
        1,
    )
    client.post(SETTINGS_URL + "texts/", posted_data | {"consent": "Approved text."})
    assert (get_current_consent_text(study).version, get_current_consent_text(study).text) == (2, "Approved text.")


def test_text_preview_renders_markdown_and_escapes_html(client, admin):
    page = client.post(SETTINGS_URL + "texts/preview/?of=guide", {"guide": "**Na** <b>140</b>"})
    assert page.text.strip() == "<p><strong>Na</strong> &lt;b&gt;140&lt;/b&gt;</p>"


def test_questions_are_editable_until_first_read(client, db):
    study = create_study(slug="t", protocol="triage")
    client.force_login(add_member(study, Role.ADMIN))
    expected_questions = [
        study.questions[0] | {"text": "Home care?"},
        *study.questions[1:],
        {"name": "urgent", "text": "Today?"},
    ]
    form = {
        f"{key}-{stored_name}": value
        for stored_name, question in zip([*study.question_names, ""], expected_questions, strict=True)
        for key, value in question.items()
    }
    client.post("/studies/t/settings/questions/", form)
    study.refresh_from_db()
    assert study.questions == expected_questions
    add_case(study, options=[], answer="")
    claims.get_or_claim_read(add_reader(study))
    with pytest.raises(InvalidInputError, match="frozen"):
        update_study(study=study, questions=expected_questions[:3])


@pytest.mark.parametrize(
    ("questions", "expected_message"),
    [
        ([{"name": "safe", "text": "Safe?"}], "not removed"),
        ([{"name": "met", "text": " "}], "wording"),
        ([{"name": "met", "text": "?"}, {"name": "case_id", "text": "?"}], "in use"),
        ([{"name": "met", "text": "?"}, {"name": "m_et", "text": "?"}], "same short name"),
        (["met"], "a name and a text"),
    ],
)
def test_update_study_rejects_invalid_questions(db, questions, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        update_study(study=create_study(slug="r", protocol="rubric"), questions=questions)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("title", " "),
        ("title", "x" * 201),
        ("contact", "x" * 301),
        pytest.param("guide", "x" * 50_001, id="guide"),
        ("read_target", 1001),
        ("min_reads", 0),
        ("attempt_cap", 10_001),
        ("rule", "mode"),
        ("pass_mark", 101),
        ("repeat_share", 1.5),
        ("repeat_share", float("nan")),
        ("repeat_delay", timedelta(days=366)),
    ],
)
def test_update_study_rejects_value_outside_model_limits(study, name, value):
    with pytest.raises(InvalidInputError, match=f"^{name}: "):
        update_study(study=study, **{name: value})


def test_settings_form_derives_limits_from_model(client, admin):
    form = client.post(SETTINGS_URL, FORM_DATA | {"read_target": 1001}).context["form"]
    assert form.has_error("read_target", "max_value") and list(form.errors) == ["read_target"]
    assert form.fields["read_target"].widget.attrs == {"min": 1, "max": 1000}
    assert len(client.post(SETTINGS_URL, FORM_DATA | {"attempt_cap": 2}).context["form"].non_field_errors()) == 1


def test_settings_form_without_min_reads_field_uses_read_target(client, db):
    study = create_study(slug="pilot", protocol="triage")
    client.force_login(add_member(study, Role.ADMIN))
    client.post(SETTINGS_URL, FORM_DATA | {"read_target": 2})
    assert Study.objects.values_list("read_target", "min_reads").get() == (2, 2)


def test_create_study_copies_default_questions(db):
    create_study(slug="t", protocol="triage").questions[0]["text"] = "Changed"
    assert protocols.DEFAULT_QUESTIONS["triage"][0]["text"] != "Changed"
