"""Each policy once in each era, from a client to a plugin, with each part in a real process.

The other files here test the details, mostly in process.
"""

import json

import pytest

from harness import ERAS, LEGACY, WAIT
from harness.bridge import bearer, plugin, token
from harness.in_process import command
from harness.issuer import Issuer
from harness.programs import eventually
from harness.provider import KEY, Provider
from harness.rpc import HttpClient

SECRET = "AKIA" + "ABCD2345" * 2
GOOD = """
llm.models = ["small"]
breaker.failures = 1
tools.text.scopes = ["text"]
tools.add = { rename = "sum", cost = 0.6 }
tools.whoami.approve = "admin"
"""
POLICIES = """
[history]
[tasks]
wait = "50ms"
[budget]
per_user = { cost = 1, period = "month" }
[[guardrails]]
kind = "secrets"
action = "redact"
on = ["results"]
[toolsets.searched]
include = ["good__same"]
search = true
"""
# Each era has its own user, and so its own limits.
USERS = token("root", scopes=["mcp", "plugbridge:admin"]) + "".join(
    token(era, era) + token(f"{era}-searching", era, toolsets=["searched"]) for era in ERAS
)

pytestmark = pytest.mark.parametrize("era", ERAS)


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def bridge(serve_for_module, issuer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bridge")
    with Provider() as provider:
        plugins = plugin("good", settings=GOOD) + plugin("jobs", settings='preview = "10KB"')
        config = plugins + POLICIES + provider.config + issuer.config + USERS
        (folder / "plugbridge.toml").write_text(config)
        assert command("lock", cwd=folder).returncode == 0
        yield serve_for_module(f"locked = true\n{config}", folder=folder)


@pytest.fixture
def client(bridge, era):
    return bridge.client(era, bearer(era))


def test_a_scope_in_a_jwt_opens_a_tool(bridge, client, issuer, era):
    assert client.call("good__text", size=1).error()["code"] == "permission_denied"
    scoped = bridge.client(era, bearer(issuer.sign(scope="mcp text")))
    assert scoped.call("good__text", size=1).value() == "x"


def test_a_rate_limit_refuses_the_third_call(client):
    assert [client.call("good__scarce").value() for _ in range(2)] == ["here"] * 2
    assert client.call("good__scarce").error()["code"] == "rate_limited"


def test_a_renamed_tool_is_charged_until_the_budget_is_spent(client):
    assert client.call("good__sum", numbers=[1, 2]).value() == {"result": 3}
    assert client.call("good__sum", numbers=[1, 2]).error()["code"] == "budget_exceeded"


def test_a_secret_reaches_neither_the_client_nor_the_log(bridge, client, era):
    (note,) = client.read(f"plugbridge://plugins/good/notes/{SECRET}").result()["contents"]
    assert note["text"] == "note [redacted]"
    assert client.call("good__refuse", message=SECRET).error()["error"] == "[redacted]"
    client.call("good__wait", tag=era, seconds=0).value()
    bridge.line_with(f"[good] {era} stopped")  # The log has now caught up.
    assert not bridge.lines_with(SECRET)


def test_a_call_runs_once_an_admin_approves(bridge, client, era):
    id = client.call("good__whoami").error()["details"]["approval_id"]
    admin = HttpClient(bridge.url, LEGACY, headers=bearer("root"))
    assert admin.exchange("POST", path=f"/admin/approvals/{id}/grant").getresponse().status == 200
    assert client.call("good__whoami").value()["user_id"] == era


def test_a_fault_opens_the_breaker(client):
    codes = [client.call("good__bug").error()["code"] for _ in range(2)]
    assert codes == ["internal", "circuit_open"]


def test_a_searched_toolset_reaches_only_its_own_tools(bridge, era):
    client = bridge.client(era, bearer(f"{era}-searching"))
    found = client.call("plugbridge__find_tools", query="same echo").value()["tools"]
    assert [tool["name"] for tool in found] == ["good__same"]
    assert client.call("plugbridge__call_tool", name="good__same", arguments={"text": "a"}).value() == "a"


def test_a_tasks_large_result_is_previewed_and_read(client, era):
    id = client.call("jobs__build", tag=era, pad=6000).value()["task_id"]
    client.call("jobs__finish", tag=era).value()
    handle = client.call("plugbridge__get_task", task_id=id, wait_seconds=WAIT).value()
    assert era in client.call("plugbridge__read_result", result_id=handle["result_id"]).value()["text"]


def test_a_plugin_calls_a_model_without_having_its_key(client):
    assert client.call("good__chat", text="Hi").value()["text"] == "Hello from the model"
    assert KEY not in str(client.call("good__environment").value())


def test_a_tool_that_is_not_in_the_lock_is_withheld(bridge, client, era):
    name = f"new_{era}"
    client.call("good__toggle", name=name, on=True).value()
    bridge.line_with(f"good__{name}", "withheld")
    assert "error" in client.call(f"good__{name}").response()


def test_a_reload_revokes_a_token(bridge, era):
    config = bridge.config.read_text()
    bridge.reload(config + token("guest"))
    guest = bridge.client(era, bearer("guest"))
    assert guest.call("good__same", text="a").value() == "a"
    bridge.reload(config)
    assert guest.call("good__same", text="a").response()["status"] == 401


def test_a_call_is_in_the_log_the_metrics_and_the_history(bridge, client, era):
    client.call("good__echo", value=1).value()
    bridge.line_with("INFO call", "name=good__echo outcome=ok", f"user={era}")
    assert 'name="good__echo",outcome="ok"' in bridge.get("/metrics", **bearer("root"))[1]
    query = "history", bridge.config, "--json", "--user", era, "--tool", "good__echo"
    (call,) = eventually(lambda: json.loads(command(*query).stdout)["calls"])
    assert call["outcome"] == "ok"
