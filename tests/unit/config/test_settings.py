"""`[plugins.<id>.settings]`, `--set` and `${file:PATH}`, as the configuration reads them."""

import os
from pathlib import Path

import pytest

from plugbridge.config import ConfigError, file_text, load
from plugbridge.config.files import settings_files, stamps_of

NOTES = '[plugins.notes]\npython = "notes.py"\n'
SETTINGS = NOTES + "[plugins.notes.settings]\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/ann")
    monkeypatch.setenv("ODD", "~/hunter2")
    Path("notes.py").touch()


def read(content, *assignments, preferred=""):
    Path("plugbridge.toml").write_text(content)
    return load([], assignments=assignments, preferred=preferred)


def values(content, *assignments):
    return read(content, *assignments).plugins["notes"].settings.values


def refusal(content, *assignments):
    with pytest.raises(ConfigError) as caught:
        read(content, *assignments)
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


def test_any_toml_value_is_passed_on_and_integers_stay_exact():
    table = (
        "big = 9007199254740993\nday = 2024-02-29\nat = 2024-02-29T10:00:00Z\nrows = [{ a = [1.5, true] }]"
    )
    assert values(SETTINGS + table) == {
        "big": 2**53 + 1,
        "day": "2024-02-29",
        "at": "2024-02-29T10:00:00+00:00",
        "rows": [{"a": [1.5, True]}],
    }


def test_a_tilde_is_expanded_only_where_it_is_written():
    Path("odd").write_text("~/hunter2")
    table = 'a = ["~/code"]\nb = "${ODD}"\nc = "${file:odd}"\nd = "~ann/code"'
    assert values(SETTINGS + table) == {
        "a": ["/home/ann/code"],
        "b": "~/hunter2",
        "c": "~/hunter2",
        "d": "~ann/code",
    }


def test_only_a_change_of_value_needs_a_restart_and_no_value_is_printed():
    first, same, other = (
        read(SETTINGS + each).plugins["notes"] for each in ("a = 1", "a=1 # Same", "a = true")
    )
    assert first.runs_like(same)
    assert not first.runs_like(other)
    assert "hunter2" not in repr(read(SETTINGS + 'a = "${ODD}"'))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (SETTINGS + "a = nan", "plugins.notes.settings.a: must be a finite number"),
        (SETTINGS + 'a = "${caller:user}"', "works only in headers, metadata and env"),
        (SETTINGS + f'a = 1\nb = "{"hunter2" * 20_000}"', "settings.b: makes the settings 140,014 bytes"),
        (NOTES + 'settings = "hunter2"', "must be a table; write [plugins.notes.settings]"),
        (NOTES + 'env = { PLUGBRIDGE_SETTINGS = "{}" }', "use [plugins.notes.settings]"),
        ('[plugins.a]\nmcp = ["x"]\nsettings = {}', "give an MCP server its values in env"),
        (
            '[plugins.a]\naddress = "127.0.0.1:1"\nsettings = {}',
            "set PLUGBRIDGE_SETTINGS where it is started",
        ),
        ('[plugins.a]\ngrpc = "127.0.0.1:1"\nsettings = {}', "in fixed or metadata"),
    ],
    ids=lambda each: each[-30:],
)
def test_a_mistake_names_its_fix(content, words):
    assert words in refusal(content)


@pytest.mark.parametrize(
    ("saved", "text"),
    [
        (b"key\n", "key"),
        (b"key\r", "key"),
        (b"\xef\xbb\xbfkey\r\n", "key"),
        (b" key \n\n", " key \n"),
        (b"a\r\nb", "a\r\nb"),
        (b"${HOME} ${file:key} $${", "${HOME} ${file:key} $${"),
    ],
)
def test_a_file_gives_its_text_less_one_line_end_and_is_not_expanded(saved, text):
    Path("key").write_bytes(saved)
    assert read(NOTES + 'env = { A = "<${file:key}>" }').plugins["notes"].env == {"A": f"<{text}>"}


def test_a_file_is_relative_to_the_source_that_names_it_and_may_give_a_number():
    Path("site").mkdir()
    Path("site/count").write_text("3\n")
    Path("site/more.toml").write_text('[plugins.notes]\nreplicas = "${file:count}"')
    read(NOTES)
    assert load(["plugbridge.toml", "site/more.toml"]).plugins["notes"].replicas == 3


def test_a_variable_named_file_still_takes_a_default():
    assert values(SETTINGS + 'a = "${file:-none}"\nb = "$${file:x}"') == {"a": "none", "b": "${file:x}"}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda file: None, "there is no file"),
        (Path.mkdir, "is not a plain file"),
        (os.mkfifo, "is not a plain file"),
        (lambda file: file.write_bytes(b"hunter2\0credential:x\0"), "is not UTF-8 text"),
        (lambda file: file.write_text("hunter2", "utf-16"), "is not UTF-8 text"),
        (lambda file: file.write_text("x" * (file_text.MAX_BYTES + 1)), "is larger than"),
        (lambda file: file.write_text("hunter2"), 'heartbeat = "${file:key}"'),
    ],
)
def test_a_file_that_will_not_do_is_named_and_never_quoted(make, words):
    make(Path("key"))
    assert words in refusal('heartbeat = "${file:key}"')


def test_a_swapped_link_to_a_mounted_secret_counts_as_a_change():
    for version in ("v1", "v2"):
        Path(version).mkdir()
        Path(version, "key").write_text(version)
        os.utime(f"{version}/key", (0, 0))
    Path("..data").symlink_to("v1")
    Path("key").symlink_to("..data/key")
    files = settings_files(read(SETTINGS + 'a = "${file:key}"'))
    before = stamps_of(files)
    Path("..new").symlink_to("v2")
    Path("..new").replace("..data")
    assert stamps_of(files) != before
    assert load([]).plugins["notes"].settings.values == {"a": "v2"}


def test_set_overrides_one_key_with_a_string():
    Path("key").write_text("k\n")
    given = values(SETTINGS + "a = { b = 1, c = 2 }", "a.b=5", '"x.y"=p=q:r', "d=~/z", "e=${file:key}", "f=")
    assert given == {"a": {"b": "5", "c": 2}, "x.y": "p=q:r", "d": "/home/ann/z", "e": "k", "f": ""}


def test_among_several_plugins_set_goes_to_the_named_one_or_else_the_called_one():
    both = NOTES + '[plugins.other]\ncommand = ["x"]'
    plugins = read(both, "a=1", "notes:b=2", preferred="other").plugins
    assert [each.settings.values for each in plugins.values()] == [{"b": "2"}, {"a": "1"}]
    assert "say which of notes, other it is for, as in --set notes:a=" in refusal(both, "a=hunter2")
    assert "did you mean notes?" in refusal(both, "note:a=hunter2")


@pytest.mark.parametrize("assignment", ["hunter2", "=hunter2", "a b=hunter2", "#=hunter2", "list.0=hunter2"])
def test_a_wrong_set_is_refused_without_its_value(assignment):
    assert refusal(SETTINGS + "list = [1]", assignment).startswith("--set")
