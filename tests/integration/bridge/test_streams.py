"""Chunks and progress."""

import itertools

from harness import MODERN
from harness.bridge import plugin

CHUNK = "plugbridge/chunk"


def rises(progress):
    return all(a["progress"] < b["progress"] for a, b in itertools.pairwise(progress))


def test_text_chunks_arrive_as_progress_and_are_joined(any_client):
    call = any_client.call("good__stream", pieces=["Once ", {"delta": "upon"}])
    assert call.value() == "Once upon"
    assert [(p["message"], p["_meta"][CHUNK]) for p in call.progress()] == [("Once ",) * 2, ("upon",) * 2]
    assert rises(call.progress())


def test_json_chunks_keep_their_values(any_client):
    pieces = [{"n": 2**53 + 1, "none": None}, None, [1]]
    call = any_client.call("good__stream", pieces=pieces)
    assert call.value() == {"chunks": pieces}
    assert [progress["_meta"][CHUNK] for progress in call.progress()] == pieces


def test_a_chunk_arrives_while_the_tool_still_runs(any_client):
    call = any_client.call("good__wait_streaming", tag="early").started()
    assert [progress["message"] for progress in call.progress()] == ["first"]
    call.cancel()


def test_progress_rises_even_when_the_plugins_does_not(client):
    call = client.call("good__steps")
    assert call.value() == "done"
    assert [progress["message"] for progress in call.progress()] == ["step 1", "step 1", "step 0", "step 3"]
    assert rises(call.progress())


def test_a_flood_is_coalesced_and_nothing_is_dropped(client):
    call = client.call("good__stream", pieces=list("0123456789"), repeat=300)
    assert call.value() == "0123456789" * 300
    assert "".join(progress["message"] for progress in call.progress()) == "0123456789" * 300
    assert len(call.progress()) < 3000
    assert rises(call.progress())


def test_a_failed_stream_keeps_its_last_chunks(client):
    error = client.call("good__stream", pieces=["a" * 3000, "b" * 3000, "end"], fail=True).error()
    assert (error["code"], error["details"]["partial"]) == ("broke_off", "a" * 1093 + "b" * 3000 + "end")


def test_a_client_that_stops_reading_stops_the_plugin(serve):
    bridge = serve(plugin("good"), "stdio")
    client = bridge.client()
    client.reading.clear()
    call = client.call("good__stream", {"plugbridge/timeoutMs": 1500}, pieces=["x" * 30_000], repeat=250)
    # Unhindered, these 7.5 MB pass in a fraction of the deadline.
    bridge.line_with("call plugin=good", "outcome=deadline_exceeded")
    assert not bridge.lines_with("streamed 250 times")
    client.reading.set()
    assert call.error()["code"] == "deadline_exceeded"
    client.call("good__stream", pieces=["x"], repeat=250).value()
    bridge.line_with("streamed 250 times")


def test_json_responses_lose_only_the_progress(host):
    bridge = host(plugin("good") + "[http]\njson_response = true")
    call = bridge.client().call("good__stream", pieces=["a", "b"])
    assert (call.value(), call.progress()) == ("ab", [])
    waiting = bridge.client(MODERN).call("good__wait", tag="json")
    bridge.line_with("json started")
    waiting.cancel()
    bridge.line_with("json stopped")
