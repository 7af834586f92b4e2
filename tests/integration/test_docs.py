"""The commands that the docs show really run, and print what the docs say."""

import json
import re
import sys

import pytest

from harness import ROOT
from harness.bridge import shell
from harness.docs import blocks, commands

CLI_EXAMPLES = commands(ROOT / "docs/reference/cli.md")
# Where the page supposes that the project is.
SHOWN_ROOT = "/srv/plugbridge"


def test_the_readme_plugin_works_as_shown(tmp_path):
    readme = ROOT / "README.md"
    script = tmp_path / "greeter.py"
    script.write_text(blocks(readme, "python")[0])
    assert commands(readme)
    for command, shown in commands(readme):
        printed = shell(command, tmp_path)
        if "client-config" in command:
            # The README leaves this output out, since it is made of the reader's own paths.
            (entry,) = json.loads(printed)["mcpServers"].values()
            assert (entry["command"], entry["args"][-2:]) == (sys.executable, ["serve", str(script)])
        else:
            assert printed == shown


@pytest.mark.parametrize(("command", "shown"), CLI_EXAMPLES, ids=[command for command, _ in CLI_EXAMPLES])
def test_a_command_line_example_prints_what_is_shown(command, shown):
    printed = shell(command, ROOT / "examples")
    printed = printed.replace(sys.executable, f"{SHOWN_ROOT}/.venv/bin/python")
    printed = printed.replace(f"{ROOT}/examples/", f"{SHOWN_ROOT}/examples/")
    if command == "plugbridge list":
        # A schema's size depends on the version of pydantic that wrote it.
        printed, shown = (re.sub(r"(?<=  )[0-9,]+ +", "size ", text) for text in (printed, shown))
    assert printed.rstrip("\n") == shown.rstrip("\n")
