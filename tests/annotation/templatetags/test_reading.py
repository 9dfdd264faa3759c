from types import SimpleNamespace
from uuid import UUID, uuid4

import pytest
from django.urls import reverse

from annotation.templatetags.reading import reading_url


@pytest.mark.parametrize("slug", ["pilot", str(UUID(int=0))])
@pytest.mark.parametrize("prefix", ["", "preview_"])
def test_reading_url_equals_reverse(slug, prefix):
    context = {"request": SimpleNamespace(study=SimpleNamespace(slug=slug)), "preview_prefix": prefix}
    assert reading_url(context, "start") == reverse(f"{prefix}start", args=[slug])
    for token in (uuid4(), uuid4()):
        assert reading_url(context, "skip", token) == reverse(f"{prefix}skip", args=[slug, token])
