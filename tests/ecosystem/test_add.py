"""`plugbridge add` and `remove`. Where no process is needed, they run in the test's own."""

import json
import os
import pty
import resource
import select
import signal
import stat
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from harness import WAIT
from harness.bridge import plugbridge
from harness.packages import GREET, sha256_of, write_package
from harness.programs import environment, eventually, needs
from harness.publisher import Publisher
from plugbridge.cli import main
from plugbridge.config import load

FILE = Path("plugbridge.toml")
TEXT, SECRET = {"type": "string"}, {"type": "string", "writeOnly": True}
SERVER = {"protocol": "mcp", "catalog": {}}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    needs("bwrap")
    for name in ("project", "home"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("plugbridge.telemetry.log.configure", lambda level: None)
    return tmp_path / "project"


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def package(version="1.0.0", **fields):
    return write_package(Path(f"../{version}.zip").resolve(), version=version, **fields)


def schema(required=(), **properties):
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def entry(id="greeter"):
    return tomllib.loads(FILE.read_text())["plugins"][id]


def given():
    return load([]).plugins["greeter"].settings.values


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_added_package_runs_and_removing_it_says_what_is_left():
    FILE.write_text(original := "# Mine.\nheartbeat = '5s'  # Short.\n")
    source = package(settings=schema(greeting=SECRET))
    assert "greet [read-only] Greet." in run("add", source, "--yes", "--set", "greeting=Ahoy ${HOME}")
    called = plugbridge("call", "greeter__greet")
    assert called.stdout == "Ahoy ${HOME}\n", called.stderr
    left = run("remove", "greeter")
    assert FILE.read_text() == original
    for label in ("its data", "a secret", "the package, which other configurations may use"):
        assert Path(left.partition(f"{label}: ")[2].splitlines()[0]).exists()


def test_it_suggests_a_fetch_only_if_there_is_something_to_install():
    assert "plugbridge fetch" not in run("add", package(), "--yes")
    program = package("2.0.0", builds={"any": {"command": ["sh", "${package}/plugin.py"]}})
    assert "plugbridge fetch" not in run("add", program, "--yes")
    files = {"plugin.py": "", "plugbridge-requirements.txt": f"six==1.16.0 --hash=sha256:{'0' * 64}\n"}
    assert "plugbridge fetch" in run("add", package("3.0.0", files=files), "--yes")


def test_with_no_terminal_it_shows_everything_as_text_and_changes_nothing(project):
    forged = "Nice.\n\nSandbox\n  none\x1b[2J\u202e" + "x" * 100_000
    catalog = {"tools": {"greet": GREET | {"description": forged}}, "instructions": forged}
    shown = run("add", package(catalog=catalog, sandbox={"network": True}), code=1)
    assert "it may connect to any host" in shown
    assert "give --yes" in shown
    assert shown.splitlines().count("Sandbox") == 1
    assert shown.replace("\n", "").isprintable()
    assert len(shown) < 10_000
    assert not files(project)
    assert not list(project.parent.glob("cache/plugbridge/packages/*/*"))


def test_secrets_go_to_private_files_and_references_stay_references(monkeypatch):
    monkeypatch.setenv("TOKEN", "from-variable")
    settings = schema(a=SECRET, b=SECRET, c=SECRET, url=TEXT, pin={"type": "integer", "writeOnly": True})
    source = package(settings=settings, sandbox={"network": ["${settings.url}"]})
    url = "postgres://ada:hunter22@db.example.com/shop"
    sets = ["a=swordfish", "b=${TOKEN}", "c=${UNSET_HERE}", f"url={url}", "pin=7654321"]
    arguments = "add", source, "--yes", *(f"--set={each}" for each in sets)
    shown = run(*arguments)
    for secret in ("swordfish", "hunter22", "from-variable", "7654321"):
        assert secret not in shown + FILE.read_text()
    assert entry()["sandbox"] == {"network": ["db.example.com:5432"]}
    monkeypatch.setenv("UNSET_HERE", "later")
    assert given() == {"a": "swordfish", "b": "from-variable", "c": "later", "url": url, "pin": "7654321"}
    assert {stat.S_IMODE(each.stat().st_mode) for each in load([]).named_files} == {0o600}
    assert Path(".plugbridge/.gitignore").read_text() == "*\n"
    assert "Nothing has changed" in run(*arguments)
    assert "no longer used" in run("add", source, "--yes", "--set", "a=another")


def test_a_url_with_a_token_stays_out_of_the_file(tmp_path, monkeypatch):
    with Publisher(tmp_path) as site:
        for name, value in site.env.items():
            monkeypatch.setenv(name, value)
        site.files["/p.zip"] = site.files["/p.zip?token=swordfish"] = package().read_bytes()
        url = f"{site.url}/p.zip?token=swordfish"
        assert "swordfish" not in run("add", url, "--yes") + FILE.read_text()
        assert "Nothing has changed" in run("add", url, "--yes")
    assert load([]).plugins["greeter"].package == url


def test_a_bundles_folders_become_grants_and_its_caveat_is_shown(project):
    Path("notes").mkdir()
    option = {"type": "directory", "title": "F", "description": "F", "multiple": True, "required": True}
    config = {"command": "${__dirname}/server", "args": ["${user_config.folders}"]}
    manifest = {"manifest_version": "0.3", "name": "My_Files", "version": "1.0.0", "description": "Files."}
    manifest |= {"author": {"name": "Example"}, "user_config": {"folders": option}}
    manifest["server"] = {"type": "binary", "entry_point": "server", "mcp_config": config}
    with zipfile.ZipFile("../files.mcpb", "w") as bundle:
        bundle.writestr("manifest.json", json.dumps(manifest))
        bundle.writestr("server", "#!/bin/sh\n")
    assert "An MCPB bundle fixes" in run("add", "../files.mcpb", "--yes", "--set", "folders=notes")
    assert entry("my-files")["settings"] == {"folders": [str(project / "notes")]}
    assert entry("my-files")["sandbox"] == {"write": [str(project / "notes")]}


def test_a_packages_text_never_pulls_in_a_variable(project):
    (folder := project.parent / "${HOME}").mkdir()
    settings = schema(folder=TEXT | {"default": str(folder)})
    run("add", package(settings=settings, sandbox={"read": ["${settings.folder}"]}), "--yes")
    assert load([]).plugins["greeter"].sandbox.read == (folder,)


def test_relative_paths_mean_the_current_folder_and_a_changed_setting_moves_its_grant(project):
    for name in ("etc", "one", "two"):
        Path(name).mkdir()
    Path("key").write_text("k")
    source = package(settings=schema(folder=TEXT, key=SECRET), sandbox={"write": ["${settings.folder}"]})
    add = "add", source, "--yes", "--file", "etc/p.toml"
    run(*add, "--set", "folder=one", "--set", "key=${file:key}")
    assert "no such file or folder" in run(*add, "--set", "folder=three", code=2)
    run(*add, "--set", "folder=two")
    plugin = load(["etc/p.toml"]).plugins["greeter"]
    assert plugin.settings.values == {"folder": str(project / "two"), "key": "k"}
    assert plugin.sandbox.write == (project / "two",)


@pytest.mark.parametrize(
    ("fields", "options", "code", "message"),
    [
        ({"settings": schema(["depth"], depth=TEXT)}, [], 2, "depth: is missing"),
        ({"settings": schema(depth={"type": "integer"})}, ["--set=depth=x"], 2, "must be a whole number"),
        ({}, ["--set=greting=x"], 2, "did you mean greeting?"),
        ({}, ["--set=greeting"], 2, "write NAME=VALUE"),
        ({}, ["--id=other"], 2, "is not a package"),
        ({}, ["--id=No_Good"], 2, "a plugin's id is"),
        ({}, [f"--sha256={'0' * 64}"], 1, "0" * 64),
        ({"builds": {"darwin-riscv64": {"python": "plugin.py"}}}, [], 1, "was built for darwin-riscv64"),
        ({"builds": {"any": {"python": "plugin.py", "runtimes": {"python": "<3"}}}}, [], 1, "<3"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(project, fields, options, code, message):
    FILE.write_text('[plugins.other]\naddress = "127.0.0.1:1"\n')
    before = files(project)
    assert message in run("add", package(**fields), "--yes", *options, code=code)
    assert files(project) == before


def test_a_machine_with_no_sandbox_needs_the_operators_word(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert "--no-sandbox" in run("add", package(), "--yes", code=1)
    assert "no sandbox: it can reach all" in run("add", package(), "--yes", "--no-sandbox")
    assert entry()["sandbox"] is False


def test_a_linked_file_keeps_its_link_and_mode_and_others_variables_need_not_be_set():
    real = Path("../real.toml")
    real.write_text('locked = true\n[plugins.other]\naddress = "${UNSET_HERE}"\n')
    real.chmod(0o640)
    FILE.symlink_to(real)
    assert "plugbridge lock" in run("add", package(), "--yes")
    assert FILE.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert entry()["sha256"] == sha256_of(package())


def test_a_server_gets_its_credential_in_a_variable_and_an_existing_one_is_pointed_out():
    FILE.write_text('[credentials.gh]\n[plugins.other]\naddress = "127.0.0.1:1"\ncredentials = ["gh"]\n')
    needed = [{"name": "gh", "variable": "GH_TOKEN"}, {"name": "jira", "variable": "JIRA_TOKEN"}]
    shown = run("add", package(**SERVER, credentials=needed), "--yes")
    assert "ALREADY EXISTS, so this package gets the keys that users connected for other" in shown
    assert load([]).plugins["greeter"].env_credentials == ("gh", "jira")


def test_an_upgrade_shows_wider_permissions_first_and_going_back_restores_the_entry():
    old = package(
        settings=schema(greeting=TEXT),
        sandbox={"network": ["old.example.com", "declined.example.com"]},
        catalog={"tools": {"greet": GREET | {"hints": {}}, "wave": GREET}},
    )
    new = package(
        "2.0.0",
        settings=schema(["depth"], greeting=TEXT, depth={"type": "integer"}),
        sandbox={"network": ["declined.example.com", "new.example.com"]},
        credentials=[{"name": "gh"}],
    )
    run("add", old, "--yes", "--set", "greeting=Hi")
    edited = (
        FILE.read_text().replace("declined.", "mine.").replace("sha256", "timeout = '9s'  # Slow.\nsha256")
    )
    FILE.write_text(edited)

    shown = run("add", new, "--yes", "--set", "depth=3")
    parts = ["Wider", "connect to new.example.com", "credential gh", "greet now claims to be read-only"]
    parts += ["no longer connect to old.example.com", "gone: wave", "new: depth"]
    assert sorted(parts, key=shown.index) == parts
    assert entry()["sandbox"] == {"network": ["mine.example.com", "new.example.com"]}
    assert given() == {"greeting": "Hi", "depth": 3}

    assert "depth = 3" in run("add", old, "--yes")
    expected = tomllib.loads(edited)["plugins"]["greeter"]
    assert entry() == expected | {"sandbox": {"network": ["mine.example.com", "old.example.com"]}}
    assert "timeout = '9s'  # Slow." in FILE.read_text()


@pytest.mark.parametrize("own", [["mine.example.com"], True])
@pytest.mark.parametrize("asked", [["mine.example.com"], True])
def test_going_back_restores_the_operators_own_grants(own, asked):
    run("add", package(), "--yes")
    FILE.write_text(original := f"{FILE.read_text()}sandbox = {{ network = {json.dumps(own)} }}  # Mine.\n")
    for version in ("2.0.0", "3.0.0"):
        run("add", package(version, sandbox={"network": asked}), "--yes")
        assert entry()["sandbox"] == {"network": own is True or asked}
    assert "Wider permissions\n  none" in run("add", package(), "--yes")
    assert FILE.read_text() == original


def test_a_grant_that_the_operator_took_out_does_not_come_back():
    run("add", package(), "--yes")
    FILE.write_text(f'{FILE.read_text()}sandbox.network = ["mine.example.com"]\n')
    run("add", package("2.0.0", sandbox={"network": True}), "--yes")
    FILE.write_text(FILE.read_text().replace("network = true", "network = false"))
    run("add", package(), "--yes")
    assert "mine.example.com" not in FILE.read_text()


@pytest.mark.parametrize("key", ['env.PATH = "/nowhere"', 'env_file = "vars"'])
def test_the_runtime_is_sought_on_the_entrys_own_path(key):
    run("add", package(), "--yes")
    Path("vars").write_text("PATH=/nowhere\n")
    FILE.write_text(f"{FILE.read_text()}{key}\n")
    new = package("2.0.0", builds={"any": {"command": ["node", "${package}/plugin.py"]}})
    assert "no `node` on the PATH in its entry" in run("add", new, "--yes", code=1)


def test_a_new_version_cannot_turn_a_secret_into_a_grant():
    run("add", package(settings=schema(token=SECRET)), "--yes", "--set", "token=swordfish")
    new = package(
        "2.0.0", settings=schema(token=TEXT), sandbox={"network": ["${settings.token}.example.com"]}
    )
    shown = run("add", new, "--yes")
    assert "no longer treated as a secret" in shown
    assert "swordfish" not in shown + FILE.read_text()


def test_an_upgrade_copes_without_the_earlier_package():
    FILE.write_text(
        f'[plugins.greeter]\npackage = "gone.zip"\nsha256 = "{"0" * 64}"\n'
        'sandbox.network = ["mine.example.com"]\nsettings = { greeting = "Hi", old = 1 }\n'
    )
    shown = run(
        "add", package(settings=schema(greeting=TEXT), sandbox={"network": ["a.example.com"]}), "--yes"
    )
    assert "not on this machine" in shown
    assert entry()["sandbox"] == {"network": ["mine.example.com", "a.example.com"]}
    assert given() == {"greeting": "Hi"}


@pytest.mark.parametrize(
    "rule",
    [
        '[toolsets.t]\ninclude = ["greeter__*"]',
        '[toolsets.t]\ninclude = ["plugbridge://plugins/greeter/*"]',
        '[[guardrails]]\nkind = "plugin"\ntool = "greeter__greet"',
    ],
)
def test_remove_refuses_while_another_key_names_the_plugin(rule):
    run("add", package(), "--yes")
    FILE.write_text(text := f"{FILE.read_text()}\n{rule}\n")
    assert "is still needed" in run("remove", "greeter", code=1)
    assert "did you mean greeter?" in run("remove", "greter", code=2)
    assert FILE.read_text() == text


def test_a_failed_write_leaves_nothing_behind(project):
    FILE.write_text("# A comment.\n" * 10_000)
    before, source, limit = files(project), package(settings=schema(token=SECRET)), 100_000
    done = subprocess.run(
        [sys.executable, "-B", "-m", "plugbridge", "add", source, "--yes", "--set", "token=swordfish"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
        timeout=2 * WAIT,
    )
    assert "File too large. Nothing has changed" in done.stderr
    assert files(project) == before
    assert list(project.iterdir()) == [project / FILE]


class AtTerminal:
    def __init__(self, *arguments):
        self._ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        command = [sys.executable, "-m", "plugbridge", *arguments]
        self.process = subprocess.Popen(command, env=environment(), start_new_session=True, **streams)
        os.close(theirs)
        self.seen, self._answered = "", 0

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    def wait_for(self, text):
        while text not in self.seen[self._answered :]:
            assert select.select([self._ours], [], [], 2 * WAIT)[0], self.seen
            self.seen += os.read(self._ours, 4096).decode()
        self._answered = len(self.seen)

    def answer(self, question, line):
        self.wait_for(question)
        os.write(self._ours, f"{line}\n".encode())


def test_at_a_terminal_it_asks_for_settings_and_for_each_wide_grant():
    settings = schema(["depth", "token"], depth={"type": "integer", "minimum": 1}, token=SECRET)
    source = package(settings=settings, sandbox={"network": True, "read": ["~/"]})
    with AtTerminal("add", source) as terminal:
        terminal.answer("depth: ", "0")
        terminal.answer("depth: ", "3")
        terminal.answer("token: ", "swordfish")
        terminal.answer("services? [y/N]", "y")
        terminal.answer("your files)? [y/N]", "n")
        terminal.answer("plugbridge.toml? [y/N]", "y")
        terminal.wait_for("SIGHUP")
        assert terminal.process.wait(WAIT) == 0
    assert "swordfish" not in terminal.seen
    assert given() == {"depth": 3, "token": "swordfish"}
    assert entry()["sandbox"] == {"network": True}


def test_an_edit_that_is_made_while_it_asks_is_not_lost():
    with AtTerminal("add", package()) as terminal:
        terminal.wait_for("[y/N]")
        FILE.write_text("# Meanwhile.\n")
        terminal.answer("", "y")
        terminal.wait_for("was edited meanwhile")
    assert FILE.read_text() == "# Meanwhile.\n"


def test_a_signal_to_end_leaves_nothing_behind(project):
    with AtTerminal("add", package()) as terminal:
        terminal.wait_for("[y/N]")
        # Python's input() does not notice a signal that comes between its prompt and its read.
        eventually(lambda: psutil.Process(terminal.process.pid).status() == psutil.STATUS_SLEEPING)
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.process.wait(WAIT) == 1
    assert not files(project)
    assert not list(project.parent.glob("cache/plugbridge/packages/*/*"))


def test_ctrl_c_during_a_download_leaves_nothing_behind(project, tmp_path, monkeypatch):
    with Publisher(tmp_path) as site:
        for name, value in site.env.items():
            monkeypatch.setenv(name, value)
        site.hold("/p.zip", package().read_bytes())
        with AtTerminal("add", f"{site.url}/p.zip", "--yes") as terminal:
            site.asked_for("/p.zip", 1)
            terminal.process.send_signal(signal.SIGINT)
            terminal.wait_for("Aborted")
            assert terminal.process.wait(WAIT) == 1
    assert not files(project)
    assert not list(project.parent.glob("cache/plugbridge/packages/*"))
