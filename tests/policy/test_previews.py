"""Results that are too large for a model: a preview, and the rest in pieces."""

import json

import pytest

from harness import ERAS, MODERN
from harness.bridge import bearer, plugin, token
from harness.programs import eventually
from harness.valkey import Valkey

READ = "plugbridge__read_result"
LIMITS = '[limits]\nresult_size = "200KB"\nstored_result = "2MB"\n'
GUARD = '[[guardrails]]\nkind = "pattern"\npatterns = ["hunter2"]\non = ["results"]\naction = "redact"\n'
TOOLSETS = '[toolsets.small]\ninclude = ["good__*"]\n[toolsets.large]\ninclude = ["jobs__rows"]\n'


@pytest.fixture(scope="module", params=["sqlite", "valkey"])
def state(request, tmp_path_factory):
    if request.param == "sqlite":
        yield ""
        return
    with Valkey(tmp_path_factory.mktemp("valkey")) as valkey:
        yield valkey.config


@pytest.fixture(scope="module")
def bridge(host_for_module, state):
    config = plugin("jobs", settings='preview = "10KB"') + plugin("good") + '[tasks]\nwait = "100ms"\n'
    users = (
        token("ada")
        + token("bob")
        + token("ada-small", toolsets=["small"])
        + token("ada-large", toolsets=["large"])
    )
    return host_for_module(config + LIMITS + GUARD + TOOLSETS + state + users)


@pytest.fixture
def ada(bridge):
    return bridge.client(MODERN, bearer("ada"))


def read_all(client, id, offset=0):
    pieces = []
    while offset is not None:
        piece = client.call(READ, result_id=id, offset=offset).value()
        assert 0 < len(piece["text"].encode()) <= 10_000
        pieces.append(piece["text"])
        offset = piece["next_offset"]
    return "".join(pieces)


@pytest.mark.parametrize("era", ERAS)
def test_json_is_previewed_by_its_shape_and_read_back_whole(bridge, era):
    client = bridge.client(era, bearer("ada"))
    assert "outputSchema" not in client.tools()["jobs__rows"]
    assert len(client.call("jobs__rows", count=3).value()["rows"]) == 3
    handle = client.call("jobs__rows", count=8000).value()
    assert len(json.dumps(handle, ensure_ascii=False).encode()) < 10_000
    preview = json.loads(handle["preview"])
    assert preview["columns"] == ["id", "name"]
    assert (preview["rows"][0], preview["rows"][-1]) == ([2**64, "имя 0"], "... (8,000 items in all)")
    whole = read_all(client, handle["result_id"], handle["next_offset"])
    assert len(whole.encode()) == handle["size"] > 200_000
    assert json.loads(whole)["rows"] == [[2**64 + n, f"имя {n}"] for n in range(8000)]


@pytest.mark.parametrize("piece", ["a line\n", "x😀é", "\0", "[not json"])
def test_text_goes_on_from_its_preview_and_no_piece_splits_a_character(ada, piece):
    result = ada.call("jobs__text", piece=piece, times=12_000).result()
    handle = result["structuredContent"]
    assert result["content"][1]["type"] == "image"
    assert handle["preview"] + read_all(ada, handle["result_id"], handle["next_offset"]) == piece * 12_000
    assert handle["preview"].endswith("\n") == ("\n" in piece)


def test_an_odd_offset_loses_nothing(ada):
    id = ada.call("jobs__text", piece="😀", times=3000).value()["result_id"]
    assert read_all(ada, id, 11_998) == "😀"
    assert ada.call(READ, result_id=id, offset=12_000).value() == {"text": "", "next_offset": None}
    assert ada.call(READ, result_id=id, offset=10**30).error()["code"] == "invalid_argument"


def test_what_is_stored_has_passed_the_guardrails_and_the_limit(ada):
    handle = ada.call("jobs__text", piece="pad " * 100 + "hunter2 ", times=100).value()
    assert "hunter2" not in read_all(ada, handle["result_id"])
    assert "limits.stored_result" in ada.call("jobs__text", piece="x" * 1000, times=2001).error()["error"]


def test_a_stream_and_a_task_are_previewed_too(ada):
    streamed = ada.call("jobs__stream", {"progressToken": None}, piece="y" * 1000, times=250).value()
    assert streamed["size"] == 250_000
    id = ada.call("jobs__build", tag="large", pad=150_000).value()["task_id"]
    ada.call("jobs__finish", tag="large").value()
    handle = ada.call("plugbridge__get_task", task_id=id, wait_seconds=20).value()
    assert json.loads(read_all(ada, handle["result_id"]))["pad"] == "é" * 150_000


def test_only_its_user_reads_a_result_and_only_with_its_tool(bridge, ada):
    rows, text = ada.call("jobs__rows", count=1000), ada.call("jobs__text", piece="x", times=20_000)
    rows, text = rows.value()["result_id"], text.value()["result_id"]
    bob, large = (bridge.client(MODERN, bearer(secret)) for secret in ("bob", "ada-large"))

    def refusal(client, id):
        return client.call(READ, {"plugbridge/correlationId": "x"}, result_id=id).error()

    assert refusal(bob, rows) == refusal(bob, "result_" + "0" * 32) == refusal(large, text)
    assert large.tools().keys() == {"jobs__rows", READ}
    assert large.call(READ, result_id=rows).value()["text"].startswith('{"columns"')
    assert READ not in bridge.client(MODERN, bearer("ada-small")).tools()


def test_a_result_within_its_preview_that_is_too_large_to_send_is_stored(host):
    client = host(plugin("jobs", settings='preview = "1MB"') + LIMITS).client(MODERN)
    assert len(client.call("jobs__rows", count=1000).value()["rows"]) == 1000
    handle = client.call("jobs__text", piece="x", times=300_000).value()
    assert (handle["size"], handle["preview"]) == (300_000, "x" * 6250)


def test_without_preview_the_refusal_suggests_it(ada):
    error = ada.call("good__text", size=300_000).error()
    assert (error["code"], "`preview`" in error["suggestion"]) == ("too_large", True)


def test_a_full_store_refuses_clearly_until_results_expire(host, state):
    caps = '[tasks]\nkeep = "3s"\nstore_per_user = "150KB"\nstore_size = "300KB"\n'
    users = token("ada") + token("bob") + token("eve")
    bridge = host(plugin("jobs", settings='preview = "1KB"') + caps + state.replace('/2"', '/3"') + users)
    ada, bob, eve = (bridge.client(MODERN, bearer(secret)) for secret in ("ada", "bob", "eve"))

    def store(client):
        return client.call("jobs__text", piece="x", times=100_000)

    first = store(ada).value()["result_id"]
    own = store(ada).error()
    assert (own["code"], own["may_have_run"], "tasks.store_per_user" in own["error"]) == (
        "store_full",
        True,
        True,
    )
    store(bob).value()
    assert "tasks.store_size" in store(eve).error()["error"]
    eventually(lambda: ada.call(READ, result_id=first).result()["isError"])
    eventually(lambda: not store(ada).result()["isError"])
    assert ada.call(READ, result_id=first).error()["code"] == "not_found"
