"""Who can read a URI that a server links to and does not list."""

import json
import sys
from pathlib import Path

import pytest

from harness.bridge import bearer, token
from harness.mcp_servers import mcp_plugin

pytestmark = pytest.mark.timeout(150)

SMALL = [sys.executable, str(Path(__file__).with_name("small_server.py"))]
TOOLSET = '[toolsets.some]\ninclude = ["small__*", "small://open/*"]\nexclude = ["small://open/not this*"]\n'


@pytest.fixture(scope="module")
def bridge(serve_for_module):
    """Its lock has one tool, and not the server's listed resource."""
    plugin = mcp_plugin("small", SMALL, 'start_timeout = "90s"')
    config = plugin + TOOLSET + token("ann-token") + token("bob-token") + token("cy-token", toolsets=["some"])
    bridge = serve_for_module(config)
    bridge.line_with("plugin small is ready", within=90)
    tools = {"small__link": bridge.client(headers=bearer("ann-token")).tools()["small__link"]}
    lock = {"version": 1, "plugins": {"small": {"tools": tools}}}
    (bridge.folder / "plugbridge.lock").write_text(json.dumps(lock))
    assert bridge.reload(f"locked = true\n{config}").endswith("reloaded")
    return bridge


def follow(client, uri):
    assert client.call("small__link", uri=uri).result()["content"][0]["uri"] == uri
    return client.read(uri)


def is_unknown(read):
    return read.response()["error"]["data"]["code"] == "not_found"


def test_only_its_caller_can_read_a_link_even_under_a_lock(bridge, connect):
    ann, uri = connect(user="ann"), "small://report?signature=hunter2"
    assert is_unknown(ann.read(uri))
    assert follow(ann, uri).result()["contents"][0]["text"] == f"The text of {uri}"
    assert is_unknown(connect(user="bob").read(uri))
    assert is_unknown(ann.read("plugbridge://plugins/small/{+link}"))
    status = bridge.get("/status", **bearer("bob-token"))[1]
    assert "small://listed" in status
    assert "hunter2" not in status
    assert not bridge.lines_with("hunter2")


def test_a_link_does_not_open_what_the_lock_withholds(connect):
    assert is_unknown(follow(connect(), "small://listed"))


def test_a_link_does_not_lead_out_of_a_toolset(connect):
    cy = connect(user="cy")
    assert follow(cy, "small://open/1").result()["contents"]
    assert is_unknown(follow(cy, "small://closed/1"))
    assert is_unknown(follow(cy, "small://open/not%20this"))
