"""Every page passes axe at WCAG 2.2 AA and works by keyboard."""

import re
from itertools import pairwise
from urllib.parse import urlsplit

from axe_playwright_python.base import AXE_SCRIPT
from django.contrib.staticfiles import finders
from django.test import RequestFactory
from django.views.i18n import JavaScriptCatalog

from tests.e2e.browser.all_pages import iter_all_pages
from tests.support.chromium import PHONE

BASE_URL = "https://pertinent.test"
DARK_PHONE_PATH_PATTERN = re.compile(r"/studies/demo/(read/|people/|report/|settings/|cases/\d+/)?")
WCAG_TAGS = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]
RUN_AXE_SCRIPT = """async tags => {
  document.querySelectorAll("main details:not(.menu)").forEach(node => node.open = true);
  const {violations} = await axe.run({runOnly: tags, resultTypes: ["violations"]});
  return violations.map(({id, nodes}) => `${id}: ${nodes[0].html.slice(0, 160)}`);
}"""
# The checks that axe leaves to manual testing.
KEYBOARD_CHECK_SCRIPT = """() => {
  const violations = [];
  const report = (kind, element) => violations.push(`${kind}: ${element.outerHTML.slice(0, 160)}`);
  const queryVisible = selector => [...document.querySelectorAll(selector)].filter(node => node.checkVisibility());
  const tabStopSelector = "a[href], button, input, select, textarea, summary, [tabindex]";
  const getAppearance = element => [element, element.parentElement].map(node => getComputedStyle(node))
    .map(style => [style.outlineStyle, style.boxShadow, style.backgroundColor]).join();
  const [first] = queryVisible(tabStopSelector);
  if (first && !(first.hash && document.querySelector(first.hash))) report("no skip link first", first);
  const tabStopsByKind = new Map(queryVisible(tabStopSelector).filter(node => !node.disabled && node.tabIndex >= 0)
    .map(node => [[node.parentElement.className, node.tagName, node.className, node.type].join(), node]));
  for (const tabStop of tabStopsByKind.values()) {
    document.activeElement.blur();
    const before = getAppearance(tabStop);
    tabStop.focus({focusVisible: true, preventScroll: true});
    if (getAppearance(tabStop) === before) report("focus does not show", tabStop);
  }
  for (const node of queryVisible("main *")) {
    const looksClickable = getComputedStyle(node).cursor === "pointer";
    if (looksClickable && !node.closest(`${tabStopSelector}, label`)) report("only a mouse can use", node);
  }
  const {scrollWidth, clientWidth} = document.documentElement;
  if (scrollWidth > clientWidth) violations.push("scrolls sideways");
  return violations;
}"""


class PageViewer:
    """Renders stored responses in Chromium. Static files come from disk, and polling requests get 204."""

    def __init__(self, page):
        self.page, self.html = page, ""
        page.route("**/*", self.handle_route)

    def handle_route(self, route):
        path = urlsplit(route.request.url).path
        if route.request.is_navigation_request():
            route.fulfill(body=self.html, content_type="text/html; charset=utf-8")
        elif path.startswith("/static/"):
            route.fulfill(path=finders.find(path.removeprefix("/static/")))
        elif path == "/admin/jsi18n/":
            route.fulfill(body=JavaScriptCatalog.as_view()(RequestFactory().get(path)).text)
        else:
            route.fulfill(status=204)

    def load_html(self, path, html):
        self.html = html
        self.page.goto(BASE_URL + path)

    def find_violations(self):
        self.page.evaluate(AXE_SCRIPT)
        return self.page.evaluate(RUN_AXE_SCRIPT, WCAG_TAGS) + self.page.evaluate(KEYBOARD_CHECK_SCRIPT)


def get_tag_pairs(html):
    """Return the pairs of consecutive tags, without any attribute value except class and type."""
    html = re.sub(r'(?<!class)(?<!type)="[^"]+"', "", html)
    return set(pairwise(re.findall(r"<\w[^>]*>", html)))


def iter_distinct_pages(pages):
    """Yield pages, largest first, skipping those with no new tag pair: most repeat across roles and studies."""
    seen_pairs = set()
    for tag_pairs, *page in sorted(
        ((get_tag_pairs(response.text), requester, path, response.text) for requester, path, response in pages),
        key=lambda page: -len(page[0]),
    ):
        if not tag_pairs <= seen_pairs:
            seen_pairs |= tag_pairs
            yield page


def test_every_page_passes_axe_and_keyboard_checks(chromium, db, server, settings, new_page):
    settings.MAIL_ENABLED = True
    laptop, phone = PageViewer(new_page()), PageViewer(new_page(PHONE, color_scheme="dark"))
    pages, violations = list(iter_distinct_pages(iter_all_pages())), []
    assert {"admin", "physician", "operator", "anonymous"} <= {requester for requester, _, _ in pages}
    for requester, path, html in pages:
        for viewer in (laptop, phone) if DARK_PHONE_PATH_PATTERN.fullmatch(path) else (laptop,):
            viewer.load_html(path, html)
            violations += [
                f"{requester}, {path}, {viewer.page.viewport_size['width']} px: {violation}"
                for violation in viewer.find_violations()
            ]
    assert not violations, "\n".join(violations)


def test_checks_detect_known_violations(new_page):
    viewer = PageViewer(new_page())
    viewer.load_html(
        "/", """<main><button style="outline: none"></button><p style="cursor: pointer; width: 200vw">Go"""
    )
    violation_kinds = {violation.partition(":")[0] for violation in viewer.find_violations()}
    assert violation_kinds >= {
        "button-name",
        "no skip link first",
        "focus does not show",
        "only a mouse can use",
        "scrolls sideways",
    }
