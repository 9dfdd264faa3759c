"""A count of 1 takes a singular noun and verb on every study page."""

import re

from django.urls import reverse
from django.utils.html import strip_tags

from annotation.models import Role
from annotation.services.studies.lifecycle import create_study
from evaluation.services.variants.pruned_variants import create_pruned_variants
from tests.support.factories import add_case, add_member, add_read

PAGE_NAMES = "study case_browser people variants worklist report "
PLURAL_AFTER_ONE = re.compile(
    r"(?<![\w.,])1 (?:of [\w ]+? )?(?:are|have|were)\b"
    r"|(?<![\w.,])1 (?:counted |timed |more )?(?:read|reader|case|attempt|pair|row|variant|sentence)s\b"
)


def test_pages_use_singular_for_count_of_one(db, client):
    study = create_study(slug="pilot", reads=1, min_reads=1, attempts=1)
    case = add_case(study, model_written=True)
    add_read(case, ["high", "low", "irrelevant"], answer_seconds=30, label_seconds=30)
    messages = [str(create_pruned_variants(study=study, kind="relevant")) for _ in range(2)]
    client.force_login(add_member(study, Role.ADMIN))
    urls = [reverse(name, args=["pilot"]) for name in PAGE_NAMES.split()]
    responses = [client.get(url) for url in [*urls, reverse("case", args=["pilot", case.pk])]]
    assert {response.status_code for response in responses} == {200}
    texts = [*messages, *(strip_tags(response.text) for response in responses)]
    assert [match for text in texts for match in PLURAL_AFTER_ONE.findall(text)] == []
