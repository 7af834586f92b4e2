"""Reads the snippets in the manual."""

import re

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each `$ command` of the page's console blocks, with the output shown under it."""
    return [
        tuple(step.split("\n", 1))
        for block in blocks(page, "console")
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]
    ]
