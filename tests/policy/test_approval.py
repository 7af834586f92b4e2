"""Approval by the caller or by an admin: bound to the exact call, and used once."""

import itertools
import json
import re

import pytest

from harness import LEGACY, MODERN, WAIT
from harness.bridge import bearer, plugbridge, plugin, token
from harness.in_process import command
from harness.mcp_servers import COMMAND, mcp_plugin
from harness.programs import eventually
from harness.rpc import HttpClient
from harness.valkey import Valkey

ASKABLE = {"elicitation": {}}
YES = {"action": "accept", "content": {"approve": True}}
ADMIN = ["mcp", "plugbridge:admin"]
USERS = token("ada") + token("bob") + token("root", scopes=ADMIN) + token("eve", scopes=ADMIN)
PLUGINS = (
    plugin("good", settings='approve = "admin"\ntools.same.approve = "caller"\ntools.add.approve = false')
    + plugin("crm", settings='tools.merge.approve = "caller"')
    + plugin("jobs", settings='tools.build.approve = "admin"')
)
OTHERS = """
[tasks]
wait = "2s"
[history]
[toolsets.searched]
include = ["good__*"]
search = true
"""
values = (f"value {number}" for number in itertools.count())


@pytest.fixture(scope="module")
def bridge(host_for_module):
    confined = token("ada-searching", toolsets=["searched"]) + token(
        "lead", scopes=ADMIN, toolsets=["searched"]
    )
    return host_for_module(PLUGINS + OTHERS + USERS + confined)


def admin(bridge, method, path, secret="root", **headers):
    client = HttpClient(bridge.url, LEGACY, headers=bearer(secret, **headers))
    response = client.exchange(method, path=f"/admin/{path}").getresponse()
    return response.status, json.loads(response.read())


def needed(call):
    """The id of the approval that the call was refused for."""
    error = call.error()
    assert (error["code"], error["may_have_run"]) == ("approval_required", False), str(error)
    return error["details"]["approval_id"]


def grant(bridge, id):
    assert admin(bridge, "POST", f"approvals/{id}/grant")[0] == 200


def again(client, name, arguments, asked, answer):
    answers = dict.fromkeys(asked["inputRequests"], answer)
    params = {"name": name, "arguments": arguments, "requestState": asked["requestState"]}
    return client.request("tools/call", params | {"inputResponses": answers})


def history(bridge, outcome, name):
    calls = json.loads(command("history", bridge.config, "--json", "--tool", name).stdout)["calls"]
    return [each for each in calls if each["outcome"] == outcome]


def test_a_grant_lets_the_same_users_same_call_pass_once(bridge):
    ada, bob = (bridge.client(MODERN, bearer(secret)) for secret in ("ada", "bob"))
    value = {"a": 2**70, "b": "pay\u202e\u200b\u2800me"}
    id = needed(ada.call("good__echo", value=value))
    assert needed(ada.call("good__echo", value=value)) == id
    (waiting,) = [each for each in admin(bridge, "GET", "approvals")[1]["approvals"] if each["id"] == id]
    assert (waiting["user"], waiting["name"]) == ("ada", "good__echo")
    assert json.loads(waiting["arguments"]) == {"value": value}
    assert "pay\\u202e\\u200b\\u2800me" in waiting["arguments"]
    grant(bridge, id)
    assert needed(bob.call("good__echo", value=value)) != id
    assert needed(ada.call("good__echo", value=value | {"a": 2**70 + 1})) != id
    assert ada.call("good__echo", value=dict(reversed(value.items()))).value() == {"value": value}
    assert needed(ada.call("good__echo", value=value)) != id
    assert admin(bridge, "POST", f"approvals/{id}/grant")[0] == 404
    assert ada.call("good__add", numbers=[1]).value() == {"result": 1}
    assert [each["decided_by"] for each in eventually(lambda: history(bridge, "ok", "good__echo"))] == [
        "root"
    ]


def test_a_denial_stands_and_is_in_the_history(bridge):
    ada = bridge.client(LEGACY, bearer("ada"))
    id = needed(ada.call("good__text", size=1))
    assert admin(bridge, "POST", f"approvals/{id}/deny", "eve")[1]["state"] == "denied"
    (denial,) = eventually(lambda: history(bridge, "approval_denied", "good__text"))
    assert (denial["id"], denial["user"], denial["decided_by"]) == (id, "ada", "eve")
    assert "arguments" not in denial
    assert ada.call("good__text", size=1).error()["code"] == "approval_denied"
    assert admin(bridge, "POST", f"approvals/{id}/grant")[0] == 404


def test_a_grant_is_in_the_history_before_it_is_used_with_arguments_as_a_calls_are(host):
    bridge = host(plugin("good", settings='approve = "admin"') + "[history]\narguments = true\n" + USERS)
    ada, key = bridge.client(MODERN, bearer("ada")), "ghp_" + "a1B2" * 9
    short, long = (needed(ada.call("good__echo", value=value)) for value in ([2**70, key, "é"], "x" * 9000))
    grant(bridge, long)
    assert "Granted" in command("approvals", bridge.config, "--grant", short).stdout
    eventually(lambda: len(history(bridge, "approval_granted", "good__echo")) == 2)
    grants = {each["id"]: each for each in history(bridge, "approval_granted", "good__echo")}
    assert grants[short]["arguments"] == {"value": [2**70, "[redacted]", "é"]}
    assert grants[short]["decided_by"].endswith(" (local)")
    assert grants[long]["arguments"] == '{"value":"'.ljust(4000, "x") + "... [cut]"
    assert (grants[long]["decided_by"], grants[long]["failed"]) == ("root", False)


def test_an_id_says_what_became_of_it_after_the_same_call_has_asked_again(bridge):
    def look_up(id, secret="eve"):
        return admin(bridge, "GET", f"approval?id={id}", secret)[1]["approval"]

    ada = bridge.client(MODERN, bearer("ada"))
    id = needed(ada.call("good__text", size=2))
    assert (look_up(id)["state"], look_up(id)["decided_by"]) == ("waiting", None)
    grant(bridge, id)
    ada.call("good__text", size=2).value()
    assert needed(ada.call("good__text", size=2)) != id
    assert [look_up(id)[key] for key in ("state", "decided_by", "arguments")] == ["granted", "root", ""]
    assert "already granted by root" in admin(bridge, "POST", f"approvals/{id}/deny")[1]["error_description"]
    outside = needed(ada.call("jobs__build", tag="outside"))
    assert look_up(outside, "lead") is look_up("mistyped") is None


def test_only_another_admin_on_the_bridges_own_origin_decides(bridge):
    id = needed(bridge.client(MODERN, bearer("root")).call("jobs__build", tag="own"))
    path = f"approvals/{id}/grant"
    assert "their own call" in admin(bridge, "POST", path)[1]["error_description"]
    assert admin(bridge, "POST", path, "ada")[0] == admin(bridge, "GET", "approvals", "ada")[0] == 403
    assert admin(bridge, "POST", path, "eve", Origin="http://127.0.0.1:1")[0] == 403
    assert admin(bridge, "POST", path, "lead")[0] == 404
    assert id not in json.dumps(admin(bridge, "GET", "approvals", "lead"))
    assert admin(bridge, "POST", path, "eve", Origin=bridge.url.removesuffix("/mcp"))[0] == 200


def test_it_holds_for_the_call_tool_and_for_tasks(bridge):
    client = bridge.client(MODERN, bearer("ada-searching"))
    call = {"name": "good__echo", "arguments": {"value": next(values)}}
    grant(bridge, needed(client.call("plugbridge__call_tool", **call)))
    assert client.call("plugbridge__call_tool", **call).value() == call["arguments"]

    client = bridge.client(MODERN, bearer("ada"))
    grant(bridge, needed(client.call("jobs__build", tag="approved")))
    task = client.call("jobs__build", tag="approved").value()["task_id"]
    client.call("jobs__finish", tag="approved").value()
    assert client.call("plugbridge__get_task", task_id=task, wait_seconds=WAIT).value()["tag"] == "approved"
    needed(client.call("jobs__build", tag="approved"))


def test_one_grant_covers_all_rounds_and_no_round_can_be_replayed(bridge):
    client, arguments = bridge.client(MODERN, bearer("ada"), ASKABLE), {"what": "all"}
    grant(bridge, needed(client.call("good__erase", **arguments)))
    first = client.call("good__erase", **arguments).result()
    second = again(client, "good__erase", arguments, first, {"action": "accept"}).result()
    person = {"action": "accept", "content": {"name": "Ada"}}
    assert again(client, "good__erase", arguments, second, person).value() == "Ada (None) erased all"
    for asked in (first, second):
        assert again(client, "good__erase", arguments, asked, person).error()["code"] == "approval_denied"


def test_the_caller_is_shown_the_call_and_their_yes_counts_once(bridge):
    client, arguments = bridge.client(MODERN, bearer("ada"), ASKABLE), {"text": "rm\u200b -rf"}
    asked = client.call("good__same", **arguments).result()
    (question,) = asked["inputRequests"].values()
    assert (
        'good__same with these arguments?\n\n{\n  "text": "rm\\u200b -rf"\n}' in question["params"]["message"]
    )
    volunteered = {"name": "good__same", "arguments": arguments, "inputResponses": {"approval": YES}}
    assert client.request("tools/call", volunteered).result()["resultType"] == "input_required"
    assert again(client, "good__same", arguments, asked, YES).value() == arguments["text"]
    assert again(client, "good__same", arguments, asked, YES).error()["code"] == "approval_denied"


@pytest.mark.parametrize(
    "answer", [{"action": "decline"}, {"action": "accept"}, {"action": "accept", "content": {"approve": 1}}]
)
def test_anything_but_yes_is_no(bridge, answer):
    client, arguments = bridge.client(MODERN, bearer("ada"), ASKABLE), {"text": next(values)}
    asked = client.call("good__same", **arguments).result()
    error = again(client, "good__same", arguments, asked, answer).error()
    assert (error["code"], error["may_have_run"]) == ("approval_denied", False)


def test_an_older_client_is_asked_first_and_one_that_cannot_answer_gets_no(bridge):
    client = bridge.client(LEGACY, bearer("ada"), ASKABLE)
    call = client.call("crm__merge")
    for count, message in enumerate(("Run crm__merge", "Merge?"), 1):
        question = client.hear("elicitation/create", count)
        assert question["params"]["message"].startswith(message)
        client.send({"jsonrpc": "2.0", "id": question["id"], "result": YES})
    assert call.value() == "merged"

    failing = client.call("crm__merge")
    error = {"code": -32603, "message": "No screen."}
    client.send({"jsonrpc": "2.0", "id": client.hear("elicitation/create", 3)["id"], "error": error})
    unaskable = bridge.client(LEGACY, bearer("ada")).call("crm__merge")
    errors = [(each.error()["code"], each.error()["may_have_run"]) for each in (failing, unaskable)]
    assert errors == [("unanswered", False), ("approval_denied", False)]


def test_bulky_arguments_are_the_same_in_any_order_of_keys(bridge):
    client, value = bridge.client(MODERN, bearer("eve")), {f"key {n}": n for n in range(4000)}
    grant(bridge, needed(client.call("good__echo", value=value)))
    assert client.call("good__echo", value=dict(reversed(value.items()))).value() == {"value": value}


def test_a_call_whose_replica_is_lost_is_not_sent_again(serve, tmp_path):
    client = serve(plugin("unruly", settings='approve = "caller"')).client(MODERN, capabilities=ASKABLE)
    name, arguments = "unruly__crash_once_safe", {"flag": str(tmp_path / "crashed")}
    error = again(client, name, arguments, client.call(name, **arguments).result(), YES).error()
    assert (error["code"], error["may_have_run"]) == ("unavailable", True)


def test_an_approved_calls_answer_reaches_the_mcp_servers_request_that_waits(host):
    config = mcp_plugin("old", [*COMMAND, LEGACY], 'approve = "caller"\nquestions = true')
    bridge = host(config)
    bridge.line_with("plugin old is ready")
    client, name = bridge.client(MODERN, capabilities=ASKABLE), "old__test_streaming_elicitation"
    parked = again(client, name, {}, client.call(name).result(), YES).result()
    assert "Ada" in again(client, name, {}, parked, {"action": "accept", "content": {"name": "Ada"}}).value()


def test_a_reload_that_asks_for_more_approval_stops_calls_between_rounds_and_prints_the_key(host):
    bridge = host(plugin("good", settings='tools.same.approve = "caller"'))
    client, calls = bridge.client(MODERN, capabilities=ASKABLE), {"good__erase": "what", "good__same": "text"}
    asked = {name: client.call(name, **{key: "all"}).result() for name, key in calls.items()}
    bridge.reload(plugin("good", settings='approve = "admin"\ntools.same.approve = "admin"'))
    for name, key in calls.items():
        error = again(client, name, {key: "all"}, asked[name], YES).error()
        assert (error["code"], "during this call" in error["error"]) == ("approval_denied", True)
    key = re.search(r"PLUGBRIDGE_TOKEN=(\S+)", bridge.line_with("to decide approvals"))[1]
    assert admin(bridge, "GET", "approvals", key) == (200, {"approvals": []})


def test_a_no_still_counts_after_a_reload_has_lifted_approval(host):
    bridge = host(plugin("good", settings='approve = "caller"'))
    client = bridge.client(MODERN, capabilities=ASKABLE)
    first, second = (client.call("good__same", text="a").result() for _ in range(2))
    bridge.reload(plugin("good"))
    declined = again(client, "good__same", {"text": "a"}, first, {"action": "decline"})
    assert declined.error()["code"] == "approval_denied"
    assert again(client, "good__same", {"text": "a"}, second, YES).value() == "a"


def test_what_waits_is_bounded_for_each_user(bridge):
    bob = bridge.client(MODERN, bearer("bob"))
    assert bob.call("good__echo", value="x" * 300_000).error()["code"] == "too_large"
    codes = [bob.call("good__echo", value=[number] * 20_000).error()["code"] for number in range(8)]
    assert (codes[0], codes[-1]) == ("approval_required", "overloaded")
    needed(bridge.client(MODERN, bearer("ada")).call("good__echo", value=next(values)))


def test_calls_at_once_on_two_bridges_spend_it_once_and_a_store_that_is_down_means_no(host, tmp_path):
    with Valkey(tmp_path) as valkey:
        config = plugin("good", settings='approve = "admin"') + valkey.config + USERS
        bridges = [host(config) for _ in range(2)]
        clients = [each.client(MODERN, bearer("ada")) for each in bridges]
        for value in range(3):
            ids = {needed(call) for call in [each.call("good__echo", value=value) for each in clients * 5]}
            grant(bridges[value % 2], *ids)
            calls = [each.call("good__echo", value=value) for each in clients * 10]
            assert [call.result()["isError"] for call in calls].count(False) == 1
        grant(bridges[0], needed(clients[0].call("good__echo", value="last")))
    assert clients[0].call("good__echo", value="last").error()["code"] == "unavailable"


def test_a_grant_expires_and_a_call_that_is_never_sent_does_not_spend_it(host):
    config = plugin("good", settings='approve = "admin"\ntools.echo.cost = 2') + USERS
    bridge = host(config + "[budget]\nper_user.cost = 1")
    client = bridge.client(MODERN, bearer("ada"))
    grant(bridge, needed(client.call("good__echo", value=1)))
    assert client.call("good__echo", value=1).error()["code"] == "budget_exceeded"
    bridge.reload(config)
    assert client.call("good__echo", value=1).value() == {"value": 1}

    id = needed(client.call("good__echo", value=2))
    bridge.reload(f'approval_timeout = "1ms"\n{config}')
    grant(bridge, id)
    bridge.reload(f"approval_timeout = 0.000001\n{config}")
    needed(client.call("good__echo", value=3))
    bridge.reload(config)
    assert needed(client.call("good__echo", value=2)) != id


def test_a_mistyped_tools_approval_applies_to_the_others(host):
    settings = 'tools.ecko.approve = "admin"\ntools.echo.timeout = 60\ntools.add.approve = false'
    bridge = host(plugin("good", settings=settings))
    client = bridge.client()
    needed(client.call("good__echo", value=1))
    bridge.line_with("its approve applies to every tool that does not set its own")
    assert client.call("good__add", numbers=[1]).value() == {"result": 1}


def test_the_command_decides_with_the_printed_key_or_on_the_stored_state(host):
    bridge = host(plugin("good", settings='approve = "admin"'))
    key = re.search(r"PLUGBRIDGE_TOKEN=(\S+)", bridge.line_with("to decide approvals"))[1]
    client = bridge.client()
    first, second = (needed(client.call("good__echo", value=value)) for value in ("one\x1b[2J", "two"))
    refused = command("approvals", bridge.url)
    assert (refused.returncode, "needs the key" in refused.stderr) == (1, True)
    listed = plugbridge("approvals", bridge.url, env={"PLUGBRIDGE_TOKEN": key}).stdout
    assert f"{first}  good__echo for user anonymous" in listed
    assert '"value": "one\\u001b[2J"' in listed
    assert "Denied" in command("approvals", bridge.url, "--deny", first, env={"PLUGBRIDGE_TOKEN": key}).stdout
    assert "Granted" in plugbridge("approvals", "--grant", second, cwd=bridge.folder).stdout
    assert client.call("good__echo", value="two").value() == {"value": "two"}
    assert command("approvals", bridge.config, "--grant", second).returncode == 1
