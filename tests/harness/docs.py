"""Reads the snippets in the manual."""

import re

from harness import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each `$ command` of the page's console blocks, with the output shown under it."""
    return [
        tuple(step.split("\n", 1))
        for block in blocks(page, "console")
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]
    ]


def sections(page):
    """Each heading of the page, with the text up to the next heading of any level."""
    found, in_code = [["", ""]], False
    for line in page.read_text().splitlines(keepends=True):
        if line.lstrip().startswith("```"):
            in_code = not in_code
        if not in_code and re.match("#+ ", line):
            found.append([line.lstrip("#").strip(), ""])
        else:
            found[-1][1] += line
    return found
