"""A restriction whose name matches nothing still restricts, and a judge can be hidden."""

import json

import pytest

from harness import MODERN
from harness.bridge import bearer, plugin, token
from harness.in_process import command
from harness.issuer import Issuer
from plugbridge.config import ConfigError, load

TEAM = token("ada") + token("root", scopes=["mcp", "admin"])


def listed(tmp_path, config):
    (tmp_path / "plugbridge.toml").write_text(config)
    done = command("list", "--json", cwd=tmp_path)
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize(
    ("settings", "nearest"),
    [
        ('tools.delet.scopes = ["admin"]', "delete"),
        ('tools.delete.scopes = ["admin"]\nenv.DELETE_AS = "delete_account"', "delete_account"),
    ],
)
def test_scopes_that_match_no_tool_cover_the_whole_plugin(host, tmp_path, settings, nearest):
    config = plugin("ledger", settings=settings) + TEAM
    bridge = host(config)
    ada, root = (bridge.client(headers=bearer(name)) for name in ("ada", "root"))
    assert ada.tools() == {}
    assert "instructions" not in ada.hello
    assert ada.call(f"ledger__{nearest}").error()["code"] == "permission_denied"
    for denied in (
        ada.read("plugbridge://plugins/ledger/total"),
        ada.request("prompts/get", {"name": "ledger__audit"}),
    ):
        assert denied.response()["error"]["data"]["code"] == "permission_denied"
    assert root.call(f"ledger__{nearest}").value() == "deleted"

    status, report = listed(tmp_path, config)
    assert status == 1
    assert [each["reason"] for each in report["left_out"]] == [
        "the entry matches no tool, so its scopes apply to the whole plugin. "
        f"Did you mean [plugins.ledger.tools.{nearest}]?"
    ]


def test_a_tool_that_is_renamed_while_the_bridge_runs_keeps_its_scopes(host):
    bridge = host(plugin("ledger", settings='tools.delete.scopes = ["admin"]') + TEAM)
    ada, root = (bridge.client(MODERN, bearer(name)) for name in ("ada", "root"))
    ada.call("ledger__rename", old="delete", new="purge").value()
    assert ada.call("ledger__purge").error()["code"] == "permission_denied"
    root.call("ledger__rename", old="purge", new="delete").value()
    assert ada.call("ledger__lookup").value() == "found"


@pytest.mark.parametrize("restriction", ["enabled = false", "hidden = true"])
def test_an_unmatched_switch_withholds_every_tool_without_an_entry(tmp_path, restriction):
    settings = f"tools.delet.{restriction}\ntools.lookup.enabled = true\nprompts.adit.enabled = false"
    status, report = listed(tmp_path, plugin("ledger", settings=settings))
    assert status == 1
    assert [tool["name"] for tool in report["tools"]] == ["ledger__lookup"]
    assert (len(report["prompts"]), len(report["resources"])) == (0, 1)


def test_an_unmatched_limit_or_price_applies_to_every_tool_without_an_entry(host):
    settings = 'tools.delet = { rate_limit.per_user = "1/hour", cost = 2 }\ntools.lookup.enabled = true\n'
    bridge = host(plugin("ledger", settings=settings) + "[budget]")
    client = bridge.client()
    assert client.call("ledger__delete").value() == "deleted"
    assert client.call("ledger__delete").error()["code"] == "rate_limited"
    assert client.call("ledger__lookup").value() == "found"
    assert bridge.spent("default") == (0, 2_000_000)


def test_an_unmatched_entry_never_lifts_a_restriction_and_one_that_has_none_is_harmless(tmp_path):
    settings = 'tools.gone = { description = "Old.", retry = true, rate_limit = {} }'
    status, report = listed(tmp_path, plugin("ledger", settings=settings))
    assert status == 0
    assert "it has no effect" in report["left_out"][0]["reason"]


def test_disabling_a_misspelt_plugin_is_an_error(tmp_path):
    (tmp_path / "p.toml").write_text(plugin("ledger") + "[plugins.leger]\nenabled = false")
    with pytest.raises(ConfigError, match="no source defines; did you mean ledger"):
        load([str(tmp_path / "p.toml")])


def test_list_fails_for_a_judge_that_does_not_exist(tmp_path):
    status, report = listed(
        tmp_path, plugin("good") + '[[guardrails]]\nkind = "plugin"\ntool = "good__jugde"'
    )
    assert status == 1
    assert [(each["kind"], each["name"]) for each in report["left_out"]] == [("judge", "good__jugde")]


@pytest.mark.parametrize("where", ["", "tools.judge."])
def test_a_hidden_judge_guards_calls_and_is_neither_listed_nor_callable_nor_advertised(host, where):
    judge = plugin("judge", "good", f'{where}hidden = true\n{where}scopes = ["nobody"]')
    with Issuer() as issuer:
        bridge = host(
            plugin("good")
            + judge
            + '[[guardrails]]\nkind = "plugin"\ntool = "judge__judge"\n'
            + issuer.config
        )
        client = bridge.client(headers=bearer(issuer.sign(scope="mcp nobody")))
        assert client.call("good__same", text="kind").value() == "kind"
        assert client.call("good__same", text="rude").error()["code"] == "blocked"
        assert "judge__judge" not in client.tools()
        assert client.call("judge__judge").response()["error"]["message"] == "Unknown tool: judge__judge"
        assert ("plugin judge" in client.hello["instructions"]) == bool(where)
        assert json.loads(bridge.get("/.well-known/oauth-protected-resource")[1])["scopes_supported"] == [
            "mcp"
        ]


def test_an_old_version_keeps_the_restrictions_that_a_reload_removes_until_it_is_replaced(host):
    bridge = host(plugin("ledger", settings='tools.delete.scopes = ["admin"]') + TEAM)
    ada = bridge.client(MODERN, bearer("ada"))
    assert ada.call("ledger__lookup").value() == "found"
    bridge.reload(plugin("ledger", "unruly", 'env.MODE = "exit"') + TEAM)
    bridge.line_with("its old version goes on serving")
    assert ada.call("ledger__delete").error()["code"] == "permission_denied"
    bridge.reload(plugin("ledger", settings='env.DELETE_AS = "harmless"') + TEAM)
    assert ada.call("ledger__harmless").value() == "deleted"
