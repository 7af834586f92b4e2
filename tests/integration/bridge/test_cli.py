"""The commands, as a person types them."""

import json
import subprocess

import pytest

from harness import PLUGINS
from harness.bridge import plugbridge
from harness.in_process import command
from harness.programs import Program
from harness.rpc import StdioClient

GOOD = PLUGINS / "good.py"


def test_call_shows_progress_on_stderr_and_the_result_on_stdout():
    done = plugbridge("call", "good__steps", "--from", GOOD)
    assert (done.returncode, done.stdout) == (0, "done\n")
    assert "[3/3] step 3" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"asyncio", "plugbridge.config"}),
        (["call", "good__steps", "--from", GOOD], {"mcp", "httpx2"}),
    ],
    ids=["help", "call"],
)
def test_a_command_imports_nothing_slow_that_it_does_not_need(arguments, unwanted):
    done = plugbridge(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    lines = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert (done.returncode, "click" in imported, imported & unwanted) == (0, True, set())


def test_a_tool_error_exits_1():
    done = plugbridge("call", "good__refuse", "-", "--from", GOOD, "--json", input='{"message": "Нет"}')
    assert done.returncode == 1
    assert json.loads(done.stdout)["_meta"]["plugbridge/error"]["error"] == "Нет"


def test_read_prints_a_resource():
    assert command("read", "plugbridge://plugins/good/notes/a", "--from", GOOD).stdout == "note a\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve"], "plugbridge.toml: no such file"),
        (["serve", "empty.toml"], "no plugin"),
        (["serve", GOOD, "--http", "0.0.0.0:0"], "loopback"),
        (["serve", GOOD, "--http", "http"], "[HOST:]PORT"),
        (["call", "good__echo", "{oops", "--from", GOOD], "not JSON"),
        (["call", "echo", "--from", GOOD], "Did you mean good__echo?"),
    ],
)
def test_bad_usage_exits_2_with_the_fix(tmp_path, arguments, message):
    (tmp_path / "empty.toml").touch()
    done = plugbridge(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_client_entry_works_from_anywhere_with_no_path():
    entries = [
        json.loads(plugbridge("client-config", client, "good.py", cwd=PLUGINS).stdout)[key]["plugbridge"]
        for client, key in (("claude", "mcpServers"), ("cursor", "mcpServers"), ("vscode", "servers"))
    ]
    (command,) = {(entry["command"], *entry["args"]) for entry in entries}
    with Program(command, {"PATH": ""}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/") as bridge:
        client = StdioClient(bridge.process, "2025-06-18", None).open()
        assert client.call("good__same", text="hi").value() == "hi"
