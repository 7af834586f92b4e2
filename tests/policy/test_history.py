"""The history of calls, as an operator meets it, and the log as JSON."""

import json
import re
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from harness import MODERN
from harness.bridge import bearer, plugbridge, plugin, token
from harness.in_process import command
from harness.programs import eventually
from harness.rpc import HttpClient
from harness.valkey import Valkey

GOOD = plugin("good")
USERS = token("ada", tenant="acme") + token("bob")
KEY = "ghp_" + "a1B2" * 9
MESSAGE = "[bold]No\x1b[2J such\nlearner"


def history(config, *flags):
    done = command("history", config, "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["calls"]


def names(config, *flags):
    return [call["name"] for call in history(config, *flags)]


@pytest.fixture(scope="module")
def ended(serve_for_module):
    """A bridge that was stopped straight after its calls."""
    bridge = serve_for_module(GOOD + "[history]\narguments = true\n" + USERS)
    ada, bob = (bridge.client(MODERN, bearer(secret)) for secret in ("ada", "bob"))
    ada.call("good__echo", value=[2**70 + 1, KEY]).result()
    ada.call("good__same", text="x" * 5000).result()
    bob.call("good__refuse", message=MESSAGE).error()
    bob.call("good__add", numbers="none").response()
    bob.call("nothing").response()
    bridge.stop()
    return bridge


def test_every_call_is_kept_newest_first_with_its_error_and_its_arguments(ended):
    unknown, invalid, refused, long, echo = history(ended.config)
    assert (unknown["name"], unknown["outcome"]) == ("nothing", "not_found")
    assert invalid["failed"] and "numbers" in invalid["error"]
    assert (refused["user"], refused["outcome"], refused["error"]) == ("bob", "no_learner", MESSAGE)
    assert long["arguments"].startswith('{"text":"xxx') and long["arguments"].endswith("... [cut]")
    assert (echo["tenant"], echo["outcome"], echo["error"]) == ("acme", "ok", None)
    assert echo["arguments"]["value"][0] == 2**70 + 1
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", echo["time"])
    assert ended.lines_with("INFO call", echo["correlation_id"])


def test_the_files_are_private_and_have_no_credential_and_the_log_has_no_message(ended):
    folder = ended.folder / ".plugbridge"
    assert stat.S_IMODE((folder / "history.sqlite").stat().st_mode) == 0o600
    assert not any(KEY.encode() in file.read_bytes() for file in folder.iterdir())
    assert not ended.lines_with("such")


def test_the_options_filter(ended):
    assert names(ended.config, "--tenant", "acme", "--tool", "*e*o", "--since", "1h") == ["good__echo"]
    assert names(ended.config, "--user", "bob", "--failed", "--limit", "2") == ["nothing", "good__add"]
    assert names(ended.config, "--since", "1ms") == []
    assert "--since: not a duration" in command("history", ended.config, "--since", "yesterday").stderr


def test_the_table_shows_a_callers_text_as_text_and_no_plugin_starts(ended):
    done = plugbridge("history", ended.config, "--tool", "good__refuse")
    (_, row) = done.stdout.strip().splitlines()
    assert r"[bold]No\x1b[2J such\nlearner" in row
    assert done.stderr == ""


def test_plugbridge_call_is_recorded_without_its_arguments(tmp_path):
    config = tmp_path / "plugbridge.toml"
    config.write_text(GOOD + "[history]")
    plugbridge("call", "good__echo", '{"value": 1}', "--from", config)
    (call,) = history(config)
    assert call["outcome"] == "ok" and "arguments" not in call


def test_a_uri_that_is_not_unicode_is_refused_and_recorded(tmp_path):
    config = tmp_path / "plugbridge.toml"
    config.write_text(GOOD + "[history]\narguments = true")
    assert "Traceback" not in plugbridge("read", "no://\udcff", "--from", config).stderr
    (call,) = history(config)
    assert (call["outcome"], call["arguments"]) == ("not_found", {"uri": "no://\udcff"})


def test_it_follows_a_reload_and_prunes_while_idle(host):
    bridge = host(GOOD)
    client, file = bridge.client(), bridge.folder / ".plugbridge/history.sqlite"
    for number, table in enumerate(["", "[history]", "[history]\narguments = true", ""]):
        bridge.reload(GOOD + table)
        client.call("good__echo", value=number).result()
    assert "There is no [history]" in command("history", bridge.config).stderr
    bridge.reload(GOOD + "[history]")
    eventually(lambda: [call.get("arguments") for call in history(bridge.config)] == [{"value": 2}, None])
    bridge.reload(GOOD + '[history]\nkeep = "1s"')
    client.call("good__whoami").result()
    with closing(sqlite3.connect(file)) as database:
        rows = "SELECT count(*) FROM calls WHERE name = 'good__whoami'"
        eventually(lambda: database.execute(rows).fetchall() == [(1,)])
        eventually(lambda: database.execute("SELECT count(*) FROM calls").fetchall() == [(0,)])
    assert "plugbridge_history_lost_records_total 0.0" in bridge.get("/metrics")[1]


def test_a_bridge_does_not_start_if_it_cannot_keep_its_history(tmp_path):
    config = tmp_path / "plugbridge.toml"
    config.write_text(GOOD + "[history]")
    (tmp_path / ".plugbridge/history.sqlite").mkdir(parents=True)
    done = plugbridge("serve", config, "--http", "0")
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert "[history] cannot be kept in" in line and "unable to open database file" in line


@pytest.mark.parametrize(
    ("setting", "folder", "warnings"),
    [
        ('approve = "admin"', "file/state", 1),
        ('preview = "20KB"', "file/state", 1),
        ("tools.wait.background = true", "file", 1),
        ("tools.wait.background = true", "new/state", 0),
        ("tools.wait.background = false", "file", 0),
    ],
)
def test_serve_warns_once_if_tools_need_a_state_folder_that_cannot_be_written(
    tmp_path, setting, folder, warnings
):
    config = tmp_path / "plugbridge.toml"
    config.write_text(plugin("good", settings=setting) + f'[state]\ndir = "{folder}"')
    (tmp_path / "file").touch()
    # The address ends the start just after the warning.
    done = plugbridge("serve", config, "--http", "none")
    assert "--http takes" in done.stderr
    assert done.stderr.count(f"WARNING cannot write in {tmp_path / folder},") == warnings
    assert not (tmp_path / "new").exists()


def test_with_a_shared_store_one_history_has_the_calls_of_every_bridge(host, tmp_path):
    with Valkey(tmp_path) as valkey:
        bridges = [host(GOOD + "[history]\n" + valkey.config) for _ in range(2)]
        for bridge, name in zip(bridges, ("good__whoami", "good__refuse"), strict=True):
            bridge.client().call(name).response()
            bridge.stop()
        assert names(bridges[0].config) == ["good__refuse", "good__whoami"]
    assert not (bridges[0].folder / ".plugbridge/history.sqlite").exists()


def test_each_line_of_a_json_log_is_an_object(serve):
    bridge = serve(GOOD, flags=["--log-format", "json", "--console"])
    bridge.url = re.search(r"http://\S+", json.loads(bridge.line_with("listening on"))["message"])[0]
    client = bridge.client()
    client.call("good__wait", tag='a"\u2028\x1b', seconds=0).result()
    client.call("good__refuse", message="s3cret").error()
    bridge.stop()
    lines = list(map(json.loads, bridge.log.items))
    assert all(line.keys() >= {"time", "level", "logger", "message"} for line in lines)
    waited, refused = (line for line in lines if line["message"] == "call")
    assert (waited["name"], refused["outcome"]) == ("good__wait", "no_learner")
    assert isinstance(waited["duration_ms"], float)
    assert any(line.get("plugin") == "good" and line["message"] == 'a"\u2028\x1b started' for line in lines)
    assert any(line["message"].startswith("the console is at") for line in lines)
    assert not bridge.lines_with("s3cret")


def test_the_error_that_stops_a_start_is_json_too(tmp_path):
    done = plugbridge("dev", tmp_path / "missing.toml", "--log-format", "json")
    line = json.loads(done.stderr)
    assert (done.returncode, line["level"]) == (2, "error")
    assert "missing.toml" in line["message"]


def test_state_that_is_removed_under_a_bridge_is_made_again(host):
    admin = token("root", scopes=["mcp", "plugbridge:admin"])
    tools = plugin("good", settings='tools.echo.approve = "admin"\ntools.echo.cost = 0.5')
    bridge = host(tools + "[history]\n[budget]\n" + USERS + admin)
    client, folder = bridge.client(MODERN, bearer("bob")), bridge.folder / ".plugbridge"

    def call_with_approval(value):
        id = client.call("good__echo", value=value).error()["details"]["approval_id"]
        granting = HttpClient(bridge.url, MODERN, headers=bearer("root"))
        assert granting.exchange("POST", path=f"/admin/approvals/{id}/grant").getresponse().status == 200
        assert client.call("good__echo", value=value).value() == {"value": value}

    def outcomes():
        with closing(sqlite3.connect(folder / "history.sqlite")) as database:
            return [json.loads(entry)["outcome"] for (entry,) in database.execute("SELECT entry FROM calls")]

    call_with_approval(1)
    eventually(lambda: "ok" in outcomes())
    shutil.rmtree(folder)
    (bridge.folder / "plugbridge-spending.sqlite").unlink()
    call_with_approval(2)
    bridge.stop()
    for name in ("history.sqlite", "records.sqlite", "plugbridge-spending.sqlite"):
        assert len(bridge.lines_with("WARNING", f"{name} was removed")) == 1
    assert sorted(outcomes()) == ["approval_granted", "approval_required", "ok"]
    assert (folder / "records.sqlite").exists() and bridge.spent("default") == (0, 500_000)
