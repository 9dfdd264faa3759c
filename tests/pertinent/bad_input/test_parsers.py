import signal
import unicodedata
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annotation.parsers.cell_parsers import normalize_unicode
from tests.pertinent.bad_input import parser_fuzzing
from tests.pertinent.bad_input.parser_fuzzing import FRAGMENTS_BY_CHECK, build_repeated_text

parametrize_checks = pytest.mark.parametrize("check", FRAGMENTS_BY_CHECK, ids=lambda check: check.__name__)


def build_text_strategy(check, min_size, max_size):
    fragment = st.sampled_from(FRAGMENTS_BY_CHECK[check]) | st.characters()
    return st.lists(fragment, min_size=min_size, max_size=max_size).map("".join)


@contextmanager
def limit_cpu_time():
    """Fail after 20 CPU seconds. The work takes under one second unless it is quadratic."""
    previous_handler = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("The parser exceeded 20 CPU seconds."))
    signal.setitimer(signal.ITIMER_VIRTUAL, 20)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


@parametrize_checks
@given(data=st.data())
def test_arbitrary_text_parses_or_is_rejected(check, data):
    check(data.draw(build_text_strategy(check, 0, 15)))


@parametrize_checks
@settings(max_examples=4)
@given(data=st.data())
def test_max_length_repeated_pattern_parses_within_timeout(check, data):
    with limit_cpu_time():
        check(build_repeated_text(data.draw(build_text_strategy(check, 1, 3)), after="x"))


@pytest.mark.parametrize(
    ("check", "unit", "length"),
    [
        (parser_fuzzing.check_gender_rules, "she ", 50_000),
        (parser_fuzzing.check_rewrite_validation, "\n", 50_000),
        (parser_fuzzing.check_address_parser, "\u0301\u0316", 600_000),
    ],
)
def test_backtracking_patterns_parse_within_timeout(check, unit, length):
    with limit_cpu_time():
        check(build_repeated_text(unit, after="x", length=length))


@given(st.integers(490, 505), st.text("e\u0301\u0316é ﬁ가\u1161", max_size=12))
def test_chunked_normalization_equals_whole_text_normalization(padding, text):
    text = "a" * padding + text
    for form in ("NFC", "NFKC"):
        assert normalize_unicode(form, text) == unicodedata.normalize(form, text)
