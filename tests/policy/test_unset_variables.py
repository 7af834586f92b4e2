"""A plugin that lacks a variable or a secret's file is down alone, says why, and opens nothing."""

import pytest

from harness import MODERN
from harness.bridge import bearer, plugin, token
from harness.in_process import command
from plugbridge.config import ConfigError, load

TEAM = token("ada") + token("root", scopes=["mcp", "admin", "plugbridge:admin"])
LACKING = {
    "env": plugin("env", "good", 'env.A = "${UNSET}"'),
    "settings": plugin("settings", "good", 'settings.a = ["${UNSET}"]'),
    "policy": plugin("policy", "good", 'scopes = ["${UNSET}"]'),
    "enabled": plugin("enabled", "good", 'enabled = "${UNSET}"'),
    "python": '[plugins.python]\npython = "${UNSET}/a.py"\n',
    "address": '[plugins.address]\naddress = "${UNSET}"\n',
    "mcp": '[plugins.mcp]\nmcp = "${UNSET}"\noauth = true\n',
    "personal": '[plugins.personal]\nmcp = ["a"]\nenv = { A = "${UNSET}", B = "${credential:b}" }\n',
    "package": f'[plugins.package]\npackage = "${{UNSET}}"\nsha256 = "{"0" * 64}"\n',
}


@pytest.fixture(autouse=True)
def unset(monkeypatch):
    monkeypatch.delenv("UNSET", raising=False)


def test_only_the_plugins_that_lack_a_variable_are_down_and_each_says_why(host):
    bridge = host(plugin("good") + "".join(LACKING.values()) + "[credentials.b]")
    client = bridge.client(MODERN)
    assert client.call("good__same", text="a").value() == "a"
    for id in LACKING:
        call = client.call(f"{id}__same", text="a")
        assert call.error()["code"] == "unavailable"
        assert f"Plugin {id} cannot start without the variable UNSET" in str(call.response())
        status = bridge.status(id)
        assert (status["state"], status["problem"]) == ("down", "cannot start without the variable UNSET")
    assert "plugins.env.env.A: the variable UNSET is not set" in bridge.line_with("plugin env cannot start")


def test_commands_work_beside_it(tmp_path):
    (tmp_path / "plugbridge.toml").write_text(plugin("good") + LACKING["env"] + "[history]\n[budget]\n")
    for words in (["history"], ["usage"], ["approvals"], ["call", "good__same", '{"text": "a"}']):
        assert command(*words, cwd=tmp_path).returncode == 0
    listed = command("list", cwd=tmp_path)
    assert listed.returncode == 1
    assert "plugins.env.env.A: the variable UNSET is not set" in listed.stdout
    assert "good__same" in listed.stdout
    assert command("lock", cwd=tmp_path).returncode == 1
    assert not (tmp_path / "plugbridge.lock").exists()


@pytest.mark.parametrize("line", ['env.A = "${file:secret}"', 'env_file = "secret"'])
def test_a_missing_secret_file_keeps_its_plugin_down_until_it_appears(host, line):
    bridge = host(plugin("good", settings=line), watch=True)
    client = bridge.client(MODERN)
    message = str(client.call("good__same", text="a").response())
    assert "cannot start without the file that plugins.good.env" in message
    assert str(bridge.folder) not in message
    (bridge.folder / "secret").write_text("A=1")
    bridge.line_with("INFO reloaded")
    assert client.call("good__same", text="a").value() == "a"


def test_a_missing_tls_key_leaves_no_address_to_reach_without_it(tmp_path):
    (tmp_path / "cert.pem").write_text("-----BEGIN CERTIFICATE-----")
    (file := tmp_path / "plugbridge.toml").write_text(
        '[plugins.a]\naddress = "127.0.0.1:1"\ntls = { cert = "cert.pem", key = "key.pem" }'
    )
    lacking = load([str(file)]).plugins["a"]
    assert "plugins.a.tls.key" in lacking.obstacle_for_callers
    assert not lacking.addresses
    assert tmp_path / "key.pem" in lacking.files()


@pytest.mark.parametrize(("prefix", "name"), [("true", "judge__judge"), ("false", "judge")])
def test_a_judge_that_is_down_refuses_the_calls_that_it_guards(host, prefix, name):
    judge = plugin("judge", "good", f'env.A = "${{UNSET}}"\nprefix = {prefix}')
    bridge = host(plugin("good") + judge + f'[[guardrails]]\nkind = "plugin"\ntool = "{name}"\n')
    assert bridge.client(MODERN).call("good__same", text="kind").error()["code"] == "blocked"


def test_on_a_reload_the_old_version_serves_under_the_new_rules_beside_the_other_changes(host):
    bridge = host(plugin("ledger") + TEAM)
    ada = bridge.client(MODERN, bearer("ada"))
    assert ada.call("ledger__lookup").value() == "found"
    lacking = plugin("ledger", settings='env.A = "${UNSET}"\ntools.delete.scopes = ["admin"]')
    assert bridge.reload(lacking + plugin("good") + TEAM).endswith("reloaded")
    bridge.line_with("its old version goes on serving: it cannot start without the variable UNSET")
    assert ada.call("ledger__lookup").value() == "found"
    assert ada.call("ledger__delete").error()["code"] == "permission_denied"
    assert ada.call("good__same", text="a").value() == "a"


def test_an_old_version_stops_if_what_is_lacking_may_have_restricted_it(host):
    bridge = host(plugin("ledger") + TEAM)
    ada = bridge.client(MODERN, bearer("ada"))
    for line in (
        'scopes = ["${UNSET}"]',
        'tools.lookup.approve = "${UNSET}"',
        'rate_limit.per_user = "${file:absent}"',
        'enabled = "${UNSET}"',
        'sandbox = "${UNSET}"',
        'sandbox = true\nenv.A = "${UNSET}"',
    ):
        bridge.reload(plugin("ledger") + TEAM)
        assert ada.call("ledger__lookup").value() == "found"
        bridge.reload(plugin("ledger", settings=line) + TEAM)
        assert ada.call("ledger__lookup").error()["code"] == "unavailable", line


@pytest.mark.parametrize(
    "config",
    [
        '[[auth.tokens]]\nuser = "a"\nsha256 = "${UNSET}"',
        '[state]\nurl = "${UNSET}"',
        '[toolsets.a]\ninclude = ["*"]\nexclude = ["${UNSET}"]',
        '[[guardrails]]\nkind = "pattern"\npatterns = ["${file:absent}"]',
        '[identity]\nissuer = "a"\nsigning_key = "absent.pem"',
    ],
)
def test_outside_a_plugins_table_it_stops_the_bridge(tmp_path, config):
    (tmp_path / "plugbridge.toml").write_text(plugin("good") + config)
    with pytest.raises(ConfigError, match=r"UNSET is not set|no (such )?file"):
        load([str(tmp_path / "plugbridge.toml")])
