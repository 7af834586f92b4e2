"""Scripts with a PEP 723 block get environments of their own."""

import json
import os
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import pytest

from harness import ROOT
from harness.bridge import plugbridge
from harness.docs import blocks

INSTALL_WAIT = 600
pytestmark = pytest.mark.timeout(2 * INSTALL_WAIT)

BODY = """
import importlib.metadata, importlib.util, os, sys
from plugbridge_kit import Plugin

plugin = Plugin("own")

@plugin.tool
def versions(names: list[str]):
    found = {each.metadata["Name"].lower(): each.version for each in importlib.metadata.distributions()}
    has_bridge = bool(importlib.util.find_spec("plugbridge"))
    return {name: found.get(name) for name in names} | {"bridge": has_bridge}

plugin.run()
"""


def script(folder, name, dependencies, more=""):
    (file := folder / f"{name}.py").write_text(
        f"# /// script\n# dependencies = {json.dumps(dependencies)}\n{more}# ///\n{BODY}"
    )
    return file


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """The environments are new, but uv's downloads are those of earlier runs."""
    downloads = os.environ.get("UV_CACHE_DIR", str(ROOT / ".tools/uv-cache"))
    return {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "UV_CACHE_DIR": downloads}


def call(file, cache, *names, **env):
    arguments = json.dumps({"names": names})
    done = plugbridge(
        "call", f"{file.stem}__versions", arguments, "--from", file, env=cache | env, timeout=INSTALL_WAIT
    )
    return done, json.loads(done.stdout or "null")


def test_one_bridge_serves_plugins_that_contradict_each_other_and_the_bridge(serve, tmp_path, cache):
    script(tmp_path, "old", ["protobuf<5", "pydantic<2.8", "plugbridge-kit"])
    script(tmp_path, "middle", ["protobuf>=6,<7", "pydantic>=2.9,<2.11"])
    config = "".join(f'[plugins.{id}]\npython = "{id}.py"\nreplicas = 2\n' for id in ("old", "middle"))
    bridge = serve(config, folder=tmp_path, env=cache)
    bridge.line_with("is ready", count=4, within=INSTALL_WAIT)
    client = bridge.client()
    old, middle = (
        client.call(f"{id}__versions", names=["protobuf", "pydantic", "mcp"]).value()
        for id in ("old", "middle")
    )
    assert (old["protobuf"][:2], middle["protobuf"][:2], version("protobuf")[:2]) == ("4.", "6.", "7.")
    assert (old["pydantic"][:4], middle["pydantic"][:5]) == ("2.7.", "2.10.")
    assert (old["mcp"], old["bridge"]) == (None, False)
    assert len(bridge.lines_with("Installing the dependencies")) == 2, "replicas share one installation"


def test_the_manuals_script_works_and_its_second_start_needs_no_network(tmp_path, cache):
    (file := tmp_path / "report.py").write_text(blocks(ROOT / "docs/authors/dependencies.md", "python")[0])
    command = ["call", "report__table", '{"rows": [["a", "b"]]}', "--from", file]
    first = plugbridge(*command, env=cache, timeout=INSTALL_WAIT)
    assert (first.stdout, "[report] Resolved" in first.stderr) == ("a  b\n", True)

    file.write_text(file.read_text() + "\n# An edit outside the block.\n")
    second = plugbridge(*command, env=cache | {"UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "empty")})
    assert (second.stdout, second.stderr) == ("a  b\n", "")

    file.write_text(file.read_text().replace("protobuf<6", "protobuf<5"))
    third = plugbridge(*command, env=cache | {"UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "empty")})
    assert third.returncode == 1
    assert "could not install its dependencies" in third.stderr


def test_a_conflict_is_reported_in_the_resolvers_words(tmp_path, cache):
    done = plugbridge("list", script(tmp_path, "ancient", ["pydantic<2"]), env=cache, timeout=INSTALL_WAIT)
    assert done.returncode == 1
    assert "could not install its dependencies" in done.stdout
    assert "pydantic<2" in done.stdout
    assert "unsatisfiable" in done.stdout


def test_the_otel_extra_comes_with_export(tmp_path, cache, receiver):
    endpoint, traces, _ = receiver
    file = script(tmp_path, "traced", ["protobuf<7"])
    assert call(file, cache, "opentelemetry-sdk")[1]["opentelemetry-sdk"] is None
    assert call(file, cache, "opentelemetry-sdk", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)[1][
        "opentelemetry-sdk"
    ]
    assert "plugin.own.tool.versions" in str(traces)


def write_wheel(folder):
    """A package that needs the kit."""
    folder.mkdir()
    with zipfile.ZipFile(folder / "only_on_loopback-1-py3-none-any.whl", "w") as wheel:
        facts = "Metadata-Version: 2.1\nName: only-on-loopback\nVersion: 1\nRequires-Dist: plugbridge_kit\n"
        wheel.writestr("only_on_loopback-1.dist-info/METADATA", facts)
        wheel.writestr(
            "only_on_loopback-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        wheel.writestr("only_on_loopback-1.dist-info/RECORD", "")


def test_no_index_is_asked_for_our_own_names_and_installing_is_not_timed(tmp_path, cache):
    """The script names them, and so does a package that it needs. Its index is slower than start_timeout."""
    asked = []
    write_wheel(tmp_path / "only-on-loopback")

    class Index(SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if self.path == "/only-on-loopback/":
                threading.Event().wait(9)
            super().do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Index, directory=tmp_path)) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        more = f'# [[tool.uv.index]]\n# url = "http://127.0.0.1:{index.server_port}"\n'
        script(tmp_path, "named", ["only-on-loopback", "PlugBridge>=0.1", "plugbridge-kit[jwt]"], more)
        (config := tmp_path / "named.toml").write_text(
            '[plugins.named]\npython = "named.py"\nstart_timeout = 8'
        )
        done, found = call(config, cache, "only-on-loopback", "pyjwt", "plugbridge-kit")
        index.shutdown()
    assert found and (found["only-on-loopback"], bool(found["pyjwt"]), found["plugbridge-kit"]) == (
        "1",
        True,
        None,
    ), done
    assert "/only-on-loopback/" in asked
    assert [path for path in asked if "plugbridge" in path.lower()] == []


def test_a_source_beside_the_script_is_used(tmp_path, cache):
    write_wheel(tmp_path / "wheels")
    more = '# tool.uv.sources.only-on-loopback.path = "wheels/only_on_loopback-1-py3-none-any.whl"\n'
    done, found = call(script(tmp_path, "local", ["only-on-loopback"], more), cache, "only-on-loopback")
    assert found and found["only-on-loopback"] == "1", done


def test_a_finished_environment_needs_no_lock_and_is_first_on_the_path(tmp_path, cache):
    file = script(tmp_path, "prepared", ["protobuf<7"])
    tool = 'plugin.add_tool("path", lambda: os.environ["PATH"])\nplugin.run()'
    file.write_text(file.read_text().replace("plugin.run()", tool))
    assert call(file, cache)[0].returncode == 0
    # Root may write to a read-only folder, but nobody can open a folder as a file.
    (lock,) = Path(cache["XDG_CACHE_HOME"]).glob("plugbridge/environments/prepared-*.lock")
    lock.unlink()
    lock.mkdir()
    done = plugbridge("call", "prepared__path", "--from", file, env=cache)
    assert done.stdout == f"{lock.with_suffix('')}/bin:{os.environ['PATH']}\n", done


def test_an_unwritable_cache_names_the_variable_that_moves_it(tmp_path):
    file = script(tmp_path, "homeless", ["protobuf<7"])
    done = plugbridge("list", file, env={"XDG_CACHE_HOME": str(file)})
    assert done.returncode == 1
    assert "set XDG_CACHE_HOME to a writable folder" in done.stdout
