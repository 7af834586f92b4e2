"""One user neither sees nor spoils the calls of another in the same tenant."""

import json
import sys

import psutil
import pytest

from harness import ERAS, LEGACY, MODERN
from harness.bridge import bearer, is_gone, plugin, token
from harness.in_process import command
from harness.programs import eventually

TEAM = token("ada") + token("bob") + token("root", scopes=["mcp", "admin"])
CHANGED = "notifications/tools/list_changed"


@pytest.mark.parametrize("era", ERAS)
def test_an_exception_pauses_only_those_arguments_for_only_that_user(host, era):
    bridge = host(plugin("ledger") + TEAM)
    ada, bob = (bridge.client(era, bearer(name)) for name in ("ada", "bob"))
    for _ in range(5):
        error = ada.call("ledger__balance", account="private-4111", note="n").error()
        assert (error["code"], error["error"]) == ("internal", "KeyError: 'private-4111'")

    refusal = ada.call("ledger__balance", note="n", account="private-4111").error()
    assert (refusal["code"], refusal["may_have_run"]) == ("circuit_open", False)
    assert ada.call("ledger__balance", account="ok").value() == "1"
    assert ada.call("ledger__balance", account="private-4111", note="n").error()["code"] == "circuit_open"
    assert bob.call("ledger__balance", account="ok").value() == "1"
    assert bob.call("ledger__balance", account="private-4111", note="n").error()["code"] == "internal"
    for route in ("/status", "/metrics"):
        assert "4111" not in bridge.get(route, **bearer("bob"))[1]


def test_a_breaker_names_the_kind_of_fault_and_shuts_out_no_colleague(host):
    bridge = host(plugin("unruly", settings="breaker.failures = 1") + TEAM)
    ada, bob = (bridge.client(MODERN, bearer(name)) for name in ("ada", "bob"))
    assert ada.call("unruly__off_schema").error()["code"] == "invalid_response"
    refusal = ada.call("unruly__off_schema").error()
    (shown,) = json.loads(bridge.get("/status", **bearer("bob"))[1])["plugins"][0]["open_breakers"]
    assert refusal["code"] == "circuit_open"
    assert shown["fault"] == "invalid_response: the plugin's answer broke the contract."
    assert refusal["error"].endswith(shown["fault"])
    assert "ada" not in shown.values()
    assert bob.call("unruly__off_schema").error()["code"] == "invalid_response"


def test_what_a_plugin_says_when_it_cannot_describe_itself_is_for_the_operator(host):
    bridge = host(plugin("unruly", settings='env.MODE = "refuse-describe"'))
    bridge.line_with("Describe failed with FAILED_PRECONDITION", "it said: postgres://admin:[redacted]@db")
    assert "admin:[redacted]@db" in command("list", bridge.config).stdout
    for shown in (bridge.client().call("unruly__inspect").error()["error"], bridge.get("/status")[1]):
        assert "FAILED_PRECONDITION" in shown
        assert "postgres://" not in shown


def test_a_user_who_floods_the_queue_loses_their_own_calls(host):
    bridge = host(plugin("good", settings="max_concurrency = 1") + "[limits]\nqueue_calls = 3" + TEAM)
    ada, bob = (bridge.client(MODERN, bearer(name)) for name in ("ada", "bob"))
    running = ada.call("good__wait", tag="holder")
    bridge.line_with("holder started")
    for number in range(3):
        ada.call("good__wait", tag=f"flood{number}", seconds=0)
        status = lambda: json.loads(bridge.get("/status", **bearer("ada"))[1])["plugins"][0]  # noqa: E731
        eventually(lambda: status()["queued"] == number + 1)  # noqa: B023
    colleague = bob.call("good__wait", tag="colleague", seconds=0)
    bridge.line_with("outcome=overloaded", "user=ada")
    running.cancel()
    assert colleague.value() == "colleague"
    bridge.line_with("flood1 started")
    started = [line.split()[1] for line in bridge.lines_with("[good]", " started") if "msg=" not in line]
    assert started == ["holder", "flood0", "colleague", "flood1"]


@pytest.mark.parametrize("era", ERAS)
def test_only_callers_who_can_see_a_change_are_told_of_it(host, era):
    secret = plugin("secret", "good", 'scopes = ["admin"]')
    bridge = host(plugin("good") + secret + TEAM)
    ada, root = (bridge.client(era, bearer(name)).listen() for name in ("ada", "root"))
    root.tools()
    root.call("secret__toggle", name="fresh", on=True).value()
    root.hear(CHANGED)
    # Notices keep their order, so this one shows that no other is still on its way.
    bridge.reload(plugin("good", settings="prompts.review.enabled = false") + secret + TEAM)
    ada.hear("notifications/prompts/list_changed")
    assert ada.heard(CHANGED) == []


def test_a_session_hears_only_what_the_token_of_its_stream_allows(host):
    weaker = token("weaker", "root")
    bridge = host(plugin("good", settings='scopes = ["admin"]') + plugin("open", "good") + TEAM + weaker)
    session, writer = (bridge.client(LEGACY, bearer("root")) for _ in range(2))
    for id in ("good", "open"):
        session.request("resources/subscribe", {"uri": f"plugbridge://plugins/{id}/stats"}).result()
    session.headers |= bearer("weaker")
    session.listen()
    for id in ("good", "open"):
        writer.call(f"{id}__touch", uris=["stats"]).value()
    heard = session.hear("notifications/resources/updated")
    assert heard["params"]["uri"] == "plugbridge://plugins/open/stats"


def test_a_token_is_revoked_at_once_while_an_earlier_reload_waits_for_a_plugin(host):
    bridge = host(plugin("good") + TEAM)
    assert bridge.client(MODERN, bearer("ada")).call("good__same", text="in").value() == "in"
    command = [sys.executable, "-c", "import os, time; print(os.getpid()); time.sleep(99)"]
    never = f"[plugins.slow]\ncommand = {json.dumps(command)}\n"
    bridge.config.write_text(plugin("good") + never + TEAM)
    bridge.request_reload()
    slow = psutil.Process(int(bridge.line_with("[slow] ").split()[-1]))

    bridge.reload(plugin("good", settings='tools.same.scopes = ["admin"]') + never + token("bob"))
    assert bridge.get("/status", **bearer("ada"))[0] == 401
    assert (
        bridge.client(MODERN, bearer("bob")).call("good__same", text="").error()["code"]
        == "permission_denied"
    )
    assert json.loads(bridge.get("/status", **bearer("bob"))[1])["plugins"][1]["state"] == "starting"

    bridge.reload(plugin("good") + plugin("slow", "ledger") + token("bob"))
    assert bridge.client(MODERN, bearer("bob")).call("slow__lookup").value() == "found"
    eventually(lambda: is_gone(slow))
