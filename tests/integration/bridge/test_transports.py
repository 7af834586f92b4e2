"""What stdio and HTTP each must withstand."""

import json
import subprocess

import pytest

from harness import ERAS, LEGACY, MODERN, PLUGINS, WAIT
from harness.bridge import COMMAND, plugbridge, plugin
from harness.rpc import Client, Pending, StdioClient


def test_stdout_carries_only_json_rpc_though_the_plugin_prints(connect):
    client = connect("stdio", LEGACY)
    client.call("good__wait", tag="printed", seconds=0).value()
    client.bridge.line_with("[good] good.py is being imported")
    client.bridge.line_with("[good] printed stopped")
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in client.lines)


@pytest.mark.parametrize("era", ERAS)
def test_bad_lines_on_stdin_are_answered_and_survived(serve, era):
    client = serve(plugin("good") + "[limits]\nrequest_size = '100KB'", "stdio").client(era)
    too_long = b'{"id": "long", "method": "' + b"x" * 2**20 + b'"}'
    for line in (
        b'{"jsonrpc": "2.0", "id": 1.5, "method": "ping"}',
        b"hello",
        b"\xff\xfe",
        b"",
        b"[]",
        b'{"id": "odd"}',
        b"[" * 100_000,
        too_long,
    ):
        client.write(line + b"\r\n")
    assert client.call("good__same", text="alive").value() == "alive"
    errors = [(m["id"], m["error"]["code"]) for m in client.received.matching(lambda m: "error" in m)]
    parse, invalid = -32700, -32600
    assert errors == [
        (None, invalid),
        *[(None, parse)] * 2,
        (None, invalid),
        ("odd", invalid),
        (None, parse),
        ("long", invalid),
    ]


def test_a_probe_on_stdio_leaves_the_era_open_and_an_old_client_may_send_batches(serve):
    bridge = serve(plugin("good") + "[http]\nbatch_size = 4\n", "stdio")
    client = bridge.client(MODERN)
    assert MODERN in client.request("server/discover").result()["supportedVersions"]
    client.era = "2099-01-01"
    unknown = {"io.modelcontextprotocol/protocolVersion": client.era}
    assert "error" in client.request("tools/list", meta=unknown).response()
    client.era = "2025-03-26"
    assert client.open().hello["protocolVersion"] == client.era

    def call(tool, **arguments):
        return client.message("tools/call", {"name": f"good__{tool}", "arguments": arguments})

    notice = {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}
    quick, slow = call("same", text="quick"), call("wait", tag="batched")
    client.send([notice])
    client.send([quick, slow, slow, notice])
    bridge.line_with("batched started")
    client.cancel(slow["id"])
    assert Pending(client, quick["id"]).value() == "quick"
    (line,) = [json.loads(each) for each in client.lines if each.startswith(b"[")]
    # The second `slow` is refused for its id, and the first has no answer.
    assert {each["id"]: "result" in each for each in line} == {quick["id"]: True, slow["id"]: False}
    assert len(line) == 2

    for batch, reason in ([notice] * 5, "batch_size"), ([client.message("initialize")], "cannot be part"):
        client.send(batch)
        client.received.wait(lambda m, reason=reason: reason in m.get("error", {}).get("message", ""))


def test_a_client_that_never_reads_stderr_is_still_served():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "serve", PLUGINS / "good.py"], **pipes) as bridge:
        try:
            client = StdioClient(bridge, LEGACY, None).open()
            for _ in range(4):
                assert client.call("good__wait", tag="x" * 2**20, seconds=0).value()
            bridge.terminate()
            assert bridge.wait(WAIT) == 0
        finally:
            bridge.kill()


def test_requests_from_a_file_are_all_answered(tmp_path):
    message = Client(ERAS[1], None).message("tools/call", {"name": "good__same", "arguments": {"text": "hi"}})
    (tmp_path / "requests").write_text(json.dumps(message))
    with (tmp_path / "requests").open() as requests:
        done = plugbridge("serve", PLUGINS / "good.py", stdin=requests)
    assert json.loads(done.stdout)["result"]["content"][0]["text"] == "hi"


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example"}, 421),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "http://localhost.evil.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 200),
    ],
)
def test_host_and_origin_are_checked(shared, era, headers, status):
    client = shared.client(era)
    request = client.exchange("POST", client.message("tools/list"), headers=headers)
    assert request.getresponse().status == status


@pytest.mark.parametrize("era", ERAS)
def test_a_body_far_past_the_limit_is_refused_unread(shared, era):
    request = shared.client(era).exchange("POST", b"", headers={"Content-Length": str(2**30)})
    assert request.getresponse().status == 413


def test_ids_come_from_headers_too(shared):
    client = shared.client(headers={"X-Correlation-Id": "c", "X-Llm-Session": "s"})
    seen = client.call("good__whoami").value()
    assert (seen["correlation_id"], seen["session_id"]) == ("c", "s")
