"""Logs, resource updates and heartbeats."""

import pytest

from harness import ERAS, LEGACY, MODERN
from harness.bridge import plugin

LOG, UPDATED = "notifications/message", "notifications/resources/updated"
ROOT = "plugbridge://plugins/good/"


@pytest.mark.parametrize(
    ("era", "level", "heard"),
    [
        (LEGACY, None, ["info", "error"]),
        (LEGACY, "error", ["error"]),
        (MODERN, None, []),
        (MODERN, "debug", ["debug", "info", "error"]),
    ],
)
def test_a_client_gets_the_logs_that_it_asked_for(shared, era, level, heard):
    client = shared.client(era)
    if level and era == LEGACY:
        client.request("logging/setLevel", {"level": level}).result()
    client.call("good__chatter", {"io.modelcontextprotocol/logLevel": level, "progressToken": None}).value()
    assert client.heard(LOG) == [{"level": each, "logger": "good", "data": f"at {each}"} for each in heard]


@pytest.mark.parametrize("era", ERAS)
def test_subscribers_hear_of_the_plugins_own_resources(shared, era):
    watched = [f"{ROOT}notes/чай", f"{ROOT}stats", "plugbridge://plugins/unruly/x"]
    client = shared.client(era).listen(resourceSubscriptions=watched)
    if era == LEGACY:
        for uri in (*watched, f"{ROOT}notes/dropped"):
            client.request("resources/subscribe", {"uri": uri}).result()
        client.request("resources/unsubscribe", {"uri": f"{ROOT}notes/dropped"}).result()
    other = shared.client()
    other.call("good__touch", uris=["notes/dropped", "notes/чай", watched[2]]).value()
    other.call("good__touch", uris=["stats"]).value()
    client.hear(UPDATED, 2)
    assert [params["uri"] for params in client.heard(UPDATED)] == watched[:2]


def test_a_quiet_call_has_a_heartbeat_if_it_has_a_token(host):
    bridge = host('heartbeat = "50ms"\n' + plugin("good"))
    for era in ERAS:
        client = bridge.client(era)
        silent = client.call("good__wait", {"progressToken": None}, tag="silent")
        call = client.call("good__wait", tag="beating")
        client.hear("notifications/progress", 3)
        values = [each["progress"] for each in call.progress()]
        assert values == sorted(set(values))
        assert {each["progressToken"] for each in client.heard("notifications/progress")} == {call.id}
        for each in (call, silent):
            each.cancel()
