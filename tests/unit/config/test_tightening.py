"""What a reload applies of a configuration that has a mistake."""

import hashlib

import pytest

from harness.bridge import plugin, token
from plugbridge.config import ConfigError, load
from plugbridge.config.access import AuthConfig
from plugbridge.config.tightening import tightened
from plugbridge.config.units import Rate

LEDGER, ADA, BOB = plugin("ledger"), token("ada", scopes=["mcp", "admin"]), token("bob")
JWT = '[auth.jwt]\nissuer = "i"\naudience = "a"\njwks_url = "https://login.example.com/keys"\n'
TOOLSET = '[toolsets.team]\ninclude = ["ledger__lookup", "ledger__delete"]\n'
MISTAKES = {
    "an unknown key": "[limits]\nqueue_cals = 1\n",
    "an unknown table": "[limit]\nqueue_calls = 1\n",
    "bad TOML": "[limits]\nqueue_size = 1MB\n",
    "an unclosed list": '[http]\nallowed_hosts = ["a",\n',
    "an unset variable": '[http]\nallowed_hosts = ["${NO_SUCH_VARIABLE}"]\n',
}


@pytest.fixture
def edit(tmp_path):
    def edit(before, after):
        file = tmp_path / "plugbridge.toml"
        file.write_text(before)
        old = load([str(file)])
        file.write_bytes(after.encode())
        with pytest.raises(ConfigError):
            load([str(file)])
        return old, tightened(old)

    return edit


@pytest.fixture(params=MISTAKES.values(), ids=MISTAKES)
def mistake(request):
    return request.param


def users(config):
    return [each.user for each in config.auth.tokens]


def test_a_mistake_alone_changes_nothing(edit, mistake):
    text = plugin("ledger", settings='tools.delete.approve = "admin"') + ADA + BOB + JWT + TOOLSET
    old, new = edit(text, mistake + text)
    assert new == old


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_token_that_is_removed_or_commented_out_goes(edit, mistake, saved):
    commented = "".join(f"# {line}\n" for line in ADA.splitlines())
    for rest in ("", commented):
        assert users(edit(LEDGER + ADA + BOB, saved(LEDGER + mistake + rest + BOB))[1]) == ["bob"]


def test_removing_the_last_token_lets_nobody_in(edit, mistake):
    assert edit(LEDGER + ADA + JWT, LEDGER + mistake)[1].auth == AuthConfig()


@pytest.mark.parametrize(
    "typo", [('user = "bob"', "user = bob"), ("user", "usr"), ("[[auth.tokens]]", "[[auht.tokens]]")]
)
def test_a_typo_in_another_token_neither_saves_the_removed_one_nor_locks_out_its_own(edit, typo):
    assert users(edit(LEDGER + ADA + BOB, LEDGER + BOB.replace(*typo))[1]) == ["bob"]


@pytest.mark.parametrize(("name", "text"), [("more.py", ""), ("more.toml", plugin("more", "ledger"))])
def test_a_source_that_is_gone_saves_no_token_and_keeps_its_plugin(tmp_path, name, text):
    file, other = tmp_path / "plugbridge.toml", tmp_path / name
    file.write_text(LEDGER + ADA + BOB)
    other.write_text(text)
    old = load([str(file), str(other)])
    file.write_text(LEDGER + BOB)
    other.unlink()
    new = tightened(old)
    assert (users(new), new.plugins) == (["bob"], old.plugins)
    file.unlink()
    assert tightened(new) == new


@pytest.mark.parametrize(("encoding", "left"), [("latin-1", ["bob"]), ("utf-16", ["ada", "bob"])])
def test_a_file_that_is_not_utf8_is_read_as_far_as_it_can_be(tmp_path, encoding, left):
    file = tmp_path / "plugbridge.toml"
    file.write_text(LEDGER + ADA + BOB)
    old = load([str(file)])
    file.write_text(LEDGER + "# Revoked by Zoë\n" + BOB, encoding=encoding)
    new = tightened(old)
    assert (users(new), new.plugins) == (left, old.plugins)


def test_a_hash_in_a_variable_counts_as_written(edit, monkeypatch):
    digest = hashlib.sha256(b"bob").hexdigest()
    monkeypatch.setenv("BOB", digest)
    bob = BOB.replace(digest, "${BOB}")
    assert users(edit(LEDGER + ADA + bob, LEDGER + bob + "oops")[1]) == ["bob"]


def test_a_token_loses_scopes_and_gains_an_expiry(edit, mistake):
    (ada,) = edit(LEDGER + ADA, LEDGER + mistake + token("ada", expires="2020-01-01"))[1].auth.tokens
    assert (ada.scopes, ada.expires) == (("mcp",), 1577836800)


def test_beside_bad_toml_nobody_gains_anything(edit):
    after = LEDGER + token("bob", scopes=["mcp", "admin"]) + ADA + MISTAKES["bad TOML"]
    old, new = edit(LEDGER + BOB, after)
    assert new == old


def test_a_valid_auth_is_applied_whole(edit):
    assert users(edit(LEDGER + ADA, LEDGER + BOB + MISTAKES["an unknown key"])[1]) == ["bob"]


def test_addresses_and_the_issuer_are_withdrawn(edit, mistake):
    before = '[auth]\nallow_ips = ["192.0.2.1", "192.0.2.2"]\n' + JWT
    auth = edit(LEDGER + before, LEDGER + mistake + '[auth]\nallow_ips = ["192.0.2.2"]')[1].auth
    assert (list(map(str, auth.allow_ips)), auth.jwt) == (["192.0.2.2/32"], None)


def test_a_plugins_restrictions_apply_and_none_is_lifted(edit, mistake):
    before = 'scopes = ["a"]\napprove = "caller"\nrate_limit.per_user = "9/minute"\ntools.grind.hidden = true'
    after = """scopes = ["b"]
        timeuot = 1
        rate_limit.per_user = "9/hour"
        tools.delete.approve = "admin"
        tools.lookup = { enabled = false, approve = false }
        tools.balance.description = "Not a restriction."
        prompts.audit.enabled = false
    """
    new = edit(plugin("ledger", settings=before), mistake + plugin("ledger", settings=after))[1]
    ledger = new.plugins["ledger"]
    assert (ledger.scopes, ledger.approve) == (("a", "b"), "caller")
    assert ledger.rate_limit.per_user == Rate(9, "hour")
    assert {name: (each.enabled, each.hidden, each.approve) for name, each in ledger.tools.items()} == {
        "grind": (True, True, None),
        "delete": (True, False, "admin"),
        "lookup": (False, False, None),
    }
    assert not ledger.prompts["audit"].enabled


@pytest.mark.parametrize("after", ["", plugin("ledger", settings="enabled = false")])
def test_a_plugin_that_is_removed_or_disabled_is_hidden(edit, mistake, after):
    assert edit(LEDGER, mistake + after)[1].plugins["ledger"].hidden


@pytest.mark.parametrize("typo", [("python =", "python"), ("[plugins.", "[plugin."), ("ledger]", "ledger")])
def test_a_typo_in_a_plugins_table_leaves_it_serving(edit, typo):
    old, new = edit(LEDGER, LEDGER.replace(*typo))
    assert new == old


def test_a_toolset_narrows_or_goes(edit, mistake):
    before = LEDGER + TOOLSET + token("bob", toolsets=["team"])
    team = edit(before, mistake + before.replace(', "ledger__delete"', ""))[1].toolsets["team"]
    assert (team.includes("ledger__lookup"), team.includes("ledger__delete")) == (True, False)
    new = edit(before, mistake + before.replace(TOOLSET, ""))[1]
    assert (new.toolsets, new.auth.tokens[0].toolsets) == ({}, ())


def test_a_toolset_whose_patterns_are_all_replaced_beside_bad_toml_includes_nothing(edit):
    after = LEDGER + '[toolsets.team]\ninclude = ["ledger__grind"]\n' + MISTAKES["bad TOML"]
    team = edit(LEDGER + TOOLSET, after)[1].toolsets["team"]
    assert (team.includes("ledger__lookup"), team.includes("ledger__grind")) == (False, False)
