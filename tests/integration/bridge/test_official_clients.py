"""The promises that matter most, through the official Python and TypeScript clients."""

import asyncio
import itertools
import uuid
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from harness import ERAS, LEGACY, PLUGINS, TRANSPORTS, WAIT
from harness.bridge import COMMAND, plugin
from harness.programs import eventually
from harness.rpc import ERROR
from harness.typescript import TypeScriptClient

WAYS = list(itertools.product(TRANSPORTS, ERAS))
ON_STDIO = [*COMMAND, "serve", str(PLUGINS / "good.py")]
BIG = 2**53 + 1
FIVE_MIB = "ab" * (5 * 2**19)
STOPS_WITHIN = 1


@asynccontextmanager
async def python_client(transport, era, shared, log):
    """Yields the client, and a function that waits for a line in the bridge's log."""
    if transport == "http":
        way = streamable_http_client(shared.url, max_sse_event_size=None)

        def logged(text, within=WAIT):
            shared.line_with(text, within=within)
    else:
        way = stdio_client(StdioServerParameters(command=ON_STDIO[0], args=ON_STDIO[1:]), log.open("w"))

        def logged(text, within=WAIT):
            eventually(lambda: text in log.read_text(), within)

    async with Client(way, mode="legacy" if era == LEGACY else "auto", read_timeout_seconds=WAIT) as client:
        yield client, lambda *arguments: asyncio.to_thread(logged, *arguments)


@pytest.fixture(scope="module", params=WAYS, ids="-".join)
async def python(request, shared, tmp_path_factory):
    transport, era = request.param
    async with python_client(transport, era, shared, tmp_path_factory.mktemp("client") / "log") as (
        client,
        logged,
    ):
        assert client.protocol_version == era
        yield client, logged


@pytest.fixture
def client(python):
    return python[0]


@pytest.mark.anyio
async def test_the_python_client_lists_tools(client):
    assert "good__echo" in [tool.name for tool in (await client.list_tools()).tools]


@pytest.mark.anyio
async def test_the_python_client_stops_a_tool_by_cancelling(python):
    client, logged = python
    for tool in ("good__wait", "good__wait_streaming"):
        tag = uuid.uuid4().hex
        call = asyncio.create_task(client.call_tool(tool, {"tag": tag}))
        await logged(f"{tag} started")
        call.cancel()
        await logged(f"{tag} stopped", STOPS_WITHIN)


@pytest.mark.anyio
async def test_the_python_client_keeps_big_numbers_and_unicode(client):
    value = [BIG, -(10**30), "Привет, мир 🌍"]
    assert (await client.call_tool("good__echo", {"value": value})).structured_content == {"value": value}
    assert (await client.call_tool("good__add", {"numbers": [BIG]})).structured_content == {"result": BIG}


@pytest.mark.anyio
async def test_the_python_client_passes_5_mib_both_ways(client):
    assert (await client.call_tool("good__same", {"text": FIVE_MIB})).content[0].text == FIVE_MIB


@pytest.mark.anyio
async def test_the_python_client_gets_chunks_as_progress(client):
    messages = []

    async def on_progress(progress, total, message):
        messages.append(message)

    result = await client.call_tool("good__stream", {"pieces": ["a", "b"]}, progress_callback=on_progress)
    assert (messages, result.content[0].text) == (["a", "b"], "ab")


@pytest.mark.anyio
async def test_the_python_client_gets_the_error_object(client):
    failed = await client.call_tool("good__add", {"numbers": ["x"]})
    assert failed.is_error
    assert failed.meta[ERROR]["code"] == "invalid_argument"


@pytest.mark.anyio
async def test_the_python_client_raises_for_an_unknown_tool(client):
    with pytest.raises(MCPError, match="Unknown tool: good__absent"):
        await client.call_tool("good__absent")


@pytest.mark.anyio
async def test_the_python_client_reads_a_resource(client):
    assert (await client.read_resource("plugbridge://plugins/good/notes/a")).contents[0].text == "note a"


@pytest.fixture(scope="module", params=WAYS, ids="-".join)
def typescript(request, shared):
    """It must agree on the era, and end cleanly when its input does."""
    transport, era = request.param
    with TypeScriptClient(era, *([shared.url] if transport == "http" else ON_STDIO)) as client:
        # On stdio, the bridge's log is part of the client's.
        client.bridge = shared if transport == "http" else client
        assert client.answer(0) == era
        yield client
        client.process.stdin.close()
        assert client.wait() == 0


def test_the_typescript_client_stops_a_tool_by_cancelling(typescript):
    for tool in ("good__wait", "good__wait_streaming"):
        tag = uuid.uuid4().hex
        call = typescript.send(name=tool, arguments={"tag": tag})
        typescript.bridge.line_with(f"{tag} started")
        if tool.endswith("streaming"):
            typescript.reports.wait(lambda report: report.get("progress", {}).get("message") == "first")
        typescript.send(cancel=call)
        typescript.bridge.line_with(f"{tag} stopped", within=STOPS_WITHIN)


@pytest.fixture(scope="module", params=["streams", "json_response"])
def either_way(request, shared, serve_for_module):
    if request.param == "streams":
        return shared
    return serve_for_module(plugin("good") + "[http]\njson_response = true\n")


def test_the_typescript_client_reports_no_error_after_a_cancel_in_a_session(either_way):
    with TypeScriptClient(LEGACY, either_way.url) as client:
        tag = uuid.uuid4().hex
        call = client.send(name="good__wait", arguments={"tag": tag})
        either_way.line_with(f"{tag} started")
        client.send(cancel=call)
        either_way.line_with(f"{tag} stopped")
        assert client.call("good__same", text="later")["content"][0]["text"] == "later"
        assert not client.reports.matching(lambda report: "onerror" in report)


@pytest.mark.anyio
async def test_the_python_client_goes_on_quietly_after_a_cancel_in_a_session(either_way, caplog):
    async with python_client("http", LEGACY, either_way, None) as (client, logged):
        tag = uuid.uuid4().hex
        call = asyncio.create_task(client.call_tool("good__wait", {"tag": tag}))
        await logged(f"{tag} started")
        call.cancel()
        await logged(f"{tag} stopped")
        assert (await client.call_tool("good__same", {"text": "later"})).content[0].text == "later"
    assert call.cancelled()
    assert not [each for each in caplog.records if each.name.startswith("mcp") and each.levelname == "ERROR"]


def test_the_typescript_client_keeps_big_numbers_and_unicode(typescript):
    assert typescript.call("good__echo", value="Привет")["structuredContent"] == {"value": "Привет"}
    # JavaScript would round the number, but the text keeps it.
    assert str(BIG) in typescript.call("good__add", numbers=[2**53 - 1, 2])["content"][0]["text"]


def test_the_typescript_client_passes_5_mib_both_ways(typescript):
    assert typescript.call("good__same", text=FIVE_MIB)["content"][0]["text"] == FIVE_MIB


def test_the_typescript_client_gets_the_error_object(typescript):
    assert typescript.call("good__text", size=9 * 2**20)["_meta"][ERROR]["code"] == "too_large"
    assert typescript.call("good__add", numbers=["x"])["_meta"][ERROR]["code"] == "invalid_argument"


def test_the_typescript_client_accepts_every_kind_of_content(typescript):
    assert len(typescript.call("good__media")["content"]) == 5


def test_the_typescript_client_throws_for_an_unknown_tool(typescript):
    assert "Unknown tool" in typescript.call("good__absent")
