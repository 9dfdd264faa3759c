"""The generated command reference, and the relative links in README.md and docs/."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from harness.sites import REPOSITORY_ROOT
from scripts.generate_cli_reference import OUTPUT_PATH, build_cli_reference

PAGE_PATHS = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").rglob("*.md"))]


def parse_page(path):
    return BeautifulSoup(MarkdownIt().enable("table").render(path.read_text(encoding="utf-8")), "html.parser")


def get_anchors(path):
    """Return the anchors that GitHub derives from the headings of the page at `path`."""
    headings = parse_page(path).select("h1, h2, h3, h4, h5, h6")
    return {re.sub(r"[^\w -]", "", heading.get_text().lower()).replace(" ", "-") for heading in headings}


def find_broken_links(path):
    broken_links = []
    for element in parse_page(path).select("a[href], img[src]"):
        link = element.get("href") or element["src"]
        url = urlsplit(link)
        if url.scheme:
            continue
        target_path = path.parent / unquote(url.path) if url.path else path
        if not target_path.exists() or (url.fragment and unquote(url.fragment) not in get_anchors(target_path)):
            broken_links.append(link)
    return broken_links


def test_cli_reference_matches_argument_parsers():
    assert OUTPUT_PATH.read_text(encoding="utf-8") == build_cli_reference(), "Run scripts/generate_cli_reference.py."


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: str(path.relative_to(REPOSITORY_ROOT)))
def test_relative_links_and_anchors_resolve(path):
    assert find_broken_links(path) == []


def test_find_broken_links_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("## The `run_model` command\n\n```sh\n# comment\n```\n")
    path = tmp_path / "page.md"
    path.write_text(
        "# Title\n\n[a](#title) [b](other.md#the-run_model-command) [c](https://example.org/absent)\n"
        "[d](absent.md) [e](other.md#comment) [f](#absent) ![g](absent.png)\n"
    )
    assert find_broken_links(path) == ["absent.md", "other.md#comment", "#absent", "absent.png"]
