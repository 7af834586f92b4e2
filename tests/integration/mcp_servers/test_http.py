"""The parts of Streamable HTTP that the SDK's test server does not use."""

import http.server
import json
import threading

import pytest

from harness import LEGACY, MODERN
from harness.mcp_servers import mcp_plugin
from harness.programs import free_port


def mirroring(name, header):
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": header}}}
    return {"name": name, "inputSchema": schema}


class Handler(http.server.BaseHTTPRequestHandler):
    """A newer server at /new, and an older one that breaks off each call's stream at any other path."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_new, method = self.path.endswith("/new"), request["method"]
        if self.path == "/moved":
            return self.reply(307, Location="/new")
        if "id" not in request:
            return self.reply(202)
        if self.path == "/mute" and method == "server/discover":
            return self.stream("")
        if method == "tools/call" and not is_new:
            return self.stream(f"id: {request['id']}\nretry: 10\ndata:\n\n")
        seen = {"path": self.path, **{name.lower(): value for name, value in self.headers.items()}}
        results = {
            "server/discover": {"supportedVersions": [MODERN] * is_new, "capabilities": {"tools": {}}},
            "initialize": {"protocolVersion": LEGACY, "capabilities": {"tools": {}}},
            "tools/list": {"tools": [mirroring("good", "Region"), mirroring("bad", "no spaces")]},
            "tools/call": {"content": [], "structuredContent": seen},
        }
        body = json.dumps(
            {"jsonrpc": "2.0", "id": request["id"], "result": results.get(method, {})}, indent=1
        )
        return self.reply(200, body, **{"Content-Type": "application/json"})

    def do_GET(self):
        result = {"content": [{"type": "text", "text": "Resumed."}]}
        answer = {"jsonrpc": "2.0", "id": int(self.headers["Last-Event-Id"]), "result": result}
        answer |= {"method": None, "error": None}  # Some libraries write every field.
        self.stream(f"data: {json.dumps(answer)}\n\n")

    def stream(self, events):
        self.reply(200, events, **{"Content-Type": "text/event-stream"})

    def reply(self, status, body="", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture(scope="module")
def url():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def client(serve_for_module, url):
    closed = f"http://127.0.0.1:{free_port()}"
    bridge = serve_for_module(
        mcp_plugin("new", f"{url}/new")
        + mcp_plugin("old", f"{url}/old")
        + mcp_plugin("moved", f"{url}/moved")
        + mcp_plugin("mute", f"{url}/mute")
        + mcp_plugin("bare", f"{closed}/new", f'env.HTTP_PROXY = "{url.removeprefix("http://")}"')
        + mcp_plugin("proxied", f"{closed}/new", f'env.HTTP_PROXY = "{url}"')
        + mcp_plugin("direct", f"{url}/new", f'env = {{ HTTP_PROXY = "{closed}", NO_PROXY = "127.0.0.1" }}')
    )
    return bridge.client()


def test_a_newer_server_gets_the_arguments_that_it_wants_in_headers(client):
    seen = client.call("new__good", region="eu").value()
    assert (seen["mcp-method"], seen["mcp-name"], seen["mcp-param-region"]) == ("tools/call", "good", "eu")
    assert client.tools().keys() & {"new__bad", "old__bad"} == {"old__bad"}


def test_a_stream_that_breaks_off_is_resumed(client):
    assert client.call("old__good").value() == "Resumed."


def test_a_server_that_gives_no_answer_to_discovery_is_an_older_one(client):
    assert "mute__good" in client.tools()


def test_a_redirect_within_the_origin_is_followed(client):
    assert client.call("moved__good").value()["path"] == "/new"


def test_the_plugins_env_chooses_its_proxy(client):
    assert client.call("proxied__good").value()["path"].startswith("http://127.0.0.1:")
    assert client.call("bare__good").value()["path"].startswith("http://127.0.0.1:")
    assert client.call("direct__good").value()["path"] == "/new"


def test_an_empty_proxy_turns_off_the_bridges_own(serve, url):
    config = mcp_plugin("usual", f"{url}/new") + mcp_plugin("direct", f"{url}/new", 'env.http_proxy = ""')
    client = serve(config, env={"http_proxy": url, "no_proxy": ""}).client()
    assert client.call("usual__good").value()["path"] == f"{url}/new"
    assert client.call("direct__good").value()["path"] == "/new"
