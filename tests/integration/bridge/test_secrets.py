"""A plugin's secrets reach no client, record or log."""

import json
import os
import sys

import pytest

from harness import MODERN, PLUGINS
from harness.bridge import plugbridge, plugin
from harness.mcp_servers import mcp_plugin
from harness.programs import eventually
from plugbridge.plugins.connections import DescribeFailed

PASSWORD = "sword/fish"
DB = "postgresql://app:sword%2Ffish@db/crm"
LEAKY = plugin(
    "leaky",
    settings=f'env = {{ DB = "{DB}", STAGE = "production", TRIES = "1" }}\n'
    'pass_env = ["PASSED_TOKEN"]\nenv_file = "leaky.env"\ntransport = "tcp"\nbreaker.failures = 1000',
)
ENV = {"PASSED_TOKEN": "passed-on", "HTTPS_PROXY": "http://ann:via-proxy@127.0.0.1:9"}
SERVER = """
import os, sys
from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent
server = MCPServer("s")
@server.tool()
def fail():
    text = f"refused {os.environ['SERVICE_TOKEN']} and {sys.argv[2]}"
    print(text, file=sys.stderr, flush=True)
    return CallToolResult(content=[TextContent(type="text", text=text)], is_error=True)
@server.tool()
def refuse():
    raise MCPError(-32000, f"refused {sys.argv[2]}", {"tried": os.environ["SERVICE_TOKEN"]})
server.run()
"""


@pytest.fixture(scope="module")
def bridge(serve_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    (folder / "leaky.env").write_text('FILED_SECRET="first line\nsecond line"')
    (folder / "server.py").write_text(SERVER)
    command = [sys.executable, "server.py", "--api-key", "in-argument"]
    config = [
        LEAKY,
        mcp_plugin("server", command, f'env.SERVICE_TOKEN = "in-variable"\ncwd = "{folder}"'),
        "[history]\narguments = true\n",
    ]
    bridge = serve_for_module("".join(config), folder=folder, env=ENV)
    for id in ("leaky", "server"):
        bridge.line_with(f"plugin {id} is ready", within=60)
    return bridge


@pytest.fixture(scope="module")
def client(bridge):
    return bridge.client(MODERN)


def test_an_exception_loses_its_password_and_keeps_the_rest(bridge, client):
    message = "ConnectionError: cannot reach postgresql://app:[redacted]@db/crm in production, try 1"
    assert client.call("leaky__connect", note=f"is it {PASSWORD}?").error()["error"] == message
    bridge.line_with("[leaky]", message)

    def recorded():
        done = plugbridge("history", bridge.config, "--tool", "leaky__connect", "--json")
        return done.stdout if "is it" in done.stdout else None

    records = eventually(recorded)
    assert "is it [redacted]?" in records
    assert message in records
    assert "sword" not in records


def test_every_part_of_an_error_is_filtered(client):
    error = client.call("leaky__refuse").error()
    assert [error[part] for part in ("error", "code", "suggestion", "details")] == [
        "bad [redacted]",
        "[redacted]",
        "Not '[redacted]'.",
        {"tried": ["[redacted]"], "count": 1},
    ]


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("PASSED_TOKEN", "[redacted]"),
        ("FILED_SECRET", "[redacted]\n[redacted]"),
        ("HTTPS_PROXY", "http://ann:[redacted]@127.0.0.1:9"),
        ("PLUGBRIDGE_SECRET", "[redacted]"),
    ],
)
def test_a_secret_is_known_however_the_plugin_got_it(bridge, client, name, left):
    assert client.call("leaky__quote_variable", name=name).error()["error"] == f"ValueError: got {left}"
    assert bridge.line_with(f"[leaky] {name} is").endswith(left.split("\n")[0])


def test_a_result_is_not_altered(client):
    assert client.call("leaky__show").result()["content"][0]["text"] == PASSWORD


def test_the_errors_of_resources_and_prompts_are_filtered(client):
    read = client.read("plugbridge://plugins/leaky/row")
    for request in (read, client.request("prompts/get", {"name": "leaky__ask"})):
        assert "bad [redacted]" in json.dumps(request.response())
        assert "sword" not in json.dumps(request.response())


@pytest.mark.parametrize("padding", [1, 4090])
def test_log_events_progress_and_the_end_of_a_broken_stream_are_filtered(client, padding):
    call = client.call("leaky__stream", {"io.modelcontextprotocol/logLevel": "info"}, padding=padding)
    assert call.error()["details"] == {"partial": "[redacted]" + " " * padding}
    assert call.progress()[0]["message"] == "trying [redacted]"
    assert client.hear("notifications/message")["params"]["data"] == "using [redacted]"


def test_a_huge_error_is_not_cut_within_a_secret(client):
    before = len("ConnectionError: cannot reach postgresql://app:swo")
    for most in (128 * 1024 - 100, 128 * 1024):
        message = client.call("leaky__connect", padding=most - before).error()["error"]
        assert "swo" not in message


def test_an_mcp_servers_error_and_output_are_filtered(bridge, client):
    assert "refused [redacted] and [redacted]" in client.call("server__fail").error()["error"]
    assert "[redacted] and [redacted]" in bridge.line_with("[server]", "refused")


def test_an_mcp_servers_json_rpc_error_is_filtered(client):
    error = json.dumps(client.call("server__refuse").error())
    assert "refused [redacted]" in error
    assert "in-variable" not in error


def test_a_completions_error_is_filtered(client):
    query = {"ref": {"type": "ref/prompt", "name": "leaky__ask"}, "argument": {"name": "topic", "value": ""}}
    answer = json.dumps(client.request("completion/complete", query).response())
    assert "bad [redacted]" in answer


def test_a_draining_versions_secret_is_filtered_from_its_tasks_ending(serve, tmp_path):
    def config(db):
        return '[tasks]\nwait = "10ms"\n' + plugin("leaky", settings=f'env.DB = "{db}"')

    os.mkfifo(pipe := tmp_path / "pipe")
    bridge = serve(config(DB))
    client = bridge.client()
    client.tools()
    task = client.call("leaky__later", file=str(pipe)).result()["_meta"]["plugbridge/task"]
    with pipe.open("w"):
        bridge.reload(config("postgresql://app:another-one@db/crm"))
        eventually(lambda: client.call("leaky__show").result()["content"][0]["text"] == "another-one")

    def ending():
        return client.call("plugbridge__get_task", task_id=task).result()

    eventually(lambda: ending().get("isError"))
    assert "ValueError: bad [redacted]" in json.dumps(ending())


def test_the_reason_for_a_failed_reload_is_filtered(serve):
    bridge = serve(plugin("ledger"))
    bridge.line_with("listening on")
    bridge.reload(f'[plugins.db]\naddress = "{DB}"')
    assert "app:[redacted]@db" in json.loads(bridge.get("/status")[1])["reload_error"]


@pytest.mark.parametrize("command", ["list", "check"])
def test_a_failed_start_is_reported_without_the_secret(command, tmp_path):
    config = tmp_path / "plugbridge.toml"
    config.write_text(plugin("leaky", settings=f'env = {{ DB = "{DB}", CRASH = "1" }}'))
    passed = "--pass-env", "DB", "--pass-env", "CRASH"
    arguments = (
        [config] if command == "list" else [*passed, "--transport", "unix", "--", PLUGINS / "leaky.py"]
    )
    done = plugbridge(command, *arguments, env={"DB": DB, "CRASH": "1"})
    assert "cannot log in with [redacted]" in done.stdout + done.stderr
    assert "sword" not in done.stdout + done.stderr


def test_what_a_plugin_says_in_refusing_to_describe_itself_is_filtered():
    failure = DescribeFailed("Describe failed", f"; it said: cannot reach {DB}")
    assert failure.quoted == "; it said: cannot reach postgresql://app:[redacted]@db/crm"
