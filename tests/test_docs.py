"""The commands that the docs show really run, and print what the docs say."""

import inspect
import re

import pytest
from mcp.server import transport_security

from harness import ROOT
from harness.bridge import shell
from harness.docs import PAGES, blocks, commands


def run(command, shown, folder):
    printed = shell(command, folder)
    assert printed == shown if shown else printed


def test_the_readme_plugin_works_as_shown(tmp_path):
    readme = ROOT / "README.md"
    (tmp_path / "greeter.py").write_text(blocks(readme, "python")[0])
    assert commands(readme)
    for command, shown in commands(readme):
        run(command, shown, tmp_path)


@pytest.mark.parametrize(("command", "shown"), commands(ROOT / "docs/cli.md"))
def test_the_command_line_examples_run(command, shown):
    run(command, shown, ROOT / "examples")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_troubleshooting_is_headed_by_real_error_texts():
    source = "".join(file.read_text() for file in (ROOT / "bridge").rglob("*.py"))
    source += inspect.getsource(transport_security)
    headings = re.findall("^## `(.+)`$", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert headings
    assert [heading for heading in headings if heading not in source] == []
