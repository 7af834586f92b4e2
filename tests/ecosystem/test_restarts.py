"""Restarts and upgrades, as the official Python and TypeScript clients see them: not at all."""

import asyncio
import itertools
import os
import signal
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
from mcp import Client
from mcp_types import ElicitResult

from harness import ERAS, LEGACY, MODERN, WAIT
from harness.bridge import plugin
from harness.cluster import behind_nginx, listens
from harness.programs import eventually
from harness.released import release
from harness.rpc import HttpClient
from harness.typescript import TypeScriptClient
from plugbridge.web.server import LINGER

pytestmark = pytest.mark.timeout(300)
# The calls that each of the four clients has running at once. Raise it for a heavier load.
AT_ONCE = int(os.environ.get("RESTART_TEST_CALLS", "4"))
# The clients, bridges and plugins all share the machine.
PATIENCE = 4 * WAIT
SHARED = ["shared__note", "shared__confirm_and_note"]
OWN = ["own__note", "own__confirm_and_note"]


@pytest.fixture
def serve(serve):
    """Under load, a bridge takes far longer to start."""

    def start(*arguments, **options):
        bridge = serve(*arguments, **options)
        bridge.line_with("listening on", within=PATIENCE)
        return bridge

    return start


def tally(id, file, settings=""):
    return plugin(id, "tally", f'env.TALLY = "{file}"\n{settings}')


def team(valkey):
    access = '[http]\ntrusted_proxies = ["127.0.0.1"]\n[auth]\nallow_ips = ["127.0.0.1"]\n'
    return f'{access}{valkey.config}seal_keys = ["{"k" * 32}"]\n'


async def agree(context, params):
    return ElicitResult(action="accept", content={})


def python_client(url, era):
    mode = "legacy" if era == LEGACY else "auto"
    return Client(url, mode=mode, elicitation_callback=agree, read_timeout_seconds=WAIT)


class Load:
    """Each client calls the tools in turn, without a pause and without ever repeating a call."""

    def __init__(self, tools):
        self.tools = tools
        self.succeeded = []
        self.failed = []
        self.in_typescript = []
        self.is_over = False
        self._counts = Counter()
        self._tags = itertools.count()

    def go_on(self):
        """Returns when every client has made some more calls of each tool."""
        before = self._counts.copy()
        kinds = list(itertools.product(("python", "typescript"), ERAS, self.tools))

        def is_enough():
            return self.failed or all(self._counts[each] >= before[each] + AT_ONCE for each in kinds)

        eventually(is_enough, within=PATIENCE)
        assert not self.failed

    def calls(self):
        for tool in itertools.cycle(self.tools):
            if self.is_over:
                return
            yield tool, f"call{next(self._tags)}"

    def record(self, language, era, tool, tag, result):
        if isinstance(result, dict) and result["content"][0]["text"] == tag:
            self.succeeded.append(tag)
            self._counts[language, era, tool] += 1
        else:
            self.failed.append((language, era, tool, result))

    def call_in_typescript(self, client, era):
        for tool, tag in self.calls():
            self.record("typescript", era, tool, tag, client.call(tool, tag=tag))

    async def call_in_python(self, url, era):
        async def call(client):
            for tool, tag in self.calls():
                result = await client.call_tool(tool, {"tag": tag})
                self.record("python", era, tool, tag, result.model_dump())

        async with python_client(url, era) as client:
            assert client.protocol_version == era
            await asyncio.gather(*(call(client) for _ in range(AT_ONCE)))

    def thread(self, work, *arguments):
        def run():
            try:
                work(*arguments)
            except BaseException as error:
                self.failed.append(repr(error))

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread


@contextmanager
def under_load(url, folder, tools):
    """At its end, no call has failed, and each has run exactly once."""
    load, threads = Load(tools), []
    with ExitStack() as stack:
        try:
            for era in ERAS:
                trust = {"NODE_EXTRA_CA_CERTS": str(folder / "ca.pem")}
                client = stack.enter_context(TypeScriptClient(era, url, env=trust))
                assert client.answer(0) == era
                load.in_typescript.append(client)
                threads += [load.thread(load.call_in_typescript, client, era) for _ in range(AT_ONCE)]
                threads.append(load.thread(asyncio.run, load.call_in_python(url, era)))
            load.go_on()
            yield load
            load.go_on()
        finally:
            load.is_over = True
            for thread in threads:
                thread.join(WAIT)
            print(f"{len(load.succeeded)} calls succeeded, and {len(load.failed)} failed")
    assert not load.failed
    assert Counter((folder / "tally").read_text().split()) == Counter(load.succeeded)


def restarted(bridge, serve, config):
    assert bridge.stop() == 0
    assert not bridge.lines_with("ERROR")
    new = serve(config, folder=bridge.folder, flags=["--http", str(urlsplit(bridge.url).port)])
    eventually(lambda: new.get("/readyz")[0] == 200, within=PATIENCE)
    return new


def test_a_rolling_restart_fails_no_call_and_runs_none_twice(serve, valkey, tmp_path, monkeypatch):
    config = 'shutdown_grace = "10s"\n' + tally("shared", tmp_path / "tally")
    config += tally("own", tmp_path / "tally", 'instance_per = "user"') + team(valkey)
    bridges = [serve(config), serve(config)]
    with behind_nginx(bridges, tmp_path, monkeypatch) as url, under_load(url, tmp_path, SHARED + OWN) as load:
        # With no pause between them. One of these restarts is of the bridge that holds the user's instance.
        for turn in (0, 1, 0):
            bridges[turn] = restarted(bridges[turn], serve, config)
        for client in load.in_typescript:
            assert not client.reports.matching(lambda report: "onerror" in report)


def test_a_call_is_not_repeated_when_its_bridge_crashes(serve, valkey, tmp_path, monkeypatch):
    bridges = [serve(plugin("good") + team(valkey)) for _ in range(2)]
    with behind_nginx(bridges, tmp_path, monkeypatch) as url:
        # A stateless call gets no headers until its answer, so nginx is still free to try the other bridge.
        call = HttpClient(url, MODERN).call("good__wait", tag="once")
        (running,) = eventually(lambda: [each for each in bridges if each.lines_with("once started")])
        running.process.kill()
        assert call.response()["status"] == 502
    assert sum(len(each.lines_with("once started")) for each in bridges) == 1


def test_a_request_that_comes_while_a_draining_bridge_is_held_up_is_served(serve):
    bridge = serve('shutdown_grace = "1h"\n' + plugin("good"))
    bridge.client().tools()
    port = urlsplit(bridge.url).port
    with closing(HTTPConnection("127.0.0.1", port, timeout=WAIT)) as kept:
        kept.request("GET", "/healthz")
        kept.getresponse().read()
        bridge.process.terminate()
        eventually(lambda: not listens(port))
        bridge.process.send_signal(signal.SIGSTOP)
        try:
            time.sleep(LINGER)
            kept.request("GET", "/healthz")
        finally:
            bridge.process.send_signal(signal.SIGCONT)
        assert kept.getresponse().status == 200


def test_a_question_is_answered_while_its_bridge_drains_and_streams_move(serve, valkey):
    config = 'shutdown_grace = "1h"\n' + plugin("good") + team(valkey)
    leaving, staying = serve(config), serve(config)
    client = leaving.client(LEGACY, capabilities={"elicitation": {}}).listen()
    leaving.client(MODERN).listen()
    moved = HttpClient(staying.url, LEGACY, headers=client.headers)
    call = client.call("good__erase", what="it")
    question = client.hear("elicitation/create")
    leaving.process.terminate()
    eventually(lambda: "stream" not in client.open_streams)
    moved.send({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "decline"}})
    assert (call.value(), leaving.wait()) == ("kept", 0)


def test_a_rolling_upgrade_from_the_release_fails_no_call(
    serve, valkey, tmp_path, tmp_path_factory, monkeypatch
):
    config = 'shutdown_grace = "10s"\n' + tally("shared", tmp_path / "tally") + team(valkey)
    bridges = [serve(config, env=release(tmp_path_factory).bridge_env) for _ in range(2)]
    with (
        behind_nginx(bridges, tmp_path, monkeypatch, will_reload=True) as url,
        under_load(url, tmp_path, SHARED) as load,
    ):
        nginx = psutil.Process(int((tmp_path / "pid").read_text()))
        both = (tmp_path / "nginx.conf").read_text()

        def reload_nginx(text):
            workers = nginx.children()
            (tmp_path / "nginx.conf").write_text(text)
            nginx.send_signal(signal.SIGHUP)
            eventually(lambda: set(nginx.children()) - set(workers))
            load.go_on()

        # The release answers `unavailable` as it drains, so it is first taken out of nginx.
        for old in bridges:
            address = urlsplit(old.url).netloc
            reload_nginx(both.replace(address, f"{address} down"))
            eventually(lambda: len(nginx.children()) == 1)
            restarted(old, serve, config)
            reload_nginx(both)


@pytest.mark.anyio
async def test_clients_go_on_after_a_lone_bridge_restarts(serve, tmp_path):
    config = tally("shared", tmp_path / "tally")
    bridge, changed = serve(config), asyncio.Event()

    async def hear(message):
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            changed.set()

    async with AsyncExitStack() as stack:
        in_python = [await stack.enter_async_context(python_client(bridge.url, era)) for era in ERAS]
        listener = await stack.enter_async_context(Client(bridge.url, mode="legacy", message_handler=hear))
        in_typescript = [stack.enter_context(TypeScriptClient(era, bridge.url)) for era in ERAS]
        assert [await asyncio.to_thread(each.answer, 0) for each in in_typescript] == list(ERAS)
        await listener.list_tools()
        changed.clear()
        await asyncio.to_thread(restarted, bridge, serve, config + plugin("good"))
        for client in in_python:
            assert (await client.call_tool(SHARED[1], {"tag": "after"})).content[0].text == "after"
        for client in in_typescript:
            assert client.call(SHARED[1], tag="after")["content"][0]["text"] == "after"
        # The session's stream comes back by itself, and says that the tools may have changed.
        await asyncio.wait_for(changed.wait(), WAIT)
        assert "good__same" in [tool.name for tool in (await listener.list_tools()).tools]
