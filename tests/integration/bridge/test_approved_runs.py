"""An approved call has one record, with who decided, however it or its bridge ends."""

import json
from contextlib import ExitStack

import pytest

from harness import MODERN, WAIT
from harness.bridge import bearer, plugin, token
from harness.in_process import command
from harness.rpc import HttpClient
from harness.valkey import Valkey

CONFIG = (
    plugin("jobs", settings='tools.build.approve = "admin"')
    + '[tasks]\nwait = "100ms"\n[history]\n'
    + token("ada")
    + token("root", scopes=["mcp", "plugbridge:admin"])
)


def run_approved(bridge, client, tag):
    answer = client.call("jobs__build", tag=tag)
    if not answer.result().get("isError"):  # The refusal took so long that the call became a task.
        answer = client.call("plugbridge__get_task", task_id=answer.value()["task_id"], wait_seconds=WAIT)
    path = f"/admin/approvals/{answer.error()['details']['approval_id']}/grant"
    admin = HttpClient(bridge.url, MODERN, headers=bearer("root"))
    assert admin.exchange("POST", path=path).getresponse().status == 200
    task = client.call("jobs__build", tag=tag).value()["task_id"]
    bridge.line_with(f"{tag} started")
    return task


@pytest.mark.parametrize("shared", [False, True])
def test_an_approved_task_has_one_record_even_if_the_bridge_is_killed(serve, tmp_path, shared):
    with ExitStack() as stack:
        bridge = serve(CONFIG + (stack.enter_context(Valkey(tmp_path)).config if shared else ""))
        client = bridge.client(MODERN, bearer("ada"))
        task = run_approved(bridge, client, "ended")
        client.call("jobs__finish", tag="ended").value()
        assert client.call("plugbridge__get_task", task_id=task, wait_seconds=WAIT).value()["tag"] == "ended"
        run_approved(bridge, client, "killed")
        bridge.process.kill()
        bridge.wait()
        calls = json.loads(command("history", bridge.config, "--json").stdout)["calls"]
    runs = [(call["name"], call["outcome"], call["decided_by"]) for call in calls if call["decided_by"]]
    assert runs == [
        ("jobs__build", outcome, "root")
        for outcome in ("unfinished", "approval_granted", "ok", "approval_granted")
    ]
