"""Budgets. Each test runs on SQLite and on Valkey."""

import signal
import sqlite3
from contextlib import ExitStack, closing

import pytest
import redis

from harness import MODERN
from harness.bridge import bearer, plugin, token
from harness.in_process import InProcessBridge, command
from harness.programs import eventually
from harness.provider import Provider
from harness.valkey import Valkey

TEAM = (
    token("ada-s3cret", tenant="acme")
    + token("bob-s3cret", tenant="acme")
    + token("eve-s3cret", tenant="other")
)
PRICES = "tools.same.cost = 0.07\ntools.wait.cost = 0.07\ntools.erase.cost = 0.07\n"
# Months, so that a run is unlikely to straddle two periods.
BUDGET = '[budget]\nper_tenant = { cost = 0.7, period = "month" }\n'
BUDGET += 'per_user = { cost = 0.49, tokens = 100, period = "month" }\n'


@pytest.fixture(params=["sqlite", "valkey"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield type("File", (), {"config": f'[state]\nfile = "{tmp_path}/spent.sqlite"\n', "url": None})
    else:
        with Valkey(tmp_path) as valkey:
            yield valkey


def successes(calls):
    assert {call.error()["code"] for call in calls if call.result()["isError"]} <= {"budget_exceeded"}
    return sum(not call.result()["isError"] for call in calls)


def test_200_calls_on_two_bridges_never_pass_a_budget_and_spending_survives_a_kill(serve, host, store):
    with Provider() as provider:
        config = (
            plugin("good", settings=PRICES + 'llm.models = ["small"]') + provider.config + store.config + TEAM
        )
        config += '[budget]\nper_tenant = { cost = 0.7, tokens = 1000, period = "month" }\n'
        bridges = serve(config), host(config)
        ada, eve = (
            [bridge.client(MODERN, bearer(who)) for bridge in bridges] for who in ("ada-s3cret", "eve-s3cret")
        )
        assert successes([client.call("good__same", text="a") for _ in range(100) for client in ada]) == 10
        chats = successes([client.call("good__chat", text="Hi") for _ in range(100) for client in eve])
        assert len(provider.requests.items) == chats
    bridges[0].process.kill()
    assert 0 < chats * 30 <= 1000
    assert (bridges[0].spent("acme"), bridges[0].spent("other")) == ((0, 700_000), (chats * 30, chats * 40))

    error = host(config).client(MODERN, bearer("bob-s3cret")).call("good__same", text="a").error()
    assert (error["code"], error["retryable"], error["may_have_run"]) == ("budget_exceeded", False, False)
    assert error["details"]["reset_at"].endswith("-01T00:00:00Z")
    assert error["retry_after_ms"] > 0


@pytest.fixture(scope="module", params=["sqlite", "valkey"])
def charging(request, tmp_path_factory):
    """Each test that shares this bridge spends as a tenant of its own."""
    guard = '[[guardrails]]\nkind = "pattern"\npatterns = ["forbidden"]\non = ["results"]\n'
    settings = PRICES + "tools.spend.reserve = { tokens = 10 }\n"
    config = plugin("good", settings=settings) + plugin("loose", "good") + BUDGET + TEAM + guard
    config += token("ivy-s3cret", tenant="thrifty") + token("max-s3cret", tenant="lavish")
    with ExitStack() as stack:
        if request.param == "valkey":
            config += stack.enter_context(Valkey(tmp_path_factory.mktemp("valkey"))).config
        yield stack.enter_context(InProcessBridge(tmp_path_factory.mktemp("bridge"), config))


def test_refused_blocked_asking_and_free_calls_cost_nothing(charging):
    ivy = charging.client(MODERN, bearer("ivy-s3cret"), {"elicitation": {}})
    assert ivy.call("good__same", text=5).error()["code"] == "invalid_argument"
    assert ivy.call("good__same", text="forbidden").error()["code"] == "blocked"
    assert ivy.call("good__erase", what="it").result()["resultType"] == "input_required"
    assert ivy.call("good__echo", value=1).value()
    assert charging.spent("thrifty") == (0, 0)


def test_finished_and_cancelled_calls_count_against_the_users_and_the_tenants_budget(charging):
    ada, bob = (charging.client(MODERN, bearer(who)) for who in ("ada-s3cret", "bob-s3cret"))
    ada.call("good__spend", cost=0.07, tokens=5, seconds=60).started().cancel()
    eventually(lambda: charging.spent("acme", "ada") == (5, 70_000))
    assert successes([ada.call("good__same", text="a") for _ in range(10)]) == 6, "the user's budget"
    assert successes([bob.call("good__same", text="a") for _ in range(10)]) == 3, "the tenant's"
    assert (charging.spent("acme"), charging.spent("acme", "bob")) == ((5, 700_000), (0, 210_000))
    assert ada.call("good__echo", value=1).value(), "a free tool still runs"
    assert ada.call("loose__spend", tokens=200).value() == "spent", "and so does one not yet known to spend"


def test_a_reserve_keeps_concurrent_calls_within_the_budget(charging):
    eve = charging.client(MODERN, bearer("eve-s3cret"))
    assert successes([eve.call("good__spend", tokens=10, seconds=0.1) for _ in range(20)]) == 10


def test_a_tool_with_no_reserve_can_overshoot_only_once(charging):
    client = charging.client(MODERN, bearer("max-s3cret"))
    assert client.call("loose__spend", tokens=200).value() == "spent"
    assert client.call("loose__spend", tokens=1).error()["code"] == "budget_exceeded"


def test_a_plugin_cannot_waive_its_price_with_an_error_code(host, tmp_path):
    (tmp_path / "own.py").write_text(
        "from plugbridge_kit import Plugin, ToolError\n"
        "plugin = Plugin('own')\n"
        "@plugin.tool\n"
        "def fail(code: str):\n"
        "    raise ToolError('No.', code=code)\n"
    )
    config = '[plugins.own]\npython = "own.py"\ntools.fail.cost = 0.07\n' + BUDGET
    bridge = host(config, folder=tmp_path)
    client = bridge.client()
    for count, code in enumerate(["blocked", "budget_exceeded"], 1):
        error = client.call("own__fail", code=code).error()
        assert (error["code"], error["source"]) == (code, "plugin")
        assert bridge.spent("default") == (0, count * 70_000)


def test_what_a_tool_spent_for_one_user_does_not_get_it_refused_to_another(host):
    bridge = host(plugin("good", settings=PRICES) + BUDGET + TEAM)
    ada, eve = (bridge.client(MODERN, bearer(who)) for who in ("ada-s3cret", "eve-s3cret"))
    assert successes([ada.call("good__same", text="a") for _ in range(8)]) == 7
    assert eve.call("good__spend", cost=0.01).value() == "spent"
    assert ada.call("good__spend").value() == "spent"


def test_a_newer_format_is_refused_and_left_alone(host, store, tmp_path):
    if store.url:
        redis.Redis.from_url(store.url).set("plugbridge:budget:format", "2")
    else:
        with closing(sqlite3.connect(tmp_path / "spent.sqlite")) as database:
            database.execute("PRAGMA user_version = 2")
    bridge = host(plugin("good", settings=PRICES) + BUDGET + store.config)
    assert bridge.client(MODERN).call("good__same", text="a").error()["code"] == "unavailable"
    report = command("usage", bridge.config)
    assert (report.returncode, "format 2" in report.stderr) == (1, True)
    if store.url:
        assert redis.Redis.from_url(store.url).keys() == [b"plugbridge:budget:format"]


def test_a_reservation_that_arrives_late_costs_nothing(host, tmp_path):
    with Valkey(tmp_path) as valkey:
        bridge = host(plugin("good", settings=PRICES) + BUDGET + valkey.config)
        client = bridge.client()
        client.call("good__same", text="a").value()
        valkey.program.process.send_signal(signal.SIGSTOP)
        error = client.call("good__same", text="a").error()
        valkey.program.process.send_signal(signal.SIGCONT)
        assert (error["code"], error["retryable"]) == ("unavailable", True)
        client.call("good__same", text="a").value()
        eventually(lambda: bridge.spent("default") == (0, 140_000))
