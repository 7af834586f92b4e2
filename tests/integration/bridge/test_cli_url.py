"""`call`, `read` and `list` with --url: the same as the local commands, from a running bridge."""

import http.server
import json
import re
import signal
import threading

import pytest

from harness import PLUGINS
from harness.bridge import COMMAND, plugbridge, plugin, token
from harness.in_process import command
from harness.programs import Program, free_port
from plugbridge.cli.clients.http import Endpoint

GOOD = PLUGINS / "good.py"
SECRET = "ada-0123456789abcdef0123456789abcdef"
BLOCKED = "eve-0123456789abcdef0123456789abcdef"
CONFIG = '[auth]\nblocked_users = ["eve"]\n' + plugin("good") + token(SECRET) + token(BLOCKED)
ENV = {"PLUGBRIDGE_TOKEN": SECRET}


@pytest.fixture(scope="module")
def bridge(serve_for_module):
    return serve_for_module(CONFIG)


@pytest.fixture
def redirector():
    """A server that redirects every request to itself, and notes the paths."""
    paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", paths
        server.shutdown()


def seen(done):
    """The exit code and output, less the plugin's own log and the id that each call has."""
    stderr = re.sub(r"\[good\] .*\n|.*\b(INFO|WARNING|ERROR)\b.*\n", "", done.stderr)
    return done.returncode, re.sub("[0-9a-f]{32}", "ID", done.stdout), stderr


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["call", "good__echo", f'{{"value": [{2**70 + 1}, null, 1.0]}}', "--json"], 0),
        (["call", "good__stream", '{"pieces": ["a", "b", {"c": 1}, "d"]}'], 0),
        (["call", "good__say", '{"text": "hello"}'], 0),
        (["call", "good__refuse", "--json"], 1),
        (["call", "echo"], 2),
        (["read", "plugbridge://plugins/good/notes/missing", "--json"], 1),
        (["read", "plugbridge://plugins/good/stat"], 2),
    ],
    ids=["integers", "chunks", "progress", "error", "unknown", "unread", "unknown-uri"],
)
def test_a_command_prints_the_same_with_url(bridge, arguments, code):
    remote = command(*arguments, "--url", bridge.url, env=ENV)
    assert remote.returncode == code, remote.stderr
    assert seen(remote) == seen(command(*arguments, "--from", GOOD))


def test_questions_are_asked_the_same_with_url(bridge):
    arguments, typed = ["call", "good__erase", '{"what": "it"}'], "y\nAda\n36\n"
    remote = plugbridge(*arguments, "--url", bridge.url, env=ENV, input=typed)
    assert (remote.returncode, remote.stdout) == (0, "Ada (36) erased it\n"), remote.stderr
    assert seen(remote) == seen(plugbridge(*arguments, "--from", GOOD, input=typed))


def test_list_prints_the_same_with_url(bridge):
    remote = command("list", "--url", bridge.url, env=ENV)
    assert remote.returncode == 0, remote.stderr
    # A running bridge does not tell a plugin's version.
    assert remote.stdout == command("list", GOOD).stdout.replace("good    1.2", "good       ")


def test_list_reads_every_page_and_exits_1_for_a_plugin_that_is_down(host):
    bridge = host(plugin("good") + '[plugins.broken]\ncommand = ["false"]')
    client = bridge.client().listen()
    names = {f"big{number}" for number in range(3)}
    for name in names:
        client.call("good__toggle", name=name, on=True, size=3_000_000).value()
    client.hear("notifications/tools/list_changed")
    done = command("list", "--url", bridge.url, "--json")
    assert "nextCursor" in client.request("tools/list").result()
    assert {f"good__{name}" for name in [*names, "whoami"]} <= json.loads(done.stdout)["schema_bytes"].keys()
    assert done.returncode == 1


def test_a_result_of_megabytes_comes_whole_after_a_stream(bridge):
    arguments = json.dumps({"pieces": ["x" * 30_000], "repeat": 100})
    done = plugbridge("call", "good__stream", arguments, "--url", bridge.url, env=ENV)
    assert (done.returncode, len(done.stdout), len(done.stderr)) == (0, 3_000_001, 3_000_001)


def test_ctrl_c_cancels_the_call_in_the_plugin(bridge):
    command = [*COMMAND, "call", "good__wait", '{"tag": "interrupted"}', "--url", bridge.url]
    with Program(command, ENV) as calling:
        bridge.line_with("interrupted started")
        calling.process.send_signal(signal.SIGINT)
        assert (calling.wait(), calling.log.items) == (130, [])
    bridge.line_with("interrupted stopped")


@pytest.mark.parametrize(("secret", "message"), [("", "put a token in"), ("wrong", "is refused")])
def test_a_missing_or_refused_token_is_named(bridge, secret, message):
    done = command("call", "good__steps", "--url", bridge.url, env={"PLUGBRIDGE_TOKEN": secret})
    assert done.returncode == 1
    assert message in done.stderr


@pytest.mark.parametrize("words", [("list", "--url"), ("status",)])
def test_a_refusal_gives_the_bridges_own_reason(bridge, words):
    done = command(*words, bridge.url, env={"PLUGBRIDGE_TOKEN": BLOCKED})
    assert done.returncode == 1
    assert done.stderr.endswith("HTTP Error 403: this user is blocked\n")


def test_a_bridge_that_is_down_gets_one_line():
    done = command("list", "--url", free_port())
    assert done.returncode == 1
    assert re.fullmatch(r"Error: http://127.0.0.1:\d+/mcp: .*is the bridge running\?\n", done.stderr)


@pytest.mark.parametrize("url", ["8000", "8000/", "8000/mcp", "8000/mcp/team"])
def test_a_port_with_a_path_is_not_taken_for_a_host(url):
    assert Endpoint(url).failure("down").message.startswith("http://127.0.0.1:8000/mcp")


def test_the_token_follows_no_redirect(redirector):
    url, paths = redirector
    done = command("call", "good__steps", "--url", url, env=ENV)
    assert (done.returncode, paths) == (1, ["/mcp"])
    assert "redirects are not followed" in done.stderr


def test_the_token_goes_through_no_proxy_to_loopback(bridge, redirector):
    url, paths = redirector
    env = {**ENV, "http_proxy": url, "HTTP_PROXY": url, "no_proxy": "", "NO_PROXY": ""}
    done = plugbridge("read", "plugbridge://plugins/good/notes/a", "--url", bridge.url, env=env)
    assert (done.stdout, paths) == ("note a\n", [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", GOOD], "not both"),
        (["read", "x", "--from", GOOD], "not both"),
        (["call", "x", "--debug"], "--debug"),
    ],
)
def test_url_excludes_sources_and_debug(bridge, arguments, message):
    done = command(*arguments, "--url", bridge.url)
    assert done.returncode == 2
    assert message in done.stderr


def test_an_argument_that_the_tool_wants_in_a_header_is_sent_there(host):
    bridge = host(plugin("hostile"))
    done = command("call", "hostile__echo", '{"text": "Нет", "count": 3}', "--url", bridge.url)
    assert (done.returncode, json.loads(done.stdout)) == (0, {"text": "Нет", "count": 3})


def test_a_bridge_that_dies_during_a_call_is_reported(serve):
    bridge = serve(plugin("good"))
    with Program([*COMMAND, "call", "good__wait", '{"tag": "lost"}', "--url", bridge.url]) as calling:
        bridge.line_with("lost started")
        bridge.process.kill()
        assert calling.wait() == 1
        assert calling.line_with(f"Error: {bridge.url}: ")


def test_list_shows_a_tool_that_clients_hide_and_says_why(host):
    report = json.loads(command("list", "--json", "--url", host(plugin("awkward")).url).stdout)
    assert "awkward__routed" in report["schema_bytes"]
    assert "awkward__routed" in [each["tool"] for each in report["warnings"]]
