"""Who gets in over HTTP, as whom, and to what."""

import json
import re
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from harness import ERAS, LEGACY, MODERN, ROOT
from harness.bridge import bearer, plugbridge, plugin, shell, token
from harness.docs import blocks
from harness.in_process import command
from harness.issuer import AUDIENCE, ISSUER, Issuer
from harness.otlp import attributes, spans_of
from harness.programs import eventually, needs
from harness.rpc import HttpClient
from plugbridge_kit._common import jwt

ADA, BOB, EVE = "ada-s3cret", "bob-s3cret", "eve-s3cret"
TOKENS = (
    token(ADA, tenant="acme", tenants=["labs"], scopes=["mcp", "wild", "text"])
    + token(BOB, tenant="acme")
    + token(EVE, tenant="other")
    + token("old-s3cret", expires="2020-01-01")
    + token("narrow-s3cret", scopes=["text"])
)
PLUGINS = plugin("good", settings='tools.text.scopes = ["text"]') + plugin(
    "unruly", settings='scopes = ["wild"]'
)
HTTP = f'[http]\npublic_url = "{AUDIENCE}"\ntrusted_proxies = ["127.0.0.2"]\n'
ALLOWED = '[auth]\nallow_ips = ["127.0.0.3", "192.0.2.0/24"]\n'


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def team(host_for_module, issuer):
    return host_for_module(PLUGINS + HTTP + ALLOWED + issuer.config + TOKENS)


@pytest.fixture(scope="module")
def real_team(serve_for_module, issuer):
    """For what reaches the log, from the bridge's libraries and its plugins too."""
    return serve_for_module(PLUGINS + HTTP + ALLOWED + issuer.config + TOKENS, flags=["--log-level", "debug"])


def knock(bridge, headers, source="127.0.0.1", path="/mcp"):
    client = HttpClient(bridge.url, MODERN, headers=headers, source=source)
    if path == "/mcp":
        return client.exchange("POST", client.message("tools/list")).getresponse()
    return client.exchange("POST" if path == "/cancel" else "GET", path=path).getresponse()


# What is sent and from where, and the status and the error that come back.
REFUSALS = {
    "no token": (lambda i: {}, "127.0.0.1", 401, "unauthorized"),
    "wrong": (lambda i: bearer("wrong-s3cret"), "127.0.0.1", 401, "invalid_token"),
    "wrong, from an allowed address": (lambda i: bearer("wrong-s3cret"), "127.0.0.3", 401, "invalid_token"),
    "another scheme": (lambda i: {"Authorization": f"Basic {ADA}"}, "127.0.0.3", 401, "invalid_token"),
    "expired": (lambda i: bearer("old-s3cret"), "127.0.0.1", 401, "invalid_token"),
    "expired JWT": (lambda i: bearer(i.sign(exp=time.time() - 60)), "127.0.0.1", 401, "invalid_token"),
    "JWT with no expiry": (lambda i: bearer(i.sign(exp=None)), "127.0.0.1", 401, "invalid_token"),
    "other audience": (
        lambda i: bearer(i.sign(aud="https://other.example")),
        "127.0.0.1",
        401,
        "invalid_token",
    ),
    "other issuer": (lambda i: bearer(i.sign(iss=ISSUER[:-1])), "127.0.0.1", 401, "invalid_token"),
    "no tenant": (lambda i: bearer(i.sign(org=None)), "127.0.0.1", 401, "invalid_token"),
    "unsigned": (lambda i: bearer(i.sign(None, "none")), "127.0.0.1", 401, "invalid_token"),
    "signed by HMAC": (lambda i: bearer(i.sign("k" * 32, "HS256")), "127.0.0.1", 401, "invalid_token"),
    "signed by another key": (
        lambda i: bearer(i.sign(ec.generate_private_key(ec.SECP256R1()))),
        "127.0.0.1",
        401,
        "invalid_token",
    ),
    "too few scopes": (lambda i: bearer("narrow-s3cret"), "127.0.0.1", 403, "insufficient_scope"),
    "JWT with too few": (lambda i: bearer(i.sign(scope="text")), "127.0.0.1", 403, "insufficient_scope"),
    "another tenant": (lambda i: bearer(BOB, X_Tenant_Id="labs"), "127.0.0.1", 403, "forbidden"),
    "a tenant with no token": (lambda i: {"X-Tenant-Id": "acme"}, "127.0.0.3", 403, "forbidden"),
    "forged forwarding": (lambda i: {"X-Forwarded-For": "192.0.2.1"}, "127.0.0.1", 401, "unauthorized"),
    "forwarded by a stranger": (lambda i: {"Forwarded": "for=192.0.2.1"}, "127.0.0.3", 401, "unauthorized"),
    "forged through a proxy": (
        lambda i: {"X-Forwarded-For": "192.0.2.1, 198.51.100.1"},
        "127.0.0.2",
        401,
        "unauthorized",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals_hold_on_every_route(real_team, issuer, case):
    make_headers, source, status, error = REFUSALS[case]
    headers = make_headers(issuer)
    for path in ("/mcp", "/status", "/metrics", "/cancel"):
        response = knock(real_team, headers, source, path)
        body = response.read().decode()
        assert (response.status, json.loads(body)["error"]) == (status, error)
    real_team.line_with("refused", json.loads(body)["error_description"])
    credential = headers.get("Authorization", " s3cret").split(" ")[1]
    assert credential not in f"{body}{response.headers}{real_team.log.items}"


def test_a_foreign_origin_is_refused_even_with_a_token(team):
    assert knock(team, bearer(ADA, Origin="https://evil.example")).status == 403
    assert knock(team, bearer(ADA, Origin="https://mcp.example", Host="mcp.example")).status == 200


def test_with_no_auth_a_forwarded_request_is_not_local(host):
    assert knock(host(plugin("good")), {"X-Forwarded-For": "127.0.0.1"}).status == 403


def test_a_challenge_leads_a_client_to_sign_in(team):
    challenge = knock(team, {}).getheader("WWW-Authenticate")
    assert 'scope="mcp text wild"' in challenge
    path = re.search(r'resource_metadata="https://mcp.example(\S+)"', challenge)[1]
    metadata = json.load(knock(team, {}, path=path))
    assert (metadata["resource"], metadata["authorization_servers"]) == (AUDIENCE, [ISSUER])
    assert 'error="insufficient_scope"' in knock(team, bearer("narrow-s3cret")).getheader("WWW-Authenticate")


@pytest.mark.parametrize("era", ERAS)
def test_the_plugin_and_the_log_learn_who_calls(real_team, issuer, era):
    for headers, source, who in (
        (bearer(ADA), "127.0.0.1", ("acme", "ada", ["mcp", "text", "wild"])),
        (bearer(ADA, X_Tenant_Id="labs"), "127.0.0.1", ("labs", "ada", ["mcp", "text", "wild"])),
        (bearer(issuer.sign(sub="Грейс", scope=None, scp=["mcp"])), "127.0.0.1", ("acme", "Грейс", ["mcp"])),
        ({"baggage": "tenant.id=acme"}, "127.0.0.3", ("default", "anonymous", ["mcp"])),
        ({"X-Forwarded-For": "198.51.100.1, 192.0.2.1"}, "127.0.0.2", ("default", "anonymous", ["mcp"])),
    ):
        client = HttpClient(real_team.url, era, headers=headers, source=source).open()
        seen = client.call("good__whoami").value()
        assert (seen["tenant_id"], seen["user_id"], seen["scopes"]) == who
        real_team.line_with("call plugin=good", f"tenant={who[0]} user={who[1]}", seen["correlation_id"])


@pytest.mark.parametrize("era", ERAS)
def test_what_a_caller_may_not_use_is_neither_listed_nor_callable(team, era):
    ada, bob = team.client(era, bearer(ADA)), team.client(era, bearer(BOB))
    hidden = ada.tools().keys() - bob.tools().keys()
    assert hidden == {"good__text", *(name for name in ada.tools() if name.startswith("unruly__"))}
    for tool, arguments in (("good__text", {"size": 1}), ("unruly__inspect", {})):
        error = bob.call(tool, **arguments).error()
        assert (error["code"], error["retryable"], error["may_have_run"]) == (
            "permission_denied",
            False,
            False,
        )
    assert ada.call("good__text", size=1).value() == "x"
    assert "s3cret" not in str(ada.call("unruly__inspect").value())


def test_a_session_belongs_to_one_user(team):
    session = team.client(LEGACY, bearer(ADA)).headers["Mcp-Session-Id"]
    for method in ("POST", "GET", "DELETE"):
        thief = HttpClient(team.url, LEGACY, headers=bearer(BOB, Mcp_Session_Id=session))
        assert (
            thief.exchange(method, thief.message("tools/list") if method == "POST" else None)
            .getresponse()
            .status
            == 404
        )


def test_sealed_state_belongs_to_one_user(team):
    ada, bob = (team.client(MODERN, bearer(who), {"elicitation": {}}) for who in (ADA, BOB))
    request = {"name": "good__nag", "requestState": ada.call("good__nag").result()["requestState"]}
    assert "result" in ada.request("tools/call", request).response()
    assert bob.request("tools/call", request).response()["error"]["code"] == -32602


@pytest.mark.parametrize("era", ERAS)
def test_only_its_own_user_can_cancel_a_call(team, era):
    tag = f"mine-{era}"
    call = team.client(era, bearer(ADA, X_Correlation_Id=tag)).call("good__wait_streaming", tag=tag).started()
    for others in (bearer(BOB), bearer(ADA, X_Tenant_Id="labs")):
        assert team.post_cancel(tag, others) == 202
    call.client.call("good__same", text="meanwhile").value()
    assert not team.lines_with(f"{tag} stopped")
    assert team.post_cancel(tag, bearer(ADA)) == 202
    error = call.error()
    assert (error["code"], error["retryable"], error["may_have_run"]) == ("cancelled", False, True)
    team.line_with(f"{tag} stopped")


def test_tenants_do_not_share_resource_updates(team):
    uris = [f"plugbridge://plugins/good/notes/{name}" for name in ("theirs", "ours")]
    bob = team.client(MODERN, bearer(BOB)).listen(resourceSubscriptions=uris)
    eve = team.client(MODERN, bearer(EVE))
    eve.call("good__touch", uris=["notes/theirs"]).value()
    team.client(MODERN, bearer(ADA)).call("good__touch", uris=["notes/ours"]).value()
    assert bob.hear("notifications/resources/updated")["params"]["uri"] == uris[1]


def test_tenants_do_not_share_breakers(team):
    bob, eve = (team.client(MODERN, bearer(who)) for who in (BOB, EVE))

    def read_broken(client):
        return client.read("plugbridge://plugins/good/notes/link").response()["error"]["data"]["code"]

    assert [read_broken(eve) for _ in range(6)][-2:] == ["invalid_response", "circuit_open"]
    assert read_broken(bob) == "invalid_response"
    for who, shown in ((EVE, "invalid_response"), (BOB, "(another)")):
        assert shown in command("status", team.url, env={"PLUGBRIDGE_TOKEN": who}).stdout
    labels = 'kind="resource",name="plugbridge://plugins/good/notes/{name}",plugin="good"'
    assert f"plugbridge_open_breakers{{{labels}}} 1" in team.get("/metrics", **bearer(BOB))[1]


def test_callers_cannot_inflate_the_metrics(team):
    ada = team.client(MODERN, bearer(ADA))
    for number in range(50):
        ada.call("unruly__fail", code=f"code_{number}").error()
        ada.call(f"absent_{number}").response()
        ada.read(f"plugbridge://plugins/good/notes/{number}").result()
    metrics = team.get("/metrics", **bearer(ADA))[1]
    assert len(set(re.findall(r'outcome="(code_\d+)"', metrics))) == 32
    assert 'count{kind="tool",name="unruly__fail",outcome="other",plugin="unruly"} 18' in metrics
    assert not re.search(r"absent_|notes/\d|acme|ada", metrics)


def test_a_new_token_works_until_a_reload_revokes_it(serve, receiver):
    endpoint, traces, _ = receiver
    made = plugbridge("token", "new", "--user", 'a "b"', "--tenant", "ё", "--scope", "x", "--expires", "1d")
    secret = re.search(r"plugbridge_\S+", made.stderr)[0]
    assert secret not in made.stdout
    bridge = serve(plugin("good") + made.stdout, env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
    clients = [bridge.client(era, bearer(secret, X_Llm_Session="chat")).listen() for era in ERAS]
    assert clients[0].call("good__whoami").value()["scopes"] == ["mcp", "x"]

    bridge.reload(plugin("good", settings="tools.echo.enabled = false") + token(BOB))
    for client in clients:
        assert client.request("tools/list").response()["status"] == 401
        eventually(lambda client=client: not client.open_streams)
        assert client.heard("notifications/tools/list_changed") == []
    bridge.stop()
    named = [attributes(span) for span in spans_of(traces) if span.name.endswith("whoami")]
    assert [(a["tenant.id"], a["user.id"], a["llm.session.id"]) for a in named] == [
        ("ё", 'a "b"', "chat")
    ] * 2
    assert secret not in f"{traces}{bridge.log.items}"
    assert not bridge.lines_with("Traceback")


def test_keys_rotate_and_unknown_ones_do_not_flood_the_issuer(host, monkeypatch):
    with Issuer() as issuer:
        bridge = host(plugin("unruly") + issuer.config)
        old = bearer(issuer.sign())
        assert knock(bridge, old).status == 200
        assert {knock(bridge, bearer(issuer.sign(key_id=f"made-up-{n}"))).status for n in range(20)} == {401}
        assert issuer.fetches < 5
        monkeypatch.setattr(jwt, "MIN_FETCH_INTERVAL", 0.05)
        issuer.rotate("second")
        eventually(lambda: knock(bridge, bearer(issuer.sign())).status == 200)
        assert knock(bridge, old).status == 401
    assert knock(bridge, bearer(issuer.sign())).status == 200, "known keys outlast the issuer"
    eventually(lambda: knock(bridge, bearer(issuer.sign(key_id="third"))).status == 503)


@pytest.fixture(scope="module")
def limited(host_for_module):
    """Clients for Ada and Bob of one tenant, and Eve of another. Each test uses up a different limit."""
    limits = 'tools.same.rate_limit = { per_user = "2/minute", per_tenant = "3/minute" }'
    whole = plugin("whole", "good", 'rate_limit.per_tenant = "3/hour"\ntools.scarce.rate_limit = {}')
    bridge = host_for_module(plugin("good", settings=limits) + whole + TOKENS)
    return [bridge.client(MODERN, bearer(who)) for who in (ADA, BOB, EVE)]


def admitted(client, tool, count, **arguments):
    calls = [client.call(tool, **arguments) for _ in range(count)]
    return sum(not call.result()["isError"] for call in calls)


def test_rate_limits_are_per_user_and_per_tenant_and_say_when_to_retry(limited):
    ada, bob, eve = limited
    assert [admitted(who, "good__same", 10, text="a") for who in (ada, bob, eve)] == [2, 1, 2]
    error = bob.call("good__same", text="a").error()
    assert (error["code"], error["retryable"], error["may_have_run"]) == ("rate_limited", True, False)
    assert "3/minute for each tenant" in error["error"]
    assert 30_000 < error["retry_after_ms"] <= 60_000


def test_the_rate_limit_that_a_tool_declares_applies(limited):
    ada, bob, _ = limited
    assert [admitted(who, "good__scarce", 3) for who in (ada, bob)] == [2, 2]


def test_a_plugins_rate_limit_covers_its_tools_and_resources_together(limited):
    ada, bob, _ = limited
    assert admitted(ada, "whole__scarce", 4) == 3
    assert bob.read("plugbridge://plugins/whole/stats").response()["error"]["data"]["code"] == "rate_limited"


def test_revoking_the_last_token_does_not_open_the_bridge(host):
    bridge = host(plugin("good") + token(BOB))
    needs("curl")
    (request,) = blocks(ROOT / "docs/operators/access.md", "sh")
    assert "good__echo" in shell(f"URL={bridge.url} TOKEN={BOB}; {request}", bridge.folder)
    bridge.reload(plugin("good"))
    assert [bridge.get("/status", **headers)[0] for headers in ({}, bearer(BOB))] == [403, 401]
    done = command("status", bridge.url, env={"PLUGBRIDGE_TOKEN": BOB})
    assert "the token in PLUGBRIDGE_TOKEN is refused" in done.stderr
