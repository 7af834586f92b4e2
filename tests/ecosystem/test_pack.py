"""`plugbridge pack` starts the plugin from what it packs, and keeps nothing of the author's."""

import json
import os
import zipfile

import pytest

from harness.bridge import plugbridge
from harness.packages import sha256_of
from harness.programs import needs

PLUGIN = """
import json, os, pathlib
from pydantic import BaseModel, SecretStr
from plugbridge_kit import Plugin

class Settings(BaseModel):
    token: SecretStr

plugin = Plugin("Notes Plugin", version="1.0", settings=Settings)
pathlib.Path("written-at-start").touch()

@plugin.tool(description={description}, credentials=["tracker"])
def look() -> str:
    return ""

plugin.run()
"""
SERVER = """
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (method === "initialize") globalThis.client = params.capabilities;
  const tool = (name) => ({ name, description: "Tell.", inputSchema: { type: "object" } });
  const result = {
    initialize: {
      protocolVersion: "2025-06-18",
      capabilities: { tools: {} },
      serverInfo: { name: "teller", version: "2.0.0" },
    },
    "tools/list": { tools: [tool("tell"), ...(globalThis.client?.sampling ? [tool("ask")] : [])] },
    "tools/call": { content: [{ type: "text", text: require("./lib/word.js") + process.argv[2] }] },
  }[method];
  const answer = result ? { result } : { error: { code: -32601, message: "no" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
"""


@pytest.fixture
def run(tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path / ".cache"), "XDG_STATE_HOME": str(tmp_path / ".state")}
    return lambda *arguments, **options: plugbridge(*arguments, env=env, cwd=tmp_path, **options)


def project(folder, description='"Look."', recipe='python = "plugin.py"', **files):
    folder.mkdir()
    files = {"plugin.py": PLUGIN.format(description=description), "plugbridge-package.toml": recipe} | files
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


def manifest_in(file):
    with zipfile.ZipFile(file) as archive:
        return json.loads(archive.read("plugbridge-package.json")), archive.namelist()


def test_a_plugin_with_required_settings_packs_to_the_same_bytes_with_or_without_them(tmp_path, run):
    recipe = 'python = "plugin.py"\nfiles = ["*"]'
    first, second = (project(tmp_path / name, recipe=recipe) for name in ("first", "second"))
    file = first / "Notes-Plugin-1.0.zip"
    with zipfile.ZipFile(file, "w") as earlier:
        earlier.writestr("plugbridge-package.json", "{}")
    done = run("pack", first)
    assert "replaces another Notes-Plugin-1.0.zip" in done.stderr
    assert f"plugbridge add {file} --sha256 {sha256_of(file)}" in done.stdout
    assert "the tool look is left out" not in done.stderr
    manifest, names = manifest_in(file)
    assert names == ["plugbridge-package.json", "plugin.py"]
    assert manifest["settings"]["required"] == ["token"]
    assert manifest["credentials"] == [{"name": "tracker"}]

    (second / "plugin.py").chmod(0o600)
    os.utime(second / "plugin.py", (0, 0))
    (second / file.name).write_bytes(file.read_bytes())
    done = run("pack", second, "--set", "token=a-secret-value", umask=0o077)
    assert "Left out Notes-Plugin-1.0.zip, which is a package." in done.stderr
    assert "Warning" not in done.stderr
    assert (done.returncode, sha256_of(second / file.name)) == (0, sha256_of(file))


@pytest.mark.parametrize(
    ("description", "problem"),
    [
        ('pathlib.Path("words.txt").read_text()', "add that to `files`"),
        ("os.getcwd()", "tool look: description"),
        ("GIVEN", "puts the value of --set token in"),
    ],
)
def test_a_plugin_that_would_not_work_or_would_leak_is_not_packed(tmp_path, run, description, problem):
    folder = project(tmp_path / "notes", description, **{"words.txt": "Look."})
    given = 'import os\nGIVEN = os.environ["PLUGBRIDGE_SETTINGS"]\n'
    (folder / "plugin.py").write_text(given + (folder / "plugin.py").read_text())
    before = sorted(folder.iterdir())
    done = run("pack", folder, "--set", "token=a-secret-value")
    assert done.returncode == 1
    assert problem in done.stderr
    assert "a-secret-value" not in done.stderr
    assert sorted(folder.iterdir()) == before


def test_a_node_mcp_server_is_packed_with_its_settings_and_all_its_tools(tmp_path, run):
    needs("node")
    needs("bwrap")
    recipe = (
        'mcp = ["node", "server.js", "${settings.who}"]\nfiles = ["lib"]\n'
        '[settings.who]\ntype = "string"\nrequired = true'
    )
    files = {"server.js": SERVER, "lib/word.js": 'module.exports = "hello "'}
    done = run("pack", project(tmp_path / "teller", recipe=recipe, **files))
    assert done.returncode == 0, done.stderr
    file = tmp_path / "teller/teller-2.0.0.zip"
    assert list(manifest_in(file)[0]["catalog"]["tools"]) == ["ask", "tell"]
    assert run("add", "--yes", file, "--set", "who=operator").returncode == 0
    assert "hello operator" in run("call", "teller__tell").stdout


def test_a_python_mcp_server_is_packed_with_its_lock_and_its_credential(tmp_path, run):
    server = (
        '# /// script\n# requires-python = ">=3.11"\n# dependencies = ["mcp<2"]\n# ///\n'
        "import os\nfrom mcp.server.fastmcp import FastMCP\n"
        'os.environ["TRACKER_TOKEN"]\nserver = FastMCP("tracker")\n'
        'server.tool("look", description="Look.")(lambda: "seen")\nserver.run()\n'
    )
    recipe = 'mcp = ["python", "server.py"]\nversion = "3"\ncredentials = { tracker = "TRACKER_TOKEN" }'
    done = run("pack", project(tmp_path / "tracker", recipe=recipe, **{"server.py": server}), timeout=300)
    assert done.returncode == 0, done.stderr
    manifest, names = manifest_in(tmp_path / "tracker/tracker-3.zip")
    assert names == ["plugbridge-package.json", "plugbridge-requirements.txt", "server.py"]
    assert manifest["credentials"] == [{"name": "tracker", "variable": "TRACKER_TOKEN"}]
    assert list(manifest["catalog"]["tools"]) == ["look"]
