"""Each template, scaffolded, built and checked as its README says; then all of them behind one bridge."""

import asyncio
import json
import os
import re
import shutil
import tomllib

import pytest
from mcp import Client

from harness import ERAS, LEGACY, WAIT
from harness.bridge import plugbridge, shell
from harness.otlp import attributes, spans_of
from harness.programs import needs

TOOLCHAINS = {"python": [], "typescript": ["npm"], "go": ["go"], "rust": ["cargo"], "java": ["java", "mvn"]}
# A cold build downloads and compiles everything.
BUILD_TIMEOUT = 1200
pytestmark = pytest.mark.timeout(2 * BUILD_TIMEOUT)


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    """Builds a language's project once, and gives its folder and what the printed commands printed."""
    root, built = tmp_path_factory.mktemp("templates"), {}

    def build(language):
        for program in TOOLCHAINS[language]:
            needs(program)
        if language not in built:
            steps = re.findall(
                "^    (.+)", plugbridge("new", language, "--lang", language, cwd=root).stdout, re.M
            )
            built[language] = shell(" && ".join(steps), root, BUILD_TIMEOUT)
        return root / language, built[language]

    return build


@pytest.fixture(scope="module")
def configs(projects):
    """The configuration of every language that is installed, which in CI is all."""
    installed = [name for name, programs in TOOLCHAINS.items() if all(map(shutil.which, programs))]
    languages = TOOLCHAINS if os.environ.get("CI") == "true" else installed
    return {language: str(projects(language)[0] / "plugbridge.toml") for language in languages}


@pytest.mark.parametrize("language", TOOLCHAINS)
def test_the_printed_commands_work_and_the_checker_finds_nothing(projects, language):
    _, printed = projects(language)
    assert " passed, 0 failed, 0 warnings, 0 skipped" in printed
    assert '{"sum":5}' in printed


@pytest.mark.anyio
@pytest.mark.parametrize("era", ERAS)
async def test_one_bridge_serves_them_all(configs, serve, receiver, era):
    endpoint, traces, _ = receiver
    bridge = serve("", env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}, flags=configs.values())
    async with Client(
        bridge.url, mode="legacy" if era == LEGACY else era, read_timeout_seconds=WAIT
    ) as client:
        for number, id in enumerate(configs, 1):
            meta = {"traceparent": f"00-{number:032}-{number:016}-01"}
            added = await client.call_tool(f"{id}__add", {"a": 2**53, "b": 1}, meta=meta)
            assert added.structured_content == {"sum": 2**53 + 1}
            failed = await client.call_tool(f"{id}__add", {"a": 2**63 - 1, "b": 1})
            assert json.loads(failed.content[0].text)["code"] == "overflow"
            assert id in (await client.read_resource(f"plugbridge://plugins/{id}/about")).contents[0].text

            messages = asyncio.Queue()

            async def on_progress(progress, total, message, messages=messages):
                if message:
                    messages.put_nowait(message)

            counted = await client.call_tool(f"{id}__count", {"to": 2, "delay_ms": 0}, None, on_progress)
            assert counted.content[0].text == "1\n2\n"
            assert [messages.get_nowait(), messages.get_nowait()] == ["1\n", "2\n"]

            slow = client.call_tool(f"{id}__count", {"to": 9, "delay_ms": 60000}, None, on_progress)
            call = asyncio.create_task(slow)
            assert await asyncio.wait_for(messages.get(), WAIT) == "1\n"
            call.cancel()
            await asyncio.to_thread(bridge.line_with, f"[{id}]", "call ended", "outcome=cancelled", within=1)
    bridge.stop()

    by_id = {span.span_id: span for span in spans_of(traces)}
    for number, id in enumerate(configs, 1):
        (span,) = (
            s for s in by_id.values() if s.trace_id.hex() == f"{number:032}" and s.name.startswith("plugin.")
        )
        assert (span.name, attributes(span)["tenant.id"]) == (f"plugin.{id}.tool.add", "default")
        assert by_id[span.parent_span_id].name.endswith("PluginService/Invoke")


# What to replace in the built template, with what; and the case that then fails, with what in its fix.
NODE_TRAPS = {
    "camelCase": ("keepCase: true", "keepCase: false", "results", "keepCase"),
    "end(message)": (
        r"rpc\.write\(\{ done \}\);\s*rpc\.end\(\)",
        "rpc.end({ done })",
        "stream-done",
        "end(message)",
    ),
    "JSON.parse": (r"if \(rounded\)", "if (false)", "big-integers", "JSON.parse"),
    "4 MiB": (r'"grpc\.max_receive_message_length": \w+,', "", "message-size", "4 MiB"),
}


@pytest.mark.parametrize("trap", NODE_TRAPS)
def test_the_checker_names_each_node_trap(projects, tmp_path, trap):
    pattern, replacement, case, advice = NODE_TRAPS[trap]
    original, _ = projects("typescript")
    folder = shutil.copytree(original, tmp_path / "trapped", ignore=shutil.ignore_patterns("node_modules"))
    (folder / "node_modules").symlink_to(original / "node_modules")
    changes = 0
    for file in (folder / "dist").glob("*.js"):
        text, count = re.subn(pattern, replacement, file.read_text())
        file.write_text(text)
        changes += count
    assert changes, "the template no longer has the text that this trap replaces"
    samples = [{**each, "timeout": 2} for each in json.loads((folder / "samples.json").read_text())]
    (folder / "samples.json").write_text(json.dumps([each for each in samples if "slow" not in each]))

    command = tomllib.loads((folder / "plugbridge.toml").read_text())["plugins"]["typescript"]["command"]
    done = plugbridge("check", "--json", "--samples", "samples.json", "--", *command, cwd=folder)
    (finding,) = (each for each in json.loads(done.stdout)["cases"] if each["case"] == case)
    assert (done.returncode, finding["status"]) == (1, "fail")
    assert advice in finding["fix"]
