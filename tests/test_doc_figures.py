"""The docs state the figures that the tests count, and their links lead somewhere.

With `TENSORLATHE_REWRITE_FIGURES=1`, stale figures are rewritten."""

import os
import re

import pytest

from harness import doc_figures

FENCED_CODE = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!\w+:)([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.+)", re.MULTILINE)

each_page = pytest.mark.parametrize("page", doc_figures.PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED_CODE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in HEADING.findall(prose(page))}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_figures_are_current(page):
    text = page.read_text(encoding="utf-8")
    current = doc_figures.filled(text)
    if os.environ.get("TENSORLATHE_REWRITE_FIGURES") and current != text:
        page.write_text(current, encoding="utf-8")
    else:
        assert text == current, "run this test with TENSORLATHE_REWRITE_FIGURES=1 to update the page"


def test_each_figure_is_in_the_docs():
    marked = {name for page in doc_figures.PAGES for name in doc_figures.MARKED.findall(prose(page))}
    assert marked == doc_figures.FIGURES.keys()


@each_page
def test_links_resolve(page):
    assert [link for link in RELATIVE_LINK.findall(prose(page)) if not resolves(link, page)] == []
