"""What the manual's pages refer to exists."""

import inspect
import re
from collections import Counter

import pytest
from mcp.server import transport_security

from harness import ROOT
from harness.docs import PAGES, sections


def anchors(page):
    """As GitHub makes them: lower case, no punctuation, hyphens for spaces, and a number on each repeat."""
    counts = Counter(
        re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading, _ in sections(page)
    )
    repeats = {f"{anchor}-{number}" for anchor, count in counts.items() for number in range(1, count)}
    return counts.keys() | repeats


def broken_links(page):
    broken = []
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading_that_exist(page):
    assert broken_links(page) == []


def test_a_link_to_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "## The `[auth]` table\n```sh\n# comment\n```\n"
        "[1](#the-auth-table) [2](a.md#the-auth-table) [3](#comment) [4](a.md#gone) [5](b.md)"
    )
    assert broken_links(page) == ["#comment", "a.md#gone", "b.md"]


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [page.relative_to(ROOT) for page in PAGES if page.parent.name not in (ROOT.name, "contributors")]
    assert [page for page in pages if f"]({page})" not in readme] == []


def test_troubleshooting_is_headed_by_real_error_texts():
    source = "".join(file.read_text() for file in (ROOT / "bridge").rglob("*.py"))
    source += inspect.getsource(transport_security)
    headings = re.findall(
        "^## `(.+)`$", (ROOT / "docs/operators/troubleshooting.md").read_text(), re.MULTILINE
    )
    assert headings
    assert [heading for heading in headings if heading not in source] == []
