"""The commands that the docs show really run, and print what the docs say."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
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


def run(command, shown, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
        timeout=40,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == shown if shown else done.stdout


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
