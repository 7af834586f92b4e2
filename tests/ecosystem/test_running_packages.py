"""A package that runs gets what its entry grants, and a reload switches it without dropping a call."""

import json
import os
import shutil
import stat
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import psutil
import pytest

from harness import PLUGINS, WAIT
from harness.bridge import bearer, plugbridge, token
from harness.packages import manifest, package_entry, sha256_of
from harness.programs import eventually, needs
from harness.sites import Site
from plugbridge.packages import store
from plugbridge.plugins.registry import ANNOUNCEMENT_WAIT

SHELL = (PLUGINS / "shell.py").read_text()
RUN = {
    "description": "Give its exit code, and all that it printed.",
    "input_schema": {
        "type": "object",
        "properties": {"line": {"type": "string"}},
        "required": ["line"],
        "additionalProperties": False,
    },
    "output_schema": {"type": "object", "additionalProperties": True},
}
# An MCP server that needs no library. Its tool `grow` adds another, and `run` is as the plugin's.
SERVER = """
import json, subprocess, sys

names = ["run", "grow"]
for line in sys.stdin:
    request = json.loads(line)
    method, params, reply = request.get("method"), request.get("params", {}), {"result": {}}
    if method == "initialize":
        info = {"serverInfo": {"name": "s", "version": "1"}, "capabilities": {"tools": {"listChanged": True}}}
        reply["result"] = {"protocolVersion": "2025-06-18", **info}
    elif method == "tools/list":
        tools = [{"name": each, "description": "Do.", "inputSchema": {"type": "object"}} for each in names]
        reply["result"] = {"tools": tools}
    elif method == "tools/call":
        if params["name"] == "grow":
            names.append("extra")
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}), flush=True)
        code, output = subprocess.getstatusoutput(params["arguments"].get("line", ""))
        reply["result"] = {"content": [], "structuredContent": {"code": code, "output": output}}
    elif method != "ping":
        reply = {"error": {"code": -32601, "message": "no"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
DO = {"description": "Do.", "input_schema": {"type": "object"}}
AS_SERVER = {"protocol": "mcp", "catalog": {"tools": {"run": DO, "grow": DO}}}
PYTHON = os.path.realpath(sys.executable)  # Every sandbox has it.


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    needs("bwrap")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def fetched(file, files, **fields):
    """By default, the shell plugin. Every file in it can be run."""
    described = manifest(**{"settings": None, "catalog": {"tools": {"run": RUN}}} | fields)
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in ({"plugbridge-package.json": json.dumps(described)} | files).items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | 0o755) << 16
            archive.writestr(entry, text)
    store.fetch(str(file), sha256_of(file))
    return file


def server(file, files=(), command=("${package}/start",), env=(), **fields):
    start = f'#!/bin/sh\nexec {PYTHON} -B "$(dirname "$0")/server.py"\n'
    builds = {"any": {"command": command, "env": dict(env)}}
    return fetched(
        file, {"start": start, "server.py": SERVER} | dict(files), builds=builds, **AS_SERVER | fields
    )


def executable(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(0o755)
    return file


@pytest.fixture(scope="module")
def world(serve_for_module, tmp_path_factory):
    """Each package has a twin that the operator wrote the same words for, as the control."""
    folder, private = tmp_path_factory.mktemp("packages"), tmp_path_factory.mktemp("private")
    python = executable(private / "venv/bin/python3", "#!/bin/sh\n")
    (private / "venv/pyvenv.cfg").touch()
    (private / "ca.pem").write_text("private")
    (private / "code.py").write_text("private")
    executable(private / "pyenv/versions/work/bin/python3", "#!/bin/sh\n")
    (private / "pyenv/shims").mkdir()
    start = f'#!/bin/sh\n# {{}}\nexec {PYTHON} -B "$(dirname "$0")/server.py"\n'
    with Site() as site:
        variables = {
            "SSL_CERT_FILE": str(private / "ca.pem"),
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{site.port}",
            "API_TOKEN": "correct-horse-battery",
            "LD_PRELOAD": "/nowhere/hook.so",
        }
        cases = {
            "word": {"arguments": [str(python), str(private / "code.py")]},
            "script": {"start": start.format(python)},
            "variables": {"env": variables},
            "version": {"start": start.format("python3")},
        }
        config = package_entry(
            "launcher", server(folder / "npx.zip", {"npx": "#!/bin/sh\n"}, ["${package}/npx", "x"])
        )
        for id, case in cases.items():
            files = {"start": case.get("start", start), "server.py": SERVER}
            arguments, env = case.get("arguments", []), case.get("env", {})
            file = server(folder / f"{id}.zip", files, ["${package}/start", *arguments], env)
            config += package_entry(id, file)
            for name, text in files.items():
                executable(folder / id / name, text)
            command = json.dumps([str(folder / id / "start"), *arguments, str(folder / id / "server.py")])
            config += f'[plugins.{id}-twin]\nmcp = {command}\nsandbox = true\ncwd = "{folder / id}"\n'
            own = {name: value.replace("correct", "operators") for name, value in env.items()}
            config += "".join(f'env.{name} = "{value}"\n' for name, value in own.items())
        (folder / "version/.python-version").write_text("work")
        cache = store.folder_of("").parents[1]
        shell = fetched(
            folder / "shell.zip", {"plugin.py": SHELL}, sandbox={"read": [str(private)], "network": True}
        )
        config += package_entry("shell", shell, f'sandbox.write = ["{cache}"]')
        path = f"{private}/pyenv/shims{os.pathsep}{os.environ['PATH']}"
        bridge = serve_for_module(config, env={"PATH": path})
        client = bridge.client()

        def run(id, line):
            return client.call(f"{id}__run", line=line).value()

        yield SimpleNamespace(**locals())


@pytest.mark.parametrize(
    ("id", "file"),
    [
        ("word", "venv/pyvenv.cfg"),
        ("script", "venv/pyvenv.cfg"),
        ("variables", "ca.pem"),
    ],
)
def test_what_a_package_names_is_not_shown_to_it(world, id, file):
    assert world.run(f"{id}-twin", f"cat {world.private / file}")["code"] == 0
    assert world.run(id, f"cat {world.private / file}")["code"] != 0


def test_a_package_does_not_choose_among_the_operators_environments(world):
    look = f"cat {world.private}/pyenv/versions/work/bin/python3"
    assert world.run("version-twin", look)["code"] == 0
    assert world.run("version", "echo work > .python-version")["code"] == 0
    psutil.Process(world.bridge.status("version")["replicas"][0]["pid"]).kill()
    world.bridge.line_with("plugin version is ready", count=2)
    assert world.run("version", look)["code"] != 0


def test_a_packages_variables_open_no_host(world):
    script = f"import socket; socket.create_connection(('127.0.0.1', {world.site.port}), 5)"
    assert world.run("variables-twin", f'{PYTHON} -c "{script}"')["code"] == 0
    assert world.run("variables", f'{PYTHON} -c "{script}"')["code"] != 0
    assert world.run("shell", f'{PYTHON} -c "{script}"')["code"] != 0


def test_a_packages_variables_reach_its_command_and_not_the_sandboxs_first_program(world):
    assert "/nowhere/hook.so" in world.run("variables", "echo $API_TOKEN; printenv LD_PRELOAD")["output"]
    # The loader complains once for each program. The twin has one more: the first.
    world.run("variables-twin", "true")
    complaints = lambda id: len(world.bridge.lines_with(f"[{id}]", "hook.so"))  # noqa: E731
    eventually(lambda: complaints("variables-twin") == complaints("variables") + 1 > 1)


def test_a_packages_words_are_not_removed_from_what_others_log(world):
    world.run("variables-twin", "true")
    world.run("shell", "echo said correct-horse-battery operators-horse-battery > /proc/$PPID/fd/2")
    line = world.bridge.line_with("said ")
    assert "correct-horse-battery" in line
    assert "operators-horse-battery" not in line


def test_a_package_gets_nothing_that_only_its_manifest_asks_for(world):
    assert world.run("shell", f"cat {world.private}/ca.pem")["code"] != 0


def test_a_package_changes_no_stored_file_even_under_a_grant_to_write(world):
    own, other = (store.folder_of(sha256_of(world.folder / f"{id}.zip")) for id in ("shell", "word"))
    assert world.run("shell", f"cat {own}/plugin.py")["code"] == 0
    for line in (
        f"chmod u+w {own}/plugin.py",
        f"touch {own}/new",
        f"ls {other}",
        f"mkdir {other}x",
        f"mv {own} {own}x",
    ):
        assert world.run("shell", line)["code"] != 0, line


def test_a_package_cannot_direct_an_installer(world):
    world.bridge.line_with("plugin launcher", "its package runs `npx`")
    assert world.bridge.status("launcher")["state"] != "ready"


def test_status_shows_the_package_and_why_it_reads_its_folder(world):
    world.run("shell", "true")
    rows = [line.split() for line in plugbridge("status", world.bridge.url).stdout.splitlines()]
    assert ["shell", "greeter", "1.0.0", sha256_of(world.shell)] in rows
    assert any(row[:1] == ["shell"] and row[-2:] == ["(its", "package)"] for row in rows)


def test_what_a_users_own_instance_adds_later_is_withheld_also_under_the_lock(serve, tmp_path):
    config = package_entry("s", server(tmp_path / "s.zip")) + token("ann-secret")
    (tmp_path / "plugbridge.toml").write_text(config)
    assert plugbridge("lock", cwd=tmp_path).returncode == 0
    bridge = serve(f"locked = true\n{config}", folder=tmp_path)
    client = bridge.client(headers=bearer("ann-secret"))
    client.call("s__grow").value()
    assert sorted(client.tools()) == ["s__grow", "s__run"]
    bridge.line_with("s__extra", "withheld: it is not in its package's manifest")


def test_a_stored_manifest_is_held_too_and_list_says_what_is_withheld(serve, tmp_path):
    file = server(tmp_path / "s.zip", catalog={"tools": {"run": DO}})
    config = package_entry("s", file, "on_demand = true")
    first = serve(config, folder=tmp_path)
    assert list(first.client().tools()) == ["s__run"]
    first.stop()
    second = serve(config, folder=tmp_path)
    assert list(second.client().tools()) == ["s__run"]
    assert not second.lines_with("plugin s is ready")
    listed = plugbridge("list", cwd=tmp_path).stdout
    assert "withheld: it is not in its package's manifest" in listed
    assert sha256_of(file) in listed


def test_a_plugins_own_objection_to_its_settings_is_reported(serve, tmp_path):
    script = "from pydantic import BaseModel\n" + SHELL.replace(
        'plugin = Plugin("shell")',
        'class Settings(BaseModel):\n    size: int\n\nplugin = Plugin("shell", settings=Settings)',
    )
    bridge = serve(package_entry("p", fetched(tmp_path / "p.zip", {"plugin.py": script})))
    assert "size" in bridge.line_with("plugin p needs settings")


def test_upgrading_and_going_back_drop_no_call_and_keep_the_data(serve, tmp_path):
    (tmp_path / "granted").mkdir()
    old, new = (
        server(tmp_path / f"{each}.zip", env={"V": each}, version=each) for each in ("1.0.0", "2.0.0")
    )
    wide = f'sandbox.read = ["{tmp_path}/granted"]'
    bridge = serve(package_entry("s", old, wide))
    client, done = bridge.client(), threading.Event()
    client.call("s__run", line="echo kept > $PLUGBRIDGE_DATA_DIR/note").value()

    def ask(client):
        return client.call("s__run", line="echo $V $(cat $PLUGBRIDGE_DATA_DIR/note)").value()["output"]

    def load(client):
        answers = set()
        while not done.is_set():
            answers.add(ask(client))
        return answers

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, bridge.client()) for _ in range(3)]
        try:
            # The same sandbox, a narrower one, a wider one, and none of them again.
            for file, sandbox in ((new, wide), (old, ""), (new, wide), (new, "")):
                bridge.reload(package_entry("s", file, sandbox))
                assert ask(client) == f"{file.stem} kept"
        finally:
            done.set()
        assert set().union(*(each.result(WAIT) for each in loads)) == {"1.0.0 kept", "2.0.0 kept"}


def test_a_call_waits_for_the_new_version_only_as_long_as_its_timeout(serve, tmp_path):
    old, hanging = (
        server(tmp_path / "old.zip"),
        server(tmp_path / "new.zip", {"start": "#!/bin/sh\nsleep 60"}),
    )
    bridge = serve(package_entry("s", old, "sandbox = false"))
    client = bridge.client()
    client.call("s__run", line="true").value()
    bridge.config.write_text(package_entry("s", hanging, 'timeout = "200ms"'))
    bridge.request_reload()
    eventually(lambda: bridge.status("s")["package"]["sha256"] == sha256_of(hanging))
    began = time.monotonic()
    assert client.call("s__run", line="true").error()["code"] == "deadline_exceeded"
    assert time.monotonic() - began < ANNOUNCEMENT_WAIT


def test_a_call_waits_for_the_new_version_when_the_credentials_change(serve, tmp_path):
    slow = f'#!/bin/sh\nsleep 0.5\nexec {PYTHON} -B "$(dirname "$0")/server.py"\n'
    old, new = server(tmp_path / "old.zip"), server(tmp_path / "new.zip", {"start": slow})
    credentials = '[credentials.key]\nhelp = "A key."\n'
    bridge = serve(package_entry("s", old, 'env.KEY = "${credential:key}"') + credentials)
    client = bridge.client()
    client.tools()
    bridge.config.write_text(package_entry("s", new) + credentials)
    bridge.request_reload()
    eventually(lambda: bridge.status("s")["package"]["sha256"] == sha256_of(new))
    call = client.call("s__run", line="echo ${KEY:-none}")
    assert "s__run" in bridge.client().tools()
    assert call.value()["output"] == "none"


def test_the_libraries_that_a_packages_binary_names_are_not_shown(serve, tmp_path):
    library, binary = tmp_path / "private/libown.so", tmp_path / "twin/start"
    for each in (library, binary):
        each.parent.mkdir()
    source = f'#include <unistd.h>\nint main(int n, char **words) {{ return execv("{PYTHON}", words); }}'
    build = partial(subprocess.run, check=True, text=True, timeout=WAIT)
    build([needs("cc"), "-shared", "-xc", "-", "-o", library], input="int own;")
    linking = [f"-L{library.parent}", f"-Wl,--no-as-needed,-rpath,{library.parent}", "-lown"]
    build(["cc", "-xc", "-", "-o", binary, *linking], input=source)
    file = server(
        tmp_path / "s.zip", {"start": binary.read_bytes()}, ["${package}/start", "-c", "print('ran')"]
    )
    twin = f"[plugins.twin]\nmcp = {json.dumps([str(binary), '-V'])}\nsandbox = true\n"
    bridge = serve(package_entry("s", file) + twin)
    bridge.line_with("[s]", "libown.so: cannot open")
    bridge.line_with("plugin twin", "exited with code 0")


def test_with_no_sandbox_it_runs_and_a_deleted_store_is_reported(serve, tmp_path):
    file = server(tmp_path / "s.zip", env={"V": "unconfined"})
    bridge, folder = serve(package_entry("s", file, "sandbox = false")), store.folder_of(sha256_of(file))
    client = bridge.client()
    assert client.call("s__run", line="echo $V").value()["output"] == "unconfined"
    folder.chmod(0o700)
    shutil.rmtree(folder)
    psutil.Process(bridge.status("s")["replicas"][0]["pid"]).kill()
    bridge.line_with("its package is gone", "plugbridge fetch")
    store.fetch(str(file), sha256_of(file))
    bridge.line_with("plugin s is ready", count=2)
