"""Access is decided when work starts, and a mistake in a reload does not keep a right alive."""

import itertools
import json
import time

import pytest

from harness import ERAS, MODERN
from harness.bridge import bearer, plugin, token
from harness.in_process import command
from harness.issuer import Issuer
from harness.programs import eventually

ROOT = token("root", scopes=["mcp", "jobs", "plugbridge:admin"])
ADA = token("ada", scopes=["mcp", "jobs"])
TASKS = '[tasks]\nwait = "50ms"\n'
tags = (f"job{number}" for number in itertools.count())


def config(settings="", users=ADA, rest=""):
    jobs = plugin("jobs", settings=f'max_concurrency = 1\nscopes = ["jobs"]\n{settings}')
    return jobs + TASKS + ROOT + users + rest


@pytest.fixture(scope="module")
def shared_bridge(host_for_module):
    bridge = host_for_module(config())
    bridge.line_with("listening on")
    return bridge


@pytest.fixture
def bridge(shared_bridge):
    shared_bridge.reload(config())
    return shared_bridge


def status(bridge, user="root"):
    return json.loads(bridge.get("/status", **bearer(user))[1])


def queue_behind_a_call(bridge, call):
    """The call that was queued, its tag, and a function that makes room for it."""
    first, second = next(tags), next(tags)
    blocker = bridge.client(MODERN, bearer("root")).call("jobs__plain", tag=first)
    bridge.line_with(f"{first} started")
    queued = call(second)
    eventually(lambda: status(bridge)["plugins"][0]["queued"] == 1)
    return queued, second, blocker.cancel


CHANGES = {
    "the token is revoked": (config(users=""), "permission_denied"),
    "the token loses a scope": (config(users=token("ada")), "permission_denied"),
    "the token goes to another user": (
        config(users=token("ada", "eve", scopes=["mcp", "jobs"])),
        "permission_denied",
    ),
    "the tool gets a scope": (config('tools.build.scopes = ["other"]'), "permission_denied"),
    "the tool is disabled": (config("tools.build.enabled = false"), "not_found"),
    "the tool gets approve": (config('tools.build.approve = "admin"'), "approval_required"),
    "the token is confined": (
        config(
            users=token("ada", scopes=["mcp", "jobs"], toolsets=["t"]), rest='[toolsets.t]\ninclude = ["x"]'
        ),
        "not_found",
    ),
    "a guardrail is added": (config(rest='[[guardrails]]\nkind = "pattern"\npatterns = ["job"]'), "blocked"),
    "the token is revoked beside a typo": (config(users="", rest="[limits]\nx = 1"), "permission_denied"),
}


@pytest.mark.parametrize(("edited", "code"), CHANGES.values(), ids=CHANGES)
def test_a_queued_task_is_held_to_the_rules_in_force_when_it_starts(bridge, edited, code):
    ada = bridge.client(MODERN, bearer("ada"))
    queued, tag, make_room = queue_behind_a_call(
        bridge, lambda tag: ada.call("jobs__build", {"plugbridge/correlationId": tag}, tag=tag)
    )
    id = queued.value()["task_id"]
    bridge.reload(edited)
    make_room()
    bridge.line_with("name=jobs__build", f"outcome={code}", f"correlation_id={tag}")
    assert not bridge.lines_with(f"{tag} started")
    bridge.reload(config())
    error = ada.call("plugbridge__get_task", task_id=id).error()
    assert (error["code"], error["may_have_run"]) == (code, False)


@pytest.mark.parametrize("era", ERAS)
def test_an_ordinary_queued_call_is_held_to_them_too(bridge, era):
    ada = bridge.client(era, bearer("ada"))
    queued, _, make_room = queue_behind_a_call(bridge, lambda tag: ada.call("jobs__finish", tag=tag))
    bridge.reload(config(users=""))
    make_room()
    error = queued.error()
    assert (error["code"], error["may_have_run"]) == ("permission_denied", False)


def test_a_token_that_expires_in_the_queue_is_refused(bridge, monkeypatch):
    now = time.time
    moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now() + 60))
    bridge.reload(config(users=token("ada", scopes=["mcp", "jobs"], expires=moment)))
    ada = bridge.client(MODERN, bearer("ada"))
    queued, _, make_room = queue_behind_a_call(bridge, lambda tag: ada.call("jobs__finish", tag=tag))
    monkeypatch.setattr(time, "time", lambda: now() + 60)
    assert bridge.get("/status", **bearer("ada"))[0] == 401
    make_room()
    assert "the token has expired" in queued.error()["error"]


def test_a_reload_that_leaves_a_queued_call_allowed_runs_it_once(bridge):
    limit = 'tools.finish.rate_limit.per_user = "1/day"'
    with Issuer() as issuer:
        bridge.reload(config(limit, rest=issuer.config))
        grace = bridge.client(MODERN, bearer(issuer.sign(scope="mcp jobs")))
        queued, _, make_room = queue_behind_a_call(bridge, lambda tag: grace.call("jobs__finish", tag=tag))
        bridge.reload(config(limit, users="", rest=issuer.config))
        make_room()
        assert queued.value().isdigit()


@pytest.mark.parametrize(
    ("top", "rest", "cause"),
    [
        ("", "[limits]\nqueue_cals = 1", "did you mean queue_calls"),
        ("", "[limits]\nqueue_size = 1MB", "is not valid TOML"),
        ("locked = true\n", "", "plugbridge.lock: no such file"),
    ],
)
def test_a_revocation_counts_in_a_failed_reload_which_is_shown_until_one_succeeds(bridge, top, rest, cause):
    def failed():
        metrics = bridge.get("/metrics", **bearer("root"))[1]
        return "plugbridge_reload_failed 1.0" in metrics, status(bridge)["reload_error"]

    assert "not reloaded" in bridge.reload(top + config(users="", rest=token("bob") + rest))
    assert bridge.get("/status", **bearer("ada"))[0] == 401
    assert failed()[0]
    assert cause in failed()[1]
    done = command("status", bridge.url, env={"PLUGBRIDGE_TOKEN": "root"})
    assert (done.returncode, cause in done.stdout) == (1, True)
    bridge.reload(config())
    assert failed() == (False, None)
    assert bridge.get("/status", **bearer("ada"))[0] == 200


def test_a_plugin_whose_old_version_serves_is_shown_as_a_failed_reload(bridge):
    bridge.reload(config('env.A = "${UNSET}"'))
    bridge.line_with("its old version goes on serving")

    assert "plugbridge_reload_failed 1.0" in bridge.get("/metrics", **bearer("root"))[1]
    assert status(bridge, "ada")["reload_error"] == "the bridge's log says why"
    done = command("status", bridge.url, env={"PLUGBRIDGE_TOKEN": "root"})
    assert done.returncode == 1
    assert "the new version of plugin jobs cannot start without the variable" in done.stdout
    bridge.reload(config())
    assert status(bridge)["reload_error"] is None


def test_status_and_metrics_name_only_what_the_caller_may_use(bridge):
    users = ADA + token("bob") + token("scraper", scopes=["mcp", "plugbridge:metrics"])
    bridge.reload(config('tools.finish.scopes = ["plugbridge:admin"]', users))
    root = bridge.client(MODERN, bearer("root"))
    root.call("jobs__finish", tag="x").value()
    root.call("jobs__rows", count=1).value()
    bridge.reload(config('tools.finish.scopes = ["plugbridge:admin"]\noops = 1', users))

    def seen_by(user):
        text = bridge.get("/status", **bearer(user))[1] + bridge.get("/metrics", **bearer(user))[1]
        return [word for word in ('"jobs"', "jobs__rows", "jobs__finish", "oops") if word in text]

    assert seen_by("bob") == []
    assert status(bridge, "bob")["reload_error"]
    assert seen_by("ada") == ['"jobs"', "jobs__rows"]
    assert seen_by("scraper") == seen_by("root") == ['"jobs"', "jobs__rows", "jobs__finish", "oops"]
