"""The loop of editing and debugging."""

import json
import os
import pty
import select
import signal
import subprocess
import sys

import psutil
import pytest

from harness import WAIT
from harness.bridge import COMMAND, is_gone
from harness.programs import environment, eventually

STOPS = """
import os
from plugbridge_kit import Plugin

plugin = Plugin("stops")

@plugin.tool(timeout=0.01)
def plain(number: int):
    breakpoint()
    return f"plain gave {number}"

@plugin.tool(timeout=0.01)
async def on_loop(number: int):
    breakpoint()
    return f"on_loop gave {number}"

plugin.run()
"""
# Makes the terminal its own, as a shell would, so that only the foreground group may read it.
ON_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.fixture
def debug(tmp_path):
    (tmp_path / "stops.py").write_text(STOPS)
    (tmp_path / "plugbridge.toml").write_text('[plugins.stops]\npython = "stops.py"\nprobe_interval = "10ms"')
    terminal, theirs = pty.openpty()
    started = []

    def read_until(text):
        seen = ""
        while text not in seen:
            assert select.select([terminal], [], [], WAIT)[0], seen
            seen += os.read(terminal, 4096).decode()
        return seen

    def start(tool):
        command = [sys.executable, "-c", ON_TERMINAL, *COMMAND, "call", "--debug", tool, '{"number": 20}']
        started.append(subprocess.Popen(command, stdin=theirs, cwd=tmp_path, env=environment()))
        read_until("(Pdb)")
        return started[0], terminal, read_until

    yield start
    for process in started:
        process.kill()
        process.wait(WAIT)
    os.close(terminal)
    os.close(theirs)


@pytest.mark.parametrize("tool", ["plain", "on_loop"])
def test_a_breakpoint_has_the_terminal_and_no_deadline(debug, tool):
    process, terminal, read_until = debug(f"stops__{tool}")
    os.write(terminal, b"import time; time.sleep(0.3); print(number + 22)\n")
    printed = read_until("42")
    os.write(terminal, b"continue\n")
    assert "missed a health probe" not in printed + read_until(f"{tool} gave 20")
    assert process.wait(WAIT) == 0


def test_a_plugin_at_a_breakpoint_does_not_outlive_a_killed_command(debug):
    process, _, _ = debug("stops__on_loop")
    children = psutil.Process(process.pid).children()
    assert children
    process.send_signal(signal.SIGKILL)
    eventually(lambda: all(map(is_gone, children)))


SERVER = """
import pkgutil, pkg
from plugbridge_kit import Plugin
from pkg.words import WORD

plugin = Plugin("pkg")
plugin.add_tool("word", lambda: [WORD, *sorted(each.name for each in pkgutil.iter_modules(pkg.__path__))])
plugin.run()
"""


def test_watch_names_further_files_and_a_plugin_with_none_gets_a_warning(serve, tmp_path):
    folder = tmp_path / "odd [name]"
    (package := folder / "src/pkg").mkdir(parents=True)
    for name, text in {"__init__": "", "server": SERVER, "words": "WORD = 'old'"}.items():
        (package / f"{name}.py").write_text(text)
    config = f'[plugins.pkg]\ncommand = {json.dumps([sys.executable, "-m", "pkg.server"])}\ncwd = "src"\n'
    bridge = serve(config, flags=["--watch"], folder=folder)
    bridge.line_with("WARNING plugin pkg: its command names none of its source files", "add watch")
    client = bridge.client()

    bridge.config.write_text(config + 'watch = ["src/**", "typo/*.py"]')
    bridge.line_with("typo/*.py matches no file")
    bridge.line_with("INFO reloaded")
    (package / "words.py").write_text("WORD = 'newer'")
    bridge.line_with("INFO reloaded", count=2)
    assert json.loads(client.call("pkg__word").value()) == ["newer", "server", "words"]
    (package / "added.py").touch()
    bridge.line_with("INFO reloaded", count=3)
    assert len(bridge.lines_with("plugin pkg is ready")) >= 3


def test_a_packages_launcher_does_not_count_as_its_source(serve, tmp_path):
    (launcher := tmp_path / ".venv/bin/report").parent.mkdir(parents=True)
    (tmp_path / ".venv/pyvenv.cfg").touch()
    launcher.write_text(f"#!{sys.executable}\nfrom plugbridge_kit import Plugin\nPlugin('report').run()")
    launcher.chmod(0o755)
    bridge = serve('[plugins.report]\ncommand = [".venv/bin/report"]', flags=["--watch"], folder=tmp_path)
    bridge.line_with("WARNING plugin report: its command names none of its source files")
