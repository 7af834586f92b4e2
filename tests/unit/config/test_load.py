"""Reading and merging configuration sources."""

import sys
from pathlib import Path

import pytest

from plugbridge.config import ConfigError, Limits, is_loopback, load, parse_duration
from plugbridge.config.kinds.address import RemotePlugin
from plugbridge.config.kinds.command import CommandPlugin

NOTES = '[plugins.notes]\npython = "notes.py"\n'
REMOTE = "[plugins.notes]\naddress = "


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("UNSET", raising=False)
    monkeypatch.setenv("SECRET", "hunter2")
    (tmp_path / "notes.py").touch()


def write(name, content=""):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(content):
    write("plugbridge.toml", content)
    return load([])


def refusal(content):
    with pytest.raises(ConfigError) as caught:
        read(content)
    return str(caught.value)


def test_defaults(tmp_path):
    config = read(NOTES)
    notes = config.plugins["notes"]
    assert config.sources == (tmp_path / "plugbridge.toml",)
    assert (notes.python, notes.cwd) == (tmp_path / "notes.py", tmp_path)
    assert (notes.start_timeout, notes.call_timeout, notes.max_concurrency) == (30, 60, 64)
    assert config.limits == Limits(
        request_size=16 << 20,
        result_size=8 << 20,
        json_depth=128,
        tools_per_plugin=10_000,
        queue_calls=1024,
        queue_size=64 << 20,
    )


def test_a_python_file_is_a_source(tmp_path):
    file = write("${odd}/my_notes.py")
    plugin = load([str(file)]).plugins["my-notes"]
    assert (plugin.python, plugin.cwd) == (file, file.parent)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("My Notes.py", "rename the file"),
        ("absent.toml", "no such file"),
        (".", "is a folder"),
        ("", "empty"),
    ],
)
def test_a_bad_source_is_explained(source, expected):
    write("My Notes.py")
    with pytest.raises(ConfigError, match=expected):
        load([source])


def test_later_sources_override_key_by_key_and_paths_follow_their_own_file(tmp_path):
    write("a/.env", "FROM_FILE=1")
    write(
        "a/first.toml",
        '[plugins.z]\ncommand = ["./z"]\n[plugins.notes]\npython = "../notes.py"\nenv_file = ".env"\n'
        'env = { A = "1", B = "1" }\npass_env = ["X"]\ntools.find = { rename = "f", timeout = 1 }',
    )
    write(
        "b/second.toml",
        '[plugins.notes]\ncommand = ["bin/notes", "./arg"]\nenv.B = "2"\npass_env = ["Y"]\n'
        'tools.find.timeout = "2m"\n[plugins.z]\ntimeout = 5',
    )
    plugins = load(["a/first.toml", "b/second.toml"]).plugins
    notes = plugins["notes"]
    assert list(plugins) == ["z", "notes"]
    assert (type(notes), notes.command) == (CommandPlugin, (str(tmp_path / "b/bin/notes"), "./arg"))
    assert (notes.cwd, plugins["z"].cwd) == (tmp_path / "b", tmp_path / "a")
    assert (notes.env, notes.pass_env) == ({"FROM_FILE": "1", "A": "1", "B": "2"}, ("Y",))
    assert (notes.tools["find"].rename, notes.tools["find"].timeout) == ("f", 120)


def test_a_later_address_drops_the_earlier_launch_keys():
    write("a.toml", NOTES + 'env = { A = "${UNSET}" }\ntimeout = 5')
    write("b.toml", REMOTE + '"localhost:1"')
    notes = load(["a.toml", "b.toml"]).plugins["notes"]
    assert (type(notes), notes.address, notes.timeout) == (RemotePlugin, "localhost:1", 5)


def test_an_error_names_the_file_that_stated_the_key():
    write("a.toml", NOTES + "timeout = 0")
    write("b.toml", "[plugins.notes]\nprefix = false")
    with pytest.raises(ConfigError, match=r"a\.toml: plugins\.notes\.timeout"):
        load(["a.toml", "b.toml"])


def test_a_symlinked_program_stays_a_symlink(tmp_path):
    (tmp_path / "python").symlink_to(sys.executable)
    plugins = read('[plugins.a]\ncommand = ["./python"]\n[plugins.b]\ncommand = ["node"]').plugins
    assert (plugins["a"].command, plugins["b"].command) == ((str(tmp_path / "python"),), ("node",))


def test_variables_expand_once(monkeypatch):
    monkeypatch.setenv("NESTED", "${SECRET}")
    monkeypatch.setenv("EMPTY", "")
    notes = read(
        NOTES + 'env.A = "${SECRET} ${UNSET:-a:b} ${EMPTY:-c} $${UNSET} $HOME $$ ${NESTED}"\n'
        'max_concurrency = "${UNSET:-3}"\nprefix = "${UNSET:-false}"'
    ).plugins["notes"]
    assert notes.env == {"A": "hunter2 a:b c ${UNSET} $HOME $$ ${SECRET}"}
    assert (notes.max_concurrency, notes.prefix) == (3, False)


def test_a_disabled_plugin_needs_neither_its_variables_nor_its_files():
    assert read('[plugins.a]\nenabled = false\npython = "absent.py"\nenv.A = "${UNSET}"').plugins == {}


def test_files_saved_on_windows_read_the_same():
    write(".env", "\ufeffA=файл\r\nexport B='x y'\r\n# note\r\nC=file\r\n")
    text = NOTES + 'env_file = ".env"\nenv.C = "env"\ntools.a.description = """one\ntwo"""\n'
    config = read("\ufeff" + text.replace("\n", "\r\n"))
    assert config == read(text)
    assert config.plugins["notes"].env == {"A": "файл", "B": "x y", "C": "env"}


def test_an_unset_variable_in_an_env_file_is_an_obstacle_and_not_an_empty_string():
    write(".env", "A=1\nB=${A}${NO_SUCH_NAME:-}\nPASSWORD='hun${ter}2'\n")
    message = read(NOTES + 'env_file = ".env"').plugins["notes"].obstacle
    assert "line 3 has a ${NAME} that is not set" in message
    assert "ter}" not in message


def test_a_bad_line_in_an_env_file_is_named_but_not_shown():
    write(".env", 'A=1\n\nB="hunter2\n')
    message = refusal(NOTES + 'env_file = ".env"')
    assert "line 3" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (NOTES + "timout = 1", "plugins.notes.timout: unknown key; did you mean timeout?"),
        ("[plugin.notes]", "did you mean plugins?"),
        ("sources = []", "unknown key"),
        ("plugins = 1", "must be a table"),
        ("[[plugins]]", "must be a table"),
        ("[plugins.my_notes]", "single hyphens"),
        ("[plugins.notes]", "add one of"),
        (NOTES + 'command = ["x"]', "only one of python and command"),
        ('[plugins.a]\npython = "absent.py"', '"absent.py": no such file'),
        (NOTES + 'cwd = "absent"', "no such folder"),
        ('[plugins.a]\ncommand = "node a.js"', '["node", "plugin.js"]'),
        ('[plugins.a]\ncommand = ["node a.js"]', "no shell"),
        ("[plugins.a]\ncommand = []", "names no program"),
        ('heartbeat = "${UNSET}"', "heartbeat: the variable UNSET is not set"),
        (NOTES + 'env.A = "${UNSET"', "${NAME}"),
        (NOTES + "env.PORT = 80", "put it in quotes"),
        (NOTES + 'env."A=B" = "1"', "NUL"),
        (NOTES + 'env."A\\u0000" = "1"', "NUL"),
        (NOTES + 'env.A = "\\u0000"', "NUL"),
        (NOTES + 'pass_env = ["A=1"]', "pass_env[0]"),
        (NOTES + "timeout = nan", "above zero"),
        (NOTES + "timeout = -1", "above zero"),
        (NOTES + "timeout = true", "not a duration"),
        (NOTES + "max_concurrency = true", "whole number"),
        (NOTES + "max_concurrency = 0", "from 1"),
        (NOTES + 'schemas = "raw"', '"portable" or "verbatim"'),
        (NOTES + 'tools."a.b".rename = "a b"', 'tools."a.b".rename'),
        (NOTES + "timeout = 30s\n", "line 3"),
        (NOTES + 'timeout = "30s', "line 3"),
        (NOTES.encode("utf-16"), "save it again as UTF-8"),
        (REMOTE + '"http://localhost:1"', "not an address"),
        (REMOTE + '"localhost:70000"', "port"),
        (REMOTE + '"192.0.2.1:1"', "insecure = true"),
        (REMOTE + '"localhost:1"\ncwd = "."', "cwd: applies only to a plugin that the bridge launches"),
        ("[limits]\njson_depth = 201", "from 1 to 200"),
        ('[limits]\nqueue_size = "lots"', "not a size"),
        ("[limits]\nqueue_size = inf", "finite"),
    ],
)
def test_a_mistake_is_refused_with_the_file_the_key_and_the_fix(content, expected, tmp_path):
    message = refusal(content)
    assert message.startswith(str(tmp_path / "plugbridge.toml"))
    assert expected in message


@pytest.mark.parametrize(
    "content",
    [
        *(NOTES + key + ' = "${SECRET}"' for key in ("timeout", "cwd", "schemas", "prefix", "env")),
        NOTES + 'tools.a.rename = "${SECRET}!"',
        '[plugins.a]\ncommand = ["x ${SECRET}"]',
        REMOTE + '"${SECRET}"',
        REMOTE + '"${SECRET}:1"',
    ],
)
def test_no_error_shows_a_variables_value(content):
    assert "hunter2" not in refusal(content)


def test_no_obstacle_shows_a_variables_value():
    obstacle = read(NOTES + 'env_file = "${SECRET}"').plugins["notes"].obstacle
    assert 'env_file = "${SECRET}": no such file' in obstacle
    assert "hunter2" not in obstacle


def test_addresses(tmp_path):
    for address in ("127.0.0.1:1", "[::1]:1", "localhost:1", "unix:/run/a.sock"):
        assert read(f'{REMOTE}"{address}"').plugins["notes"].address == address
    assert read(REMOTE + '"unix:a.sock"').plugins["notes"].address == f"unix:{tmp_path}/a.sock"
    assert read(REMOTE + '"192.0.2.1:1"\ninsecure = true').plugins["notes"].address == "192.0.2.1:1"


def test_loopback():
    assert all(map(is_loopback, ["localhost", "127.0.0.2", "::1", "[::1]", "::ffff:127.0.0.1"]))
    assert not any(map(is_loopback, ["", "0.0.0.0", "::", "127.0.0.1.example.com", "localhost.example.com"]))


def test_units():
    assert list(map(parse_duration, ["500ms", "1.5 s", "2m", "1h", "3", 4])) == [0.5, 1.5, 120, 3600, 3, 4]
    limits = read('[limits]\nrequest_size = "500KB"\nresult_size = "1.5 MiB"\nqueue_size = 7').limits
    assert (limits.request_size, limits.result_size, limits.queue_size) == (500_000, 3 << 19, 7)
