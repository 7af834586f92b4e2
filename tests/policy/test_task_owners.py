"""An owner can always cancel a task. Only losing the right to its tool hides its result."""

import pytest

from harness import MODERN, WAIT
from harness.bridge import bearer, plugin, token
from harness.in_process import command
from harness.programs import eventually
from plugbridge.bridge import Bridge
from plugbridge.config import load
from plugbridge.core.call import Caller, Request
from plugbridge.core.errors import CallError
from plugbridge.core.jsontext import Json
from plugbridge.core.target import Target

GET, CANCEL, READ = "plugbridge__get_task", "plugbridge__cancel_task", "plugbridge__read_result"
EXTENSION = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
SCOPES = ["mcp", "build"]
JOBS = plugin("jobs", settings='scopes = ["build"]\npreview = "20KB"')
REST = '[tasks]\nwait = "150ms"\n[toolsets.none]\ninclude = ["good__*"]\n' + plugin("good")
ADA = token("ada", scopes=SCOPES)
# The same user, with fewer rights.
LESSER = token("ada-unscoped") + token("ada-confined", scopes=SCOPES, toolsets=["none"])
USERS = ADA + LESSER + token("bob", scopes=SCOPES)
DISABLED = "".join(
    f"tools.{name}.enabled = false\n" for name in ("build", "deploy", "export", "time_allowed", "freeze")
)
CHANGES = {
    "disabled": JOBS + DISABLED + REST + USERS,
    "removed": REST + USERS,
    "withheld": "locked = true\n" + JOBS + REST + USERS,
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_owner_cancels_and_reads_when_the_tool_is_no_longer_offered(host, change):
    bridge = host('shutdown_grace = "1m"\n' + JOBS + REST + USERS)
    ada, unscoped, confined, bob = (
        bridge.client(MODERN, bearer(secret), EXTENSION)
        for secret in ("ada", "ada-unscoped", "ada-confined", "bob")
    )
    ids = {
        tag: ada.call("jobs__build", tag=tag).result()["taskId"] for tag in ("done", "one", "two", "three")
    }
    ada.call("jobs__finish", tag="done").value()
    finished = ada.call(GET, task_id=ids["done"], wait_seconds=WAIT).value()
    stored = ada.call("jobs__text", piece="x", times=30_000).value()["result_id"]
    bridge.line_with("three started")

    if change == "withheld":
        (bridge.folder / "other.toml").write_text(plugin("good"))
        assert command("lock", bridge.folder / "other.toml").returncode == 0
    assert bridge.reload('shutdown_grace = "1m"\n' + CHANGES[change]).endswith("reloaded")
    eventually(lambda: "jobs__build" not in ada.tools())
    assert {GET, CANCEL} <= ada.tools().keys()
    assert not {GET, CANCEL} & bob.tools().keys()

    assert ada.call(GET, task_id=ids["done"]).value() == finished
    assert ada.call(READ, result_id=stored).value()["text"].startswith("xxx")
    for client in (unscoped, confined, bob):
        assert client.call(GET, task_id=ids["done"]).error()["code"] == "not_found"
        assert client.call(READ, result_id=stored).error()["code"] == "not_found"

    assert bob.call(CANCEL, task_id=ids["one"]).error()["code"] == "not_found"
    assert ada.call(CANCEL, task_id=ids["one"]).value()["status"] == "cancelled"
    assert unscoped.call(CANCEL, task_id=ids["two"]).value()["status"] == "cancelled"
    confined.request("tasks/cancel", {"taskId": ids["three"]}).result()
    for tag in ("one", "two", "three"):
        bridge.line_with(f"{tag} stopped")


@pytest.mark.anyio
async def test_cancelled_calls_that_still_run_count_toward_a_users_limit(tmp_path):
    (tmp_path / "plugbridge.toml").write_text("[tasks]\nrunning_per_user = 3\n")
    request = Request("tool", "jobs__build", Json({}), Caller(correlation_id="c"))
    target = Target(kind="tool", plugin="jobs", name="jobs__build", own_name="build", timeout=WAIT)
    async with Bridge(load([str(tmp_path / "plugbridge.toml")])) as bridge:
        await bridge._background.admit(request, target, lingering=2)
        with pytest.raises(CallError, match="counts 2 that were cancelled"):
            await bridge._background.admit(request, target, lingering=2)
        await bridge._background.admit(request, target, lingering=1)
