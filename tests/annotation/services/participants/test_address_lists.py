import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from annotation.domain.exceptions import InvalidInputError
from annotation.services.participants.address_lists import parse_email_list, read_email_list_file

LOCAL_PARTS = st.from_regex(r"[a-z0-9]{1,5}(['.+_-][a-z0-9]{1,5})?", fullmatch=True)
ADDRESS_TEMPLATES = ["{}", "<{}>", '"Roe, Jo" <{}>', "'{}'", "Dr. Zoë ({}).", "mailto:{}", "“{}”", "\u200b{}\u00a0"]


@given(
    st.lists(st.tuples(LOCAL_PARTS, st.sampled_from(ADDRESS_TEMPLATES)), min_size=1, max_size=6),
    st.sampled_from([",", ";", " ", "\t", "\r\n", "|", " / ", "，"]),
)
def test_parser_ignores_names_and_separators(entries, separator):
    text = separator.join(template.format(f"{local}@Example.org") for local, template in entries)
    parsed = parse_email_list(text)
    assert list(parsed.addresses) == list(dict.fromkeys(f"{local}@example.org" for local, _ in entries))
    assert not parsed.rejected


@pytest.mark.parametrize(
    "malformed", ["josé@example.org", "jo@example", "a@example.orgb@example.org", "@example.org", "jo.example.org"]
)
def test_parser_rejects_malformed_address_whole(malformed):
    parsed = parse_email_list(f"ok@example.org, {malformed}")
    assert (list(parsed.addresses), parsed.rejected) == (["ok@example.org"], [malformed])


@given(LOCAL_PARTS, LOCAL_PARTS, st.sampled_from(",;:|/\\"))
def test_address_split_by_separator_is_ambiguous(prefix, suffix, separator):
    text = f"{prefix}{separator}{suffix}@example.org"
    assert parse_email_list(text).addresses == {f"{suffix}@example.org": text}


@pytest.mark.parametrize(
    ("text", "expected_source"),
    [
        ("Jo <jo,roe@example.org>", "jo,roe@example.org"),
        ("jo roe@example.org", "jo roe@example.org"),
        ("roe@example.org,uk", "roe@example.org,uk"),
        ("name,email\nJo,jo,roe@example.org", "jo,roe@example.org"),
        ('name,email\nJo,"jo,roe@example.org"', "jo,roe@example.org"),
        ('name,email\n"Roe, Jo",roe@example.org', ""),
        ("name;E-mail;country\nJo;roe@example.org;uk", ""),
        ("Jo Roe roe@example.org", ""),
        ("jo\troe@example.org", ""),
        ("mailto:roe@example.org", ""),
    ],
)
def test_parser_distinguishes_columns_from_typos(text, expected_source):
    assert parse_email_list(text).addresses == {"roe@example.org": expected_source}


@given(st.lists(st.text("ab@., ", min_size=1, max_size=12).filter(str.strip), min_size=1, max_size=4))
def test_every_line_yields_address_or_rejection(lines):
    parsed = parse_email_list("\n".join(lines))
    for line in lines:
        assert any(text in line for text in [*parsed.addresses, *parsed.rejected])


def test_read_address_file_supports_xlsx_and_utf16():
    workbook, file = Workbook(), io.BytesIO()
    for row in (["Roster"], [], ["Name", "Mail", "Years"], ["Zoë", " A@example.org", 3]):
        workbook.active.append(row)
    workbook.create_sheet().append(["Jo <b@example.org>"])
    workbook.save(file)
    text = "Zoë\tA@example.org\r\nJo\tb@example.org".encode("utf-16")
    for content in (file.getvalue(), text):
        assert parse_email_list(read_email_list_file(content)).addresses == {"a@example.org": "", "b@example.org": ""}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"%PDF a@example.org", "cannot be read"),
        (b"PK\x03\x04", "not an xlsx"),
        (b"a" * 2_000_001, "at most 2 MB"),
        (b" ".join(b"%d@example.org" % n for n in range(1001)), "at most 1,000"),
    ],
    ids=range(4),
)
def test_read_address_file_rejects_invalid_files(content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        parse_email_list(read_email_list_file(content))
