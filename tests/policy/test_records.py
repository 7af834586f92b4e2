"""Every call has one log line and one measurement, however it ends."""

import re

from harness import LEGACY, MODERN
from harness.bridge import plugin

FORMS = {"elicitation": {"form": {}}}


def counts(bridge):
    pattern = (
        r'plugbridge_call_duration_seconds_count\{kind="(.*)",name="(.*)",outcome="(.*)",plugin=".*"\} (\d+)'
    )
    return {tuple(labels): int(count) for *labels, count in re.findall(pattern, bridge.get("/metrics")[1])}


def test_unknown_names_share_one_label_and_the_log_has_the_name_but_no_uri(host):
    bridge = host(plugin("good"))
    client = bridge.client(MODERN)
    for name in ("good__nope", "other", "x" * 5000):
        assert client.call(name).response()["error"]["code"] == -32602
    client.read("private://4111").response()
    client.request("prompts/get", {"name": "nope"}).response()
    query = {"ref": {"type": "ref/prompt", "name": "nope"}, "argument": {"name": "a", "value": ""}}
    client.request("completion/complete", query).response()
    assert counts(bridge) == {
        (kind, "(unknown)", "not_found"): count
        for kind, count in (("tool", 3), ("resource", 1), ("prompt", 1), ("completion", 1))
    }
    bridge.line_with("INFO call", "name=(unknown) asked_for=good__nope outcome=not_found")
    bridge.line_with("INFO call", "kind=completion")
    assert max(map(len, bridge.lines_with("INFO call"))) < 400
    assert bridge.lines_with("4111") == []


def test_a_call_that_fails_over_its_questions_is_recorded_as_that(host):
    bridge = host(plugin("good") + "[limits]\ninput_rounds = 1")
    client = bridge.client(LEGACY, capabilities=FORMS)
    answers = [{"result": {"action": "accept", "content": {}}}, {"error": {"code": -1, "message": "No."}}]
    for number, (answer, code) in enumerate(zip(answers, ("too_many_rounds", "unanswered"), strict=True), 1):
        call = client.call("good__nag")
        client.send({"jsonrpc": "2.0", "id": client.hear("elicitation/create", number)["id"], **answer})
        assert call.error()["code"] == code
    bridge.client(MODERN).call("good__nag").response()
    assert counts(bridge) == {
        ("tool", "good__nag", outcome): count
        for outcome, count in {
            "input_required": 2,
            "too_many_rounds": 1,
            "unanswered": 1,
            "missing_capability": 1,
        }.items()
    }


def test_a_plugins_own_code_cannot_count_a_failure_as_a_success(host):
    bridge = host(plugin("ledger"))
    for code in ("ok", "input_required"):
        assert bridge.client().call("ledger__refuse", code=code).error()["code"] == code
    assert counts(bridge) == {("tool", "ledger__refuse", "other"): 2}
