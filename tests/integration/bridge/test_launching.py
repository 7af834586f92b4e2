"""Starting and stopping plugins."""

import json
import signal
import sys
from pathlib import Path

import psutil
import pytest

from harness import PLUGINS
from harness.bridge import is_gone, plugbridge, plugin
from harness.programs import Program, eventually, free_port


def test_a_plugin_gets_only_the_allowed_environment(serve):
    settings = 'env = { OWN = "${SECRET}!" }\npass_env = ["PASSED"]'
    env = {"SECRET": "s", "PASSED": "p", "LC_TIME": "C", "OTEL_EXPORTER_OTLP_HEADERS": "key=k"}
    bridge = serve(plugin("good", settings=settings), "stdio", env)
    seen = bridge.client().call("good__environment").value()
    assert {name: seen["env"].get(name) for name in [*env, "OWN"]} == {
        "SECRET": None,
        "PASSED": "p",
        "LC_TIME": "C",
        "OTEL_EXPORTER_OTLP_HEADERS": None,
        "OWN": "s!",
    }
    assert (seen["cwd"], seen["stdin"]) == (str(bridge.folder), "/dev/null")
    assert Path(seen["env"]["PLUGBRIDGE_ADDRESS"].removeprefix("unix:")).parent.stat().st_mode & 0o077 == 0


def test_every_way_to_reach_a_plugin_works_with_a_long_tmpdir_and_a_dead_proxy(serve, tmp_path):
    folder = tmp_path / ("t" * 200)
    folder.mkdir()
    proxy, address = f"http://127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    env = {"TMPDIR": str(folder), "http_proxy": proxy, "https_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
    command = [sys.executable, str(PLUGINS / "good.py")]
    config = f"[plugins.tcp]\ncommand = {json.dumps(command)}\ntransport = 'tcp'\n"
    config += plugin("unix", "good") + f"[plugins.running]\naddress = '{address}'"
    with Program(command, {"PLUGBRIDGE_ADDRESS": address}) as running:
        running.line_with("serving")
        client = serve(config, "stdio", env).client()
        for id in ("tcp", "unix", "running"):
            assert client.call(f"{id}__same", text=id).value() == id
        assert len(client.call("tcp__environment").value()["env"]["PLUGBRIDGE_SECRET"]) >= 32


def test_a_failed_launch_says_why(tmp_path):
    (tmp_path / "forgot.py").write_text("")
    (tmp_path / "clash").mkdir()
    (tmp_path / "clash/calendar.py").write_text("from plugbridge_kit import Plugin\nPlugin('mail').run()")
    (tmp_path / "plugbridge.toml").write_text(
        plugin("exits", "unruly", 'env = { MODE = "exit" }')
        + plugin("silent", "unruly", 'env = { MODE = "never-listen" }\nstart_timeout = "500ms"')
        + plugin("other", "unruly", 'env = { MODE = "other-service" }')
        + "[plugins.clash]\npython = 'clash/calendar.py'\n"
        + "[plugins.absent]\ncommand = ['no-such-program']\n[plugins.forgot]\npython = 'forgot.py'"
    )
    done = plugbridge("list", "--json", cwd=tmp_path)
    problems = {each["id"]: each["problem"] for each in json.loads(done.stdout)["plugins"]}
    assert "exited with code 3" in problems["exits"]
    assert "[exits] cannot open the database" in done.stderr
    assert "never listened" in problems["silent"]
    assert "does not serve plugbridge.v1.PluginService" in problems["other"]
    assert "no-such-program: No such file" in problems["absent"]
    assert "hides Python's own calendar module" in problems["clash"]
    assert "plugin.run()" in problems["forgot"]


@pytest.mark.parametrize("ending", ["stdin", signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_bridge(serve, ending):
    mode = "ignore-term" if ending == signal.SIGKILL else ""
    bridge = serve(plugin("unruly", settings=f"env.MODE = '{mode}'"), "stdio")
    client = bridge.client()
    grandchild = psutil.Process(client.call("unruly__spawn").value()["pid"])
    processes = bridge.descendants()
    assert grandchild in processes
    folder = Path(grandchild.environ()["PLUGBRIDGE_ADDRESS"].removeprefix("unix:")).parent
    if ending == "stdin":
        client.close()
    else:
        bridge.process.send_signal(ending)
    assert bridge.wait() == (-ending if ending == signal.SIGKILL else 0)
    eventually(lambda: all(map(is_gone, processes)) and not folder.exists())
