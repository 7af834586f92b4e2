"""`plugbridge validate`. conftest.py compares it with `serve` on the other tests' configurations."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from harness import ROOT
from harness.documented_configs import configs_in, load_documented
from plugbridge.cli import main
from plugbridge.config import ConfigError, load
from plugbridge.config.loader import examine
from plugbridge.config.sources import read_source

NOTES = '[plugins.notes]\ncommand = ["notes"]\n'
CONFIGS = configs_in(ROOT)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("UNSET", raising=False)


def validate(config, *sources):
    Path("plugbridge.toml").write_text(config)
    return CliRunner().invoke(main, ["validate", *sources], catch_exceptions=False)


def keys_in(done):
    return re.findall(r"^Error: [^:]+: ([^ :]+)", done.stderr, re.MULTILINE)


def locked(config, **tools):
    plugins = {id: {"tools": {f"{id}__{name}": {} for name in names}} for id, names in tools.items()}
    Path("plugbridge.lock").write_text(json.dumps({"version": 1, "plugins": plugins}))
    return validate("locked = true\n" + config)


def test_every_mistake_is_reported_once_with_its_key():
    done = validate(
        'heartbeet = "1s"\n'
        + NOTES
        + 'timout = 1\nhiden = true\nreplicas = 0\ncredentials = ["forge"]\n'
        + '[plugins.other]\npyton = "a.py"\n'
        + '[toolsets.a]\ninclude = ["ntoes__*"]\n[toolsets.b]\n'
        + '[[auth.tokens]]\nuser = "a"\nsha256 = "short"\n'
        + '[[auth.tokens]]\nuser = "b"\nsha256 = "${UNSET}"\ntoolsets = ["a", "b", "c"]\n'
    )
    assert done.exit_code == 2
    assert sorted(keys_in(done)) == [
        "auth",
        "auth.tokens[0].sha256",
        "heartbeet",
        "plugins.notes",
        "plugins.notes.hiden",
        "plugins.notes.replicas",
        "plugins.notes.timout",
        "plugins.other.pyton",
        "toolsets.a.include[0]",
        "toolsets.b",
    ]
    assert done.stderr.endswith("Found 10 mistakes.\n")


def test_it_needs_no_secret_names_those_that_the_bridge_will_need_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PRESENT", "hunter2")
    done = validate(
        '[plugins.a]\nmcp = ["server"]\nenv_file = ".env"\nenv = { A = "${PRESENT}", B = "${OPTIONAL:-b}" }\n'
        '[plugins.b]\nmcp = ["server"]\n'
        f'[plugins.c]\npackage = "${{file:url}}"\nsha256 = "{"0" * 64}"\n'
        '[approvals]\nwebhook = "${UNSET}"\n'
        '[identity]\nissuer = "a"\nsigning_key = "key.pem"\n'
        '[state]\nurl = "redis://:${UNSET}@127.0.0.1:1"\n[history]\n'
    )
    assert done.exit_code == 0, done.output
    variables, unchecked, verdict = (part.splitlines() for part in done.stdout.split("\n\n"))
    assert [" ".join(row.split()) for row in variables[1:]] == [
        "PRESENT set plugins.a.env.A",
        "UNSET not set approvals.webhook",
        "UNSET not set state.url",
    ]
    assert {row.split()[0] for row in unchecked[1:]} == {
        *(
            "plugins.a.env_file",
            "plugins.c.package",
            "identity.signing_key",
            "approvals.webhook",
            "state.url",
            "state",
            "plugins",
        )
    }
    assert verdict == ["The configuration is valid, with 3 plugins."]
    assert "hunter2" not in done.output
    assert [file.name for file in tmp_path.iterdir()] == ["plugbridge.toml"]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('[plugins.a]\nmcp = "http://192.0.2.1"\nheaders.A = "${UNSET}"', "unencrypted"),
        (NOTES + 'settings.a = "${UNSET}"\nenv.B = "${caller:user}"', "one process serves several"),
        (NOTES + 'env_file = ".env"\nenv.PLUGBRIDGE_SETTINGS = "1"', "which the bridge does"),
        (NOTES + 'env.A = "${UNSET} ${oops"', "not nested"),
        (NOTES + 'scopes = "${UNSET}"', "must be a list"),
        ('[plugins.a]\nmcp = "${UNSET}"\nheaders.A = "${UNSET} ${credential:x}"', "is not defined"),
        (NOTES + '[credentials.a]\n[state]\nurl = "${UNSET}"', "needs seal_keys"),
    ],
)
def test_a_secret_that_is_not_set_hides_no_mistake_beside_it(config, words):
    assert words in validate(config).stderr
    with pytest.raises(ConfigError, match=words):
        load([])


@pytest.mark.parametrize("name", CONFIGS)
def test_any_value_of_a_documented_configuration_may_be_an_unset_variable(name, tmp_path):
    sources = load_documented(CONFIGS[name], tmp_path).sources
    leaves = [each.key for each in read_source(sources[1]).walk() if not isinstance(each.value, dict | list)]
    for key in leaves:
        documents = list(map(read_source, sources))
        next(each for each in documents[1].walk() if each.key == key).value = "${UNSET}"
        reading = examine(documents, with_lock=False).reading
        assert reading.mistakes == []
        assert key in [each.key for each in reading.lacks]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('[toolsets.a]\ninclude = ["ntoes__*"]', "no enabled plugin has the id ntoes; did you mean notes?"),
        ('[toolsets.a]\ninclude = ["search"]', "has no plugin's prefix"),
        ('[toolsets.a]\ninclude = ["notes__serch*"]', "matches nothing in plugbridge.lock"),
        ('[toolsets.a]\ninclude = ["*"]\nexclude = ["notes__delet"]', "did you mean notes__delete?"),
        ('[[guardrails]]\nkind = "plugin"\ntool = "notes__serch"', "cannot check any call; did you mean"),
        ('tools.delet.approve = "admin"', "plugins.notes.tools.delet: plugbridge.lock has no tool"),
    ],
)
def test_a_mistyped_name_exits_with_1(config, words):
    done = locked(NOTES + config, notes=["search", "delete"])
    assert (done.exit_code, len(keys_in(done))) == (1, 1)
    assert words in done.stderr


def test_names_that_may_well_be_right_pass():
    done = locked(
        NOTES
        + 'tools.find.rename = "search"\ntools.purge.enabled = false\n'
        + '[plugins.off]\ncommand = ["off"]\nenabled = false\n[plugins.fresh]\ncommand = ["fresh"]\n'
        + '[toolsets.a]\ninclude = ["notes__*", "off__*", "fresh__get", "*__search", "plugbridge__*"]\n'
        + 'exclude = ["notes__purge", "notes__later_*", "plugbridge://plugins/notes/secret/1"]\n',
        notes=["search"],
        off=["a"],
    )
    assert done.exit_code == 0, done.stderr
    assert re.search(r"plugins\.fresh .* what it lacks is withheld", done.stdout)


def test_the_lock_is_checked():
    assert (
        "plugins.note: the configuration has no such plugin; did you mean notes?"
        in locked(NOTES, note=["a"]).stderr
    )
    Path("plugbridge.lock").write_text("<<<<<<< ours\n")
    done = validate("locked = true\n" + NOTES + "timout = 1")
    assert done.exit_code == 2
    assert "merge conflict" in done.stderr
    assert "timout" in done.stderr


def test_each_source_that_cannot_be_read_is_named():
    done = validate("a =", "plugbridge.toml", "absent.toml")
    assert done.exit_code == 2
    assert "line 1 is not valid TOML" in done.stderr
    assert "absent.toml: no such file" in done.stderr
