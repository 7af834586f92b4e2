"""A plugin's process is its author's: it can fork, stop at a breakpoint and load what it likes."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ORDINARY = Path(__file__).with_name("ordinary.py")


@pytest.fixture(scope="module")
def ordinary(launch):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("GRPC_ENABLE_FORK_SUPPORT", raising=False)  # The kit sets it in this process too.
        plugin = launch(ORDINARY)
    plugin.describe()
    return plugin


def value(plugin, tool, **arguments):
    response = plugin.call(tool, **arguments)
    assert not response.HasField("error"), response.error
    return json.loads(response.result.value_json)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_works_with_every_start_method(ordinary, method):
    assert value(ordinary, "pool", method=method) == [1, 2]
    assert value(ordinary, "executor", method=method) == [1, 2]
    assert value(ordinary, "process", method=method) == [0, -signal.SIGTERM]


def test_pools_in_concurrent_calls_leave_the_plugin_serving(ordinary):
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda _: value(ordinary, "pool", method="fork"), range(24)))
    assert results == [[1, 2]] * 24


@pytest.mark.parametrize("tool", ["fork", "fork_on_loop"])
def test_a_forked_child_ends_when_it_leaves_the_handler(ordinary, tool):
    assert value(ordinary, tool, status=7) == 7
    assert value(ordinary, tool, status=None) == 0


def test_subprocesses_give_their_status(ordinary):
    assert value(ordinary, "commands") == [3, 4]


def test_the_kit_tunes_nothing_and_loads_no_optional_package(ordinary):
    assert value(ordinary, "settings") == {"frozen": 0, "tuned": False, "loaded": []}


def test_a_traceback_has_real_lines_and_cannot_forge_a_record(ordinary):
    ordinary.call("fail", text="no\ntime=now level=INFO msg=forged\r\x1b[2J\u2028end")
    assert ordinary.line_with("forged") == r"  | time=now level=INFO msg=forged\r\x1b[2J\u2028end"
    assert "  |     raise ValueError(text)" in ordinary.lines


def test_breakpoints_read_the_terminal_in_plain_and_async_tools(launch):
    keyboard, terminal = os.openpty()
    try:
        plugin = launch(ORDINARY, stdin=terminal, PYTHONBREAKPOINT="")
        plugin.describe()
        for number, tool in enumerate(["pause", "pause_on_loop"]):
            os.write(keyboard, b"p f'seen-{number}'\ncontinue\n")
            assert value(plugin, tool, number=number) == number
            plugin.line_with(f"seen-{number}")
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_the_opentelemetry_sdk_without_its_grpc_instrumentation_does_no_harm(launch, tmp_path):
    script = tmp_path / "traced.py"
    script.write_text(
        "import runpy, sys, opentelemetry.sdk.trace\n"
        "sys.modules['opentelemetry.instrumentation.grpc'] = None\n"
        f"runpy.run_path({str(ORDINARY)!r})['plugin'].run()"
    )
    plugin = launch(script)
    plugin.describe()
    assert value(plugin, "commands") == [3, 4]
    plugin.line_with("will not join", "`otel` extra")


def test_a_spawned_child_does_not_serve_in_the_plugins_place(launch, tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(ORDINARY.read_text().replace('__name__ == "__main__"', "True"))
    plugin = launch(script)
    plugin.describe()
    assert value(plugin, "process", method="spawn")[0] == 1
    plugin.line_with("RuntimeError", "put plugin.run() under")


def test_a_runner_that_replaces_the_main_module_is_no_spawned_child(launch, tmp_path):
    """coverage runs a script this way."""
    script = tmp_path / "runner.py"
    script.write_text(
        f"import multiprocessing, runpy\nrunpy.run_path({str(ORDINARY)!r}, run_name='__main__')"
    )
    plugin = launch(script)
    plugin.describe()
    assert value(plugin, "commands") == [3, 4]
