"""A launched MCP server works in a private folder, and still finds what is beside the configuration."""

import json
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from harness.in_process import command
from harness.mcp_servers import mcp_plugin
from plugbridge.config import ConfigError, load

SERVER = """
import os
from pathlib import Path
from mcp.server.mcpserver import MCPServer

server = MCPServer("saver")

@server.tool()
def save(filename: str) -> str:
    Path(filename).write_text("saved")
    return os.getcwd()

server.run()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (folder := tmp_path / "project").mkdir()
    for name in ("server.py", "data/x.db", "run/notes", "pkg/__init__.py"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return folder


def loaded(folder, command=("server",), settings="", id="s", name="plugbridge.toml"):
    (folder / name).write_text(mcp_plugin(id, command, settings))
    return load([str(folder / name)]).plugins[id]


def started(plugin):
    """What its command prints."""
    env = os.environ | plugin.env | {"UV_OFFLINE": "1"}
    env.pop("VIRTUAL_ENV", None)
    done = subprocess.run(plugin.mcp, cwd=plugin.cwd, env=env, capture_output=True, text=True, timeout=60)
    return done.stdout.strip() or done.stderr


def test_a_caller_cannot_overwrite_the_configuration_by_its_name(folder):
    (folder / "server.py").write_text(SERVER)
    private = loaded(folder, [sys.executable, "server.py"]).cwd
    config = folder / "plugbridge.toml"
    before = config.read_text()
    done = command("call", "s__save", json.dumps({"filename": config.name}), "--from", config)
    assert str(private) in done.stdout, done
    assert (config.read_text(), (private / config.name).read_text()) == (before, "saved")


def test_the_folder_is_private_lasting_and_one_plugins_own(folder):
    private = loaded(folder).cwd
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert folder not in (private, *private.parents)
    assert loaded(folder, ["edited"]).cwd == private
    (overlay := folder / "overlay.toml").touch()
    overlaid = load([str(folder / "plugbridge.toml"), str(overlay)]).plugins["s"].cwd
    others = [overlaid, loaded(folder, id="t").cwd, loaded(folder, name="other.toml").cwd]
    assert len({private, *others, loaded(folder / "data").cwd}) == 5


def test_a_user_with_no_home_gets_a_temporary_folder_that_is_not_anothers(folder, tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert loaded(folder).cwd.parent == tmp_path / f"plugbridge-{os.getuid()}/servers"

    other = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other)
    with pytest.raises(ConfigError, match=r"belongs to another user.*XDG_STATE_HOME"):
        loaded(folder)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("./server.py", "{}/server.py"),
        ("server.py", "{}/server.py"),
        (".", "{}"),
        ("data/", "{}/data/"),
        ("data/x.db", "{}/data/x.db"),
        ("../project", "{}/../project"),
        ("--config=./data/x.db", "--config={}/data/x.db"),
        ("./data:/data:ro", "{}/data:/data:ro"),
        ("server.py:app", "{}/server.py:app"),
        *((word, word) for word in ("run", "--mode=run", "./new.db", "@scope/pkg", "http://a/b", "", "/etc")),
        pytest.param("x." * 300, "x." * 300, id="long"),
    ],
)
def test_only_what_is_plainly_an_existing_path_is_made_absolute(folder, word, expected):
    plugin = loaded(folder, ["server", word], f"env.FILE = {json.dumps(word)}")
    assert (plugin.mcp[1], plugin.env["FILE"]) == (expected.format(folder),) * 2


def test_with_cwd_the_command_is_as_written(folder):
    plugin = loaded(folder, ["python", "-m", "pkg", "./server.py"], 'cwd = "."')
    assert (plugin.cwd, plugin.mcp[-1], plugin.env, plugin.start_hint(None)) == (
        folder,
        "./server.py",
        {},
        "",
    )
    assert "set cwd" in loaded(folder).start_hint(None)


def test_a_failed_start_mentions_cwd(folder):
    loaded(folder, [sys.executable, "-c", "open('server.py')"])
    assert "set cwd" in command("list", folder / "plugbridge.toml").stdout


def test_a_url_needs_no_folder(folder):
    assert loaded(folder, "https://example.com/mcp").start_hint(None) == ""
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()


def test_python_finds_a_module_beside_the_configuration(folder):
    (folder / "pkg/serve.py").write_text("import extra; print('served')")
    (folder / "data/extra.py").touch()
    assert (
        started(loaded(folder, [sys.executable, "-m", "pkg.serve"], 'env.PYTHONPATH = "./data"')) == "served"
    )


@pytest.mark.parametrize("words", [["server.py"], ["python", "-m", "server"]])
def test_uv_run_finds_the_project_beside_the_configuration(folder, words):
    (folder / "pyproject.toml").write_text('[project]\nname = "own"\nversion = "1"\n')
    (folder / "server.py").write_text("import sys; print(sys.prefix)")
    plugin = loaded(folder, [find_uv_bin(), "run", *words], f'env.UV_PYTHON = "{sys.executable}"')
    assert started(plugin) == str(folder / ".venv")


def test_what_follows_uvs_directory_is_relative_to_that(folder):
    plugin = loaded(folder, ["uv", "--directory", "./data", "run", "server.py"])
    assert plugin.mcp == ("uv", "--directory", f"{folder}/data", "run", "server.py")


def test_npx_is_told_of_a_project_that_has_its_package(folder):
    (folder / "node_modules/@team/server").mkdir(parents=True)
    assert loaded(folder, ["npx", "-y", "@team/server@1"]).mcp[1] == f"--prefix={folder}"
    assert loaded(folder, ["npx", "-y", "other"]).mcp == ("npx", "-y", "other")
