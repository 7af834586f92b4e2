"""The commands that the docs show really run, and print what the docs say."""

import json
import re
import shlex
import sys

import pytest

from harness import ROOT
from harness.bridge import COMMAND, shell
from harness.docs import blocks, commands
from harness.programs import Program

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


def test_the_tutorial_works_as_shown(tmp_path):
    page = ROOT / "docs/tutorial.md"
    plugin, client = blocks(page, "python")
    (config,) = blocks(page, "toml")
    (serve,) = blocks(page, "sh")
    (call, answer), (run_client, answers), (connect, _) = commands(page)
    (tmp_path / "shop.py").write_text(plugin)
    (tmp_path / "plugbridge.toml").write_text(config)
    assert shell(call, tmp_path) == answer

    # The page's port may be taken, so the bridge picks one.
    _, *arguments = shlex.split(serve.replace("8000", "0"))
    with Program([*COMMAND, *arguments], cwd=tmp_path) as bridge:
        address = re.search(r"127\.0\.0\.1:\d+", bridge.line_with("http://127.0.0.1:", "/mcp"))[0]
        (tmp_path / "client.py").write_text(client.replace("127.0.0.1:8000", address))
        assert shell(run_client, tmp_path) == answers

    (entry,) = json.loads(shell(connect, tmp_path))["mcpServers"].values()
    assert entry["args"][-2:] == ["serve", str(tmp_path / "plugbridge.toml")]


@pytest.mark.parametrize(("command", "shown"), CLI_EXAMPLES, ids=[command for command, _ in CLI_EXAMPLES])
def test_a_command_line_example_prints_what_is_shown(command, shown):
    printed = shell(command, ROOT / "examples")
    printed = printed.replace(sys.executable, f"{SHOWN_ROOT}/.venv/bin/python")
    printed = printed.replace(f"{ROOT}/examples/", f"{SHOWN_ROOT}/examples/")
    if command == "plugbridge list":
        # A schema's size depends on the version of pydantic that wrote it.
        printed, shown = (re.sub(r"(?<=  )[0-9,]+ +", "size ", text) for text in (printed, shown))
    assert printed.rstrip("\n") == shown.rstrip("\n")
