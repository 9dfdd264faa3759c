"""Rendering case text removes no character that can belong to a dose."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotation.services.studies.lifecycle import create_study
from annotation.templatetags.markdown import markdown, model_markdown
from tests.support.factories import add_case, add_reader
from tests.support.physician_client import PhysicianTestClient

DOSE = "10*500/16 mg, then 150*16 mg"


def get_visible_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


@pytest.mark.parametrize(
    "text",
    [
        DOSE,
        "10**3 and 10**-6 per (a+b)**2",
        "5 mg *3 days, then 2* daily",
        "_5_ mg and __10__ mg",
        "~~5 mg~~ or ~10 mg",
        "> 38.5 °C\n>= 2 doses",
        "- 5 mmol/L\n+ 3 mmol/L\n* 2 doses",
        "1. first\n5. fifth\n05) again",
        "Dose:\n\n500. Then\n250.",
        "# of tablets: 2",
        "## Left hip #",
        r"120\/80, \*2 and 1\-2",
        "&#53; mg &micro;g <5 mg and >2 mg>",
        "5`10 and 6`2",
        "[Na](140) ![K](4) <http://example.org>\n\n[Cl]: 100",
        "5 mg\n=\n10 mg\n-",
        "| drug | dose |\n|---|---|\n| a | 5 mg | twice daily |",
        "| drug |\n|---|\n| 5 \\| 10 |",
        "- " * 120 + "5 mg",
    ],
)
def test_case_text_is_displayed_verbatim(text):
    assert get_visible_text(model_markdown(text)) == " ".join(text.split())


def test_case_text_keeps_its_structure():
    markup = model_markdown("## Plan\n- **Dose:** 2*5 mg\n\n| a |\n|:-:|\n| 1 |\n\n```5 mg\n<b>\n```")
    assert get_visible_text(markup) == "Plan - Dose: 2*5 mg a 1 5 mg <b>"
    assert {"h2", "li", "strong", "td", "pre"} <= set(re.findall(r"<(\w+)", markup))


@given(st.lists(st.sampled_from([*"15*_~`\\>#-+|.)[]&;= \n", "**", "\n\n", "mg", "\n|-|\n", "\n```"])))
def test_rendering_keeps_digits_and_their_operators(fragments):
    text = "".join(fragments)
    visible_text = get_visible_text(model_markdown(text))
    pattern = r"\d(?:[*_~`:#-]+(?=\d))?|[a-z>+=.\\]"
    assert re.findall(pattern, visible_text) == re.findall(pattern, text)


def test_study_texts_keep_operators_and_emphasis():
    assert markdown(f"{DOSE}, *daily*") == f"<p>{DOSE}, <em>daily</em></p>\n"


def test_reply_turns_criterion_and_feedback_show_dose(db):
    study = create_study(slug="grading", protocol="rubric")
    turns = [{"role": "assistant", "content": DOSE}]
    fields = {"question": DOSE, "reply": DOSE, "turns": turns, "feedback": DOSE}
    add_case(study, options=[], answer="", purpose="practice", **fields)
    physician = PhysicianTestClient(add_reader(study))
    assert physician.get().text.count(DOSE) == 3
    assert physician.post("answer", met="yes").text.count(DOSE) == 3
