"""What the bridge does with icons, annotations and `_meta`. tests/ecosystem/test_kits.py sees them arrive."""

import json

import pytest

from harness import MODERN
from harness.bridge import plugin

PAGES = "plugbridge://plugins/shown/pages/"


@pytest.fixture(scope="module")
def bridge(host_for_module):
    guard = '[[guardrails]]\nkind = "pattern"\npatterns = ["s3cret"]\naction = "redact"\n'
    return host_for_module(plugin("shown") + guard + "[limits]\nresult_size = 10000\n")


@pytest.fixture
def client(bridge):
    return bridge.client(MODERN)


def test_a_tool_whose_icon_is_no_picture_is_left_out(bridge, client):
    assert "shown__scripted" not in client.tools()
    bridge.line_with("'scripted' is left out", "https:")


@pytest.mark.parametrize(("tool", "cause"), [("urgent", "priority"), ("undated", "last_modified")])
def test_annotations_that_a_client_would_refuse_are_an_invalid_response(client, tool, cause):
    error = client.call(f"shown__{tool}").error()
    assert error["code"] == "invalid_response"
    assert cause in error["error"]


def test_meta_cannot_speak_for_the_bridge_and_counts_toward_the_limit(client):
    meta = client.call("shown__forged").result()["_meta"]
    assert (meta["mine"], meta.get("plugbridge/error")) == (1, None)
    assert client.call("shown__bulky").error()["code"] == "too_large"


def test_guardrails_see_meta_and_a_links_description(client):
    result = client.call("shown__leaky").result()
    assert "key" in result["_meta"]
    assert "s3cret" not in json.dumps(result)


def test_a_stream_that_ends_with_only_meta_keeps_its_chunks(client):
    call = client.call("shown__streamed")
    assert (call.value(), call.result()["_meta"]["mine"]) == ("a", 1)


def test_what_is_listed_wins_over_what_is_not(client):
    def read(rest):
        return client.read(PAGES + rest).result()["contents"][0]["text"]

    assert json.loads(read("1?tag=2&tag=3")) == {"number": 1, "tag": [2, 3]}
    assert read("1/2") == "unlisted"
