"""Bundles that MCPB's own tool has made, added with `plugbridge add` and called in their sandboxes."""

import json
import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from harness import LEGACY, MODERN, WAIT
from harness.bridge import Bridge, plugbridge
from harness.packages import package_entry
from harness.programs import environment, needs, needs_node_22
from harness.real_servers import node_modules

# The first run installs the tool and the SDK.
pytestmark = pytest.mark.timeout(600)

SOURCES = Path(__file__).parent / "bundles"
# Nothing but its setting's `sensitive` says that it is a secret.
PHRASE = "plum orchard at dusk"


def option(type, **fields):
    return {"type": type, "title": "A setting", "description": "What it is for", **fields}


SERVERS = {
    "node": {
        "entry_point": "server/index.mjs",
        "mcp_config": {
            "command": "node",
            "args": [
                "${__dirname}/server/index.mjs",
                *("--say", "${user_config.phrase}", "--region", "${user_config.region}"),
                *("--depth=${user_config.depth}", "${user_config.folders}"),
            ],
            "env": {"REGION": "${user_config.region}"},
        },
    },
    "python": {
        "entry_point": "server/main.py",
        "mcp_config": {
            "command": "python",
            "args": ["server/main.py", "${user_config.phrase}"],
            "env": {"PYTHONPATH": "server/lib"},
        },
    },
    "binary": {"entry_point": "bin/server", "mcp_config": {"command": "bin/server", "args": ["bin/word"]}},
}
FIELDS = {
    "node": {
        "tools": [{"name": "launch"}, {"name": "save", "description": "Save a note."}],
        "compatibility": {"runtimes": {"node": ">=18.0.0"}},
        "user_config": {
            "phrase": option("string", sensitive=True),
            "region": option("string"),
            "depth": option("number", default=3, min=1, max=9),
            "folders": option("directory", multiple=True, required=True),
        },
    },
    "python": {"user_config": {"phrase": option("string", sensitive=True, required=True)}},
    "binary": {},
}


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    needs("bwrap")
    path = os.pathsep.join([str(Path(needs_node_22()).parent), os.environ["PATH"]])
    return {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "PATH": path, "PHRASE": PHRASE}


@pytest.fixture(scope="module")
def bundles(tmp_path_factory, env):
    folder = tmp_path_factory.mktemp("bundles")
    tool = node_modules("@anthropic-ai/mcpb", "2.1.2") / ".bin/mcpb"

    def run(*words):
        subprocess.run(words, cwd=folder, env=environment(env), check=True, timeout=4 * WAIT)

    shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
    shutil.copytree(node_modules("@modelcontextprotocol/server", "2.6.0"), folder / "node/node_modules")
    (folder / "binary/bin").mkdir()
    run(needs("cc"), "-o", "binary/bin/server", "binary/server.c")
    (folder / "binary/bin/server").chmod(0o644)  # As on Windows.
    (folder / "binary/bin/word").write_text("compiled")
    for type, server in SERVERS.items():
        about = {"name": type, "version": "1.0.0", "description": "A test", "author": {"name": "plugbridge"}}
        manifest = {"manifest_version": "0.3", "server": {"type": type, **server}} | about | FIELDS[type]
        (folder / type / "manifest.json").write_text(json.dumps(manifest))
        run(tool, "pack", type, f"{type}.mcpb")
    shutil.copy(folder / "binary.mcpb", folder / "signed.mcpb")
    # `--self-signed` does the same, but keeps the key among the tool's own files.
    request = "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"
    run(needs("openssl"), *request, "-keyout", "k", "-out", "c")
    run(tool, "sign", "--cert", "c", "--key", "k", "signed.mcpb")
    assert (folder / "signed.mcpb").read_bytes().endswith(b"MCPB_SIG_END")
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name in "drafts", "notes":
        (folder / name).mkdir()
    return folder


@pytest.fixture(scope="module")
def added(bundles, site, env):
    """What `add` said of each."""
    phrase = "--set", "phrase=${PHRASE}"
    options = {
        "node": (*phrase, "--set", 'folders=["drafts", "notes"]'),
        "python": phrase,
        "binary": (),
        "signed": ("--id", "signed"),
    }
    said = {}
    for name, words in options.items():
        done = plugbridge("add", bundles / f"{name}.mcpb", "--yes", *words, cwd=site, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        said[name] = " ".join((done.stdout + done.stderr).split())
    return said


@pytest.fixture(scope="module")
def bridge(added, site, env):
    with Bridge(site, (site / "plugbridge.toml").read_text(), env=env) as bridge:
        bridge.log.wait(lambda line: "is ready" in line or " ERROR " in line, len(added))
        yield bridge


def text_of(bridge, tool, era=LEGACY):
    result = bridge.client(era).call(tool).result()
    assert not result.get("isError"), result
    return result["content"][0]["text"]


def test_add_grants_the_chosen_folders_and_says_how_to_grant_the_network(added, site):
    entry = tomllib.loads((site / "plugbridge.toml").read_text())["plugins"]["node"]
    assert [site / path for path in entry["sandbox"]["write"]] == [site / "drafts", site / "notes"]
    assert not entry["sandbox"].get("network")
    assert 'network = ["api.example.com"]' in added["node"]
    assert "only the names of its tools" in added["node"]


@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_a_node_bundle_gets_its_settings_and_nothing_for_an_unset_one(bridge, site, era):
    words = ["--say", PHRASE, "--depth=3", str(site / "drafts"), str(site / "notes")]
    assert json.loads(text_of(bridge, "node__launch", era)) == {"words": words, "region": None}


def test_a_bundle_writes_in_the_folder_that_a_setting_names(bridge, site):
    text_of(bridge, "node__save")
    assert (site / "notes/note.txt").read_text() == "saved"


def test_a_tool_that_the_bundle_does_not_list_is_withheld(bridge):
    names = {tool["name"] for tool in bridge.client().request("tools/list").result()["tools"]}
    assert {name for name in names if name.startswith("node")} == {"node__launch", "node__save"}


def test_a_python_bundle_finds_its_files_by_relative_paths_and_gets_no_settings_variable(bridge):
    assert text_of(bridge, "python__greet") == "Hello from Python False"


@pytest.mark.parametrize("id", ["binary", "signed"])
def test_a_binary_that_was_packed_with_no_executable_bit_runs(bridge, id):
    assert text_of(bridge, f"{id}__word") == "compiled"


def test_a_sensitive_argument_is_in_neither_the_log_nor_the_status(bridge):
    text_of(bridge, "node__launch")
    assert bridge.line_with("started with --say")
    assert bridge.line_with("called after --say")
    assert not bridge.lines_with(PHRASE)
    assert PHRASE not in bridge.get("/status")[1]


def test_a_sensitive_argument_is_hidden_when_the_server_fails_to_start(bundles, added, tmp_path, env):
    config = tmp_path / "plugbridge.toml"
    config.write_text(package_entry("python", bundles / "python.mcpb"))
    done = plugbridge("list", config, "--set", f"phrase=refuse {PHRASE}", env=env)
    assert "will not take" in done.stdout + done.stderr
    assert PHRASE not in done.stdout + done.stderr


def test_settings_prints_a_bundles_user_config(added, site, env):
    done = plugbridge("settings", "node", cwd=site, env=env)
    assert done.returncode == 0, done.stderr
    assert "[plugins.node.settings]" in done.stdout
    assert "depth = 3" in done.stdout
    assert PHRASE not in done.stdout


def test_set_gives_a_bundle_a_list_and_a_number(added, site, env):
    words = "--set", 'node:folders=["notes", "drafts"]', "--set", "node:depth=7"
    done = plugbridge("call", "node__launch", *words, cwd=site, env=env)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["words"][2:] == ["--depth=7", str(site / "notes"), str(site / "drafts")]
