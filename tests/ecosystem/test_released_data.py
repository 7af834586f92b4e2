"""Data that a released bridge stored opens whole. The release's own code writes it, and today's reads it."""

import json
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest

from harness import LEGACY, MODERN, WAIT
from harness.bridge import Bridge, bearer, plugbridge, token
from harness.in_process import command
from harness.released import FIRST, release
from harness.rpc import HttpClient
from harness.valkey import Valkey

STORES = ["sqlite", "valkey"]
GET, CANCEL, READ = "plugbridge__get_task", "plugbridge__cancel_task", "plugbridge__read_result"
STATS = "plugbridge://plugins/good/stats"
ASKABLE = {"elicitation": {}}

TEAM = (
    token("ada-s3cret", tenant="acme")
    + token("bob-s3cret", tenant="acme")
    + token("eve-s3cret", user="Ева: 1", tenant="other")
)
# Months, so that a run is unlikely to straddle two periods. A user can afford two calls, and a tenant three.
BUDGET = """tools.same.cost = 0.07
[budget]
per_tenant = { cost = 0.21, period = "month" }
per_user = { cost = 0.14, period = "month" }
"""
APPROVALS = 'tools.echo.approve = "admin"\ntools.text.approve = "caller"\n'
FEATURES = f"""
[tasks]
wait = "100ms"
[history]
arguments = true
[state]
seal_keys = ["{"k" * 32}"]
"""
ADMIN = token("root-s3cret", scopes=["mcp", "plugbridge:admin"])


def old_plugin(released, id):
    script = released.root / f"tests/plugins/{id}.py"
    return f'[plugins.{id}]\npython = "{script}"\nenv.PYTHONPATH = "{released.kit_path}"\n'


@contextmanager
def store_url(store, folder):
    """SQLite needs no key, which also shows that its files are still looked for in the same place."""
    if store == "sqlite":
        yield ""
    else:
        with Valkey(folder) as valkey:
            yield f'url = "{valkey.url}"\n'


def client(bridge, who, era=MODERN):
    return bridge.client(era, bearer(f"{who}-s3cret"), ASKABLE)


def printed(*arguments, run=command):
    done = run(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def admin(bridge, method, path):
    root = HttpClient(bridge.url, LEGACY, headers=bearer("root-s3cret"))
    response = root.exchange(method, path=f"/admin/{path}").getresponse()
    assert response.status == 200, response.read()
    return json.loads(response.read())


def spend(bridge):
    for _ in range(2):
        client(bridge, "ada").call("good__same", text="a").value()
    client(bridge, "eve").call("good__spend", cost=0.000123, tokens=45).value()


def check_spending(bridge):
    rows = printed("usage", bridge.config)["spending"]
    assert [(row["tenant"], row["user"], row["tokens"], row["cost_micros"]) for row in rows] == [
        ("acme", None, 0, 140_000),
        ("acme", "ada", 0, 140_000),
        ("other", None, 45, 123),
        ("other", "Ева: 1", 45, 123),
    ]
    ada, bob = client(bridge, "ada"), client(bridge, "bob")
    assert ada.call("good__same", text="a").error()["code"] == "budget_exceeded", "the user's budget"
    assert bob.call("good__same", text="a").value() == "a"
    assert bob.call("good__same", text="a").error()["code"] == "budget_exceeded", "the tenant's budget"


def store_tasks(eve):
    """The id of a task for each way of ending. The one that is `cut` still runs when the bridge stops."""
    jobs = {"small": {}, "large": {"pad": 20_000}, "failed": {"fail": True}, "cancelled": {}, "cut": {}}
    ids = {tag: eve.call("jobs__build", tag=tag, **jobs[tag]).value()["task_id"] for tag in jobs}
    for tag in ("small", "large", "failed"):
        eve.call("jobs__finish", tag=tag).value()
        eve.call(GET, task_id=ids[tag], wait_seconds=WAIT).result()
    eve.call(CANCEL, task_id=ids["cancelled"]).value()
    return ids


def approval_id(call):
    error = call.error()
    assert error["code"] == "approval_required", error
    return error["details"]["approval_id"]


def store_approvals(bridge, eve):
    """The id of an approval in each state."""
    states = ("waiting", "granted", "denied", "spent")
    ids = {state: approval_id(eve.call("good__echo", value=[state, 2**70])) for state in states}
    for state, decision in {"granted": "grant", "spent": "grant", "denied": "deny"}.items():
        admin(bridge, "POST", f"approvals/{ids[state]}/{decision}")
    eve.call("good__echo", value=["spent", 2**70]).value()
    return ids


def store_sessions(bridge):
    """The headers of a session with settings, and of one that was ended."""
    kept, ended = client(bridge, "eve", LEGACY), client(bridge, "eve", LEGACY)
    kept.request("logging/setLevel", {"level": "error"}).result()
    kept.request("resources/subscribe", {"uri": STATS}).result()
    assert ended.exchange("DELETE").getresponse().status in (200, 204)
    return kept.headers, ended.headers


@pytest.fixture(scope="module")
def lock(tmp_path_factory):
    """The plugins' configuration, and the lock that the release writes for it."""
    released, folder = release(tmp_path_factory), tmp_path_factory.mktemp("lock")
    jobs = old_plugin(released, "jobs") + 'preview = "100KB"\n'
    config = "locked = true\n" + jobs + old_plugin(released, "good") + APPROVALS + BUDGET + TEAM + ADMIN
    (folder / "plugbridge.toml").write_text(config + FEATURES)
    done = plugbridge("lock", folder / "plugbridge.toml", env=released.bridge_env)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module", params=STORES)
def upgraded(request, tmp_path_factory, lock):
    """Today's bridge on the data of the latest release, and what the release said of that data."""
    released, folder = release(tmp_path_factory), tmp_path_factory.mktemp(request.param)
    # The lock belongs beside the first source, which is in the bridge's folder.
    (folder / "plugbridge.lock").write_bytes((lock / "plugbridge.lock").read_bytes())
    with store_url(request.param, folder) as url:
        config = (lock / "plugbridge.toml").read_text() + url
        with Bridge(folder, config, env=released.bridge_env) as old:
            eve = client(old, "eve")
            spend(old)
            said = SimpleNamespace(
                tools=eve.tools(),
                tasks=store_tasks(eve),
                preview=eve.call("jobs__rows", count=12_000).value(),
                approvals=store_approvals(old, eve),
                waiting=admin(old, "GET", "approvals")["approvals"],
                question=eve.call("good__text", size=3).result(),
                sessions=store_sessions(old),
            )
        old_command = partial(plugbridge, env=released.bridge_env)
        said.history = printed("history", old.config, "--limit", 100, run=old_command)["calls"]
        with Bridge(folder, config) as said.bridge:
            yield said


@pytest.fixture
def eve(upgraded):
    return client(upgraded.bridge, "eve")


def test_spending(upgraded):
    check_spending(upgraded.bridge)


@pytest.mark.parametrize("store", STORES)
def test_spending_of_the_first_release(tmp_path_factory, tmp_path, store):
    released = release(tmp_path_factory, FIRST)
    with store_url(store, tmp_path) as url:
        config = old_plugin(released, "good") + BUDGET + TEAM + (url and f"[state]\n{url}")
        with Bridge(tmp_path, config, env=released.bridge_env) as old:
            spend(old)
        with Bridge(tmp_path, config) as bridge:
            check_spending(bridge)


def test_tasks(upgraded, eve):
    def get(tag, caller=eve):
        return caller.call(GET, task_id=upgraded.tasks[tag])

    assert get("small").value() == {"tag": "small", "number": 2**70, "pad": ""}
    assert get("large").value() == {"tag": "large", "number": 2**70, "pad": "é" * 20_000}
    error = get("failed").error()
    assert (error["code"], error["error"]) == ("bad_source", "It did not compile.")
    assert error["details"] == {"line": 2**70}
    assert get("cancelled").error()["code"] == "cancelled"
    error = get("cut").error()
    assert (error["code"], error["may_have_run"]) == ("unavailable", True)
    assert get("small", client(upgraded.bridge, "bob")).error()["code"] == "not_found"


def test_results(upgraded, eve):
    id, offset, text = upgraded.preview["result_id"], 0, ""
    while offset is not None:
        piece = eve.call(READ, result_id=id, offset=offset).value()
        text, offset = text + piece["text"], piece["next_offset"]
    assert len(text.encode()) == upgraded.preview["size"]
    assert json.loads(text)["rows"] == [[2**64 + n, f"имя {n}"] for n in range(12_000)]
    assert client(upgraded.bridge, "bob").call(READ, result_id=id).error()["code"] == "not_found"


def test_an_admins_approvals(upgraded, eve):
    def echo(state):
        return eve.call("good__echo", value=[state, 2**70])

    ids = upgraded.approvals
    listed = {each["id"]: each for each in admin(upgraded.bridge, "GET", "approvals")["approvals"]}
    assert ids["waiting"] in listed
    assert_kept(upgraded.waiting, list(listed.values()))
    assert approval_id(echo("waiting")) == ids["waiting"]
    admin(upgraded.bridge, "POST", f"approvals/{ids['waiting']}/grant")
    for state in ("waiting", "granted"):
        assert echo(state).value() == {"value": [state, 2**70]}
    for state in ("waiting", "granted", "spent"):
        assert approval_id(echo(state)) != ids[state]
    assert echo("denied").error()["code"] == "approval_denied"


def test_a_question_that_the_caller_has_yet_to_answer(upgraded, eve):
    yes = {"action": "accept", "content": {"approve": True}}
    params = {
        "name": "good__text",
        "arguments": {"size": 3},
        "requestState": upgraded.question["requestState"],
        "inputResponses": dict.fromkeys(upgraded.question["inputRequests"], yes),
    }
    assert len(eve.request("tools/call", params).value()) == 3
    assert eve.request("tools/call", params).error()["code"] == "approval_denied"


def assert_kept(before, after):
    """The same records in the same order. They may have gained fields."""
    assert before
    assert [{key: new.get(key) for key in old} for old, new in zip(before, after, strict=True)] == before


def test_the_history(upgraded):
    outcomes = {each["outcome"] for each in upgraded.history}
    assert outcomes >= {"ok", "bad_source", "cancelled", "approval_required", "approval_denied"}
    calls = printed("history", upgraded.bridge.config, "--limit", 200)["calls"]
    assert_kept(upgraded.history, calls[-len(upgraded.history) :])


@pytest.mark.parametrize("upgraded", ["valkey"], indirect=True)
def test_sessions(upgraded):
    """Only a shared store keeps them."""
    kept, ended = (HttpClient(upgraded.bridge.url, LEGACY, headers=each) for each in upgraded.sessions)
    assert ended.request("ping").response()["status"] == 404
    kept.listen().call("good__chatter").value()
    assert [each["level"] for each in kept.heard("notifications/message")] == ["error"]
    kept.call("good__touch", uris=["stats"]).value()
    assert kept.hear("notifications/resources/updated")["params"]["uri"] == STATS
    kept.call("good__erase", what="it")
    assert kept.hear("elicitation/create")["params"]["message"] == "Erase it?"
    kept.close()


def test_the_lock_withholds_nothing(upgraded, eve):
    assert eve.tools().keys() == upgraded.tools.keys() >= {"good__same", "jobs__build"}


def test_the_lock_shows_no_difference(lock):
    done = plugbridge("lock", "--check", cwd=lock)
    assert done.returncode == 0, done.stdout + done.stderr
