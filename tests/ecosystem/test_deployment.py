"""Bridges among real nginx, Valkey, Prometheus and an OpenID provider."""

import json
import os
import re
import signal
import sys
import textwrap
import urllib.request

import pytest
import trustme
from mcp import Client
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider

from harness import ERAS, LEGACY, MODERN, PLUGINS, ROOT, WAIT
from harness.bridge import bearer, plugbridge, plugin, token
from harness.cluster import behind_nginx
from harness.programs import Program, eventually, free_port, needs, needs_node_22, node_project
from harness.rpc import HttpClient
from harness.typescript import TypeScriptClient
from harness.valkey import PASSWORD, Valkey
from plugbridge.config import load

pytestmark = pytest.mark.timeout(300)
ADA, BOB = "ada-s3cret", "bob-s3cret"
LIMIT = 50
TEAM = token(ADA, tenant="acme") + token(BOB, tenant="acme")


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path) as valkey:
        yield valkey


@pytest.fixture
def pair(valkey, serve):
    """Two bridges on one store, and one remote plugin that both use."""
    address = f"127.0.0.1:{free_port()}"
    with Program([sys.executable, PLUGINS / "good.py"], {"PLUGBRIDGE_ADDRESS": address}) as remote:
        remote.line_with("serving")
        config = f'[plugins.good]\naddress = "{address}"\nprobe_interval = "1h"\n'
        config += f'tools.same.rate_limit.per_tenant = "{LIMIT}/hour"\n'
        config += (
            '[http]\ntrusted_proxies = ["127.0.0.1"]\n[auth]\nallow_ips = ["127.0.0.1", "127.0.0.3"]\n'
            + TEAM
            + valkey.config
        )
        bridges = serve(config), serve(config)
        for bridge in bridges:
            bridge.client(MODERN, bearer(ADA)).tools()
        yield *bridges, remote
        assert PASSWORD not in str([bridge.log.items for bridge in bridges])


@pytest.fixture
def nginx(pair, tmp_path, monkeypatch):
    with behind_nginx(pair[:2], tmp_path, monkeypatch) as url:
        yield url


def test_two_bridges_behind_nginx_admit_exactly_the_limit(pair, nginx):
    clients = [HttpClient(nginx, era, headers=bearer(who)).open() for era in ERAS for who in (ADA, BOB)]
    calls = [client.call("good__same", text="in") for _ in range(LIMIT) for client in clients]
    assert sum(not call.result()["isError"] for call in calls) == LIMIT
    assert {call.error()["code"] for call in calls if call.result()["isError"]} == {"rate_limited"}
    for bridge in pair[:2]:
        bridge.line_with("name=good__same outcome=ok")


@pytest.mark.parametrize("era", ERAS)
def test_progress_cancels_and_addresses_pass_through_nginx(pair, nginx, era):
    call = (
        HttpClient(nginx, era, source="127.0.0.3")
        .open()
        .call("good__wait_streaming", tag="proxied")
        .started()
    )
    call.cancel()
    pair[2].line_with("proxied stopped")
    forger = HttpClient(nginx, MODERN, headers={"X-Forwarded-For": "127.0.0.3"}, source="127.0.0.4")
    assert forger.request("tools/list").response()["status"] == 401


def test_commands_work_through_nginx_which_hides_the_status(nginx):
    env = {"PLUGBRIDGE_TOKEN": ADA, "SSL_CERT_FILE": os.environ["SSL_CERT_FILE"]}
    listed = plugbridge("list", "--url", nginx, "--json", env=env)
    assert listed.returncode == 0, listed.stderr
    assert "good__same" in [tool["name"] for tool in json.loads(listed.stdout)["tools"]]
    assert "states are not shown" in listed.stderr
    assert plugbridge("call", "good__same", '{"text": "hi"}', "--url", nginx, env=env).stdout == "hi\n"
    read = plugbridge("read", "plugbridge://plugins/good/notes/a", "--url", nginx, env=env)
    assert "note a" in read.stdout
    for command in ("status", "approvals"):
        assert "a bridge's own address" in plugbridge(command, nginx, env=env).stderr


def test_the_official_typescript_client_confirms_and_cancels_through_round_robin(pair, nginx, tmp_path):
    *bridges, remote = pair
    with TypeScriptClient(LEGACY, nginx, env={"NODE_EXTRA_CA_CERTS": str(tmp_path / "ca.pem")}) as client:
        assert client.answer(0) == LEGACY
        for number in range(2):
            assert client.call("good__erase", what="it")["content"][0]["text"] == "Ada (36) erased it"
            call = client.send(name="good__wait", arguments={"tag": f"balanced{number}"})
            remote.line_with(f"balanced{number} started")
            client.send(cancel=call)
            remote.line_with(f"balanced{number} stopped")
    for bridge in bridges:
        bridge.line_with("name=good__erase outcome=ok")


def cancel_across(first, second, remote, tag):
    call = first.client(MODERN, bearer(ADA, X_Correlation_Id=tag)).call("good__wait", tag=tag)
    remote.line_with(f"{tag} started")
    eventually(lambda: second.post_cancel(tag, bearer(ADA)) == 202 and remote.lines_with(f"{tag} stopped"))
    assert call.error()["code"] == "cancelled"


def test_cancels_and_notices_cross_between_bridges(pair):
    first, second, _ = pair
    cancel_across(*pair, "crossing")
    uri = "plugbridge://plugins/good/stats"
    listener = second.client(MODERN, bearer(BOB)).listen(resourceSubscriptions=[uri])
    caller = first.client(LEGACY, bearer(ADA))
    caller.call("good__toggle", name="fresh", on=True).value()
    listener.hear("notifications/tools/list_changed")
    assert "good__fresh" in listener.tools()
    caller.call("good__touch", uris=["stats"]).value()
    listener.hear("notifications/resources/updated")
    assert len(listener.heard("notifications/tools/list_changed")) == 1


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_limited_calls_fail_closed_while_the_store_is_down(pair, valkey, blow):
    client = pair[0].client(MODERN, bearer(ADA))
    assert client.call("good__same", text="before").value() == "before"
    valkey.program.process.send_signal(blow)
    error = client.call("good__same", text="during").error()
    assert (error["code"], error["retryable"], error["may_have_run"]) == ("unavailable", True, False)
    assert PASSWORD not in str(error)
    assert client.call("good__echo", value=1).value() == {"value": 1}
    assert pair[0].post_cancel("anything", bearer(ADA)) == 503
    if blow == signal.SIGKILL:
        valkey.program.wait()
        valkey.start()
    else:
        valkey.program.process.send_signal(signal.SIGCONT)
    eventually(lambda: not client.call("good__same", text="after").result()["isError"])
    cancel_across(*pair, "recovered")


class Memory:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_signs_in_at_a_real_provider(serve, mode):
    provider_port, port = free_port(), free_port()
    issuer, url = f"http://127.0.0.1:{provider_port}", f"http://127.0.0.1:{port}/mcp"
    jwt = f'[auth.jwt]\nissuer = "{issuer}"\naudience = "{url}"\njwks_url = "{issuer}/jwks"'
    jwt += '\ntenant_claim = "tenant"'
    with Program(
        [needs_node_22(), node_project("tests/ecosystem/node") / "provider.mjs", str(provider_port)]
    ) as provider:
        provider.line_with("listening")
        bridge = serve(
            plugin("good", settings='tools.whoami.scopes = ["who"]') + jwt, flags=["--http", str(port)]
        )
        storage = Memory()
        auth = ClientCredentialsOAuthProvider(bridge.url, storage, "robot", "robot-s3cret", issuer=issuer)
        async with Client(url, auth=auth, mode=mode, read_timeout_seconds=WAIT) as client:
            seen = (await client.call_tool("good__whoami")).structured_content
    assert (seen["tenant_id"], seen["user_id"], seen["scopes"]) == ("acme", "robot", ["mcp", "who"])
    assert storage.tokens.access_token not in str(bridge.log.items)


def test_prometheus_scrapes_the_metrics(serve, tmp_path):
    made = plugbridge("token", "new", "--user", "prometheus", "--scope", "plugbridge:metrics")
    secret = re.search(r"plugbridge_\S+", made.stderr)[0]
    users = token(ADA, scopes=["mcp", "work"]) + made.stdout
    bridge = serve(plugin("unruly", settings='scopes = ["work"]') + users)
    assert bridge.client(MODERN, bearer(secret)).request("tools/list").response()["status"] == 403
    client = bridge.client(MODERN, bearer(ADA))
    client.call("unruly__crash").error()
    client.call("unruly__inspect").value()
    job = {"job_name": "bridge", "scrape_interval": "1s", "authorization": {"credentials": secret}}
    job["static_configs"] = [{"targets": [bridge.url.split("/")[2]]}]
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        url = f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=WAIT) as response:
            return [each["value"][1] for each in json.load(response)["data"]["result"]]

    with Program([needs("prometheus"), f"--web.listen-address={address}"], cwd=tmp_path) as prometheus:
        prometheus.line_with("Server is ready")
        assert eventually(lambda: query("plugbridge_restarts_total")) == ["1"]
        assert query('plugbridge_call_duration_seconds_count{name="unruly__inspect",outcome="ok"}') == ["1"]
        assert query("plugbridge_queued_calls") == ["0"]


def test_the_configuration_in_the_manifests_loads(tmp_path, monkeypatch):
    text = (ROOT / "deploy/kubernetes.yaml").read_text().split("plugbridge.toml: |\n")[1].split("---")[0]
    for folder in ("plugbridge", "tls"):
        (tmp_path / folder).mkdir()
    for name in ("ca.crt", "tls.crt", "tls.key"):
        trustme.CA().cert_pem.write_to_path(tmp_path / "tls" / name)
    (tmp_path / "plugbridge/plugbridge.toml").write_text(textwrap.dedent(text))
    monkeypatch.setenv("STATE_URL", "redis://valkey")
    monkeypatch.setenv("SEAL_KEY", "k" * 32)
    assert list(load([str(tmp_path / "plugbridge/plugbridge.toml")]).plugins) == ["notes", "search"]
