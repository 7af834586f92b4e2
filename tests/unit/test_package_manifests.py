"""What is refused in a manifest of either format, and what an MCPB bundle's comes to mean."""

import json
import os
import sys
from pathlib import Path

import pytest

from harness.packages import manifest
from plugbridge.config.plugin_settings import SettingsTable
from plugbridge.config.unpacked import Unpacked
from plugbridge.packages.filling import filled_command, with_filled_env
from plugbridge.packages.format import BadPackage
from plugbridge.packages.reading import MAX_MANIFEST_BYTES, read_package
from plugbridge.schemas.settings import settings_schema

OWN, MCPB = "plugbridge-package.json", "manifest.json"
SECRET = {"type": "object", "properties": {"key": {"type": "string", "writeOnly": True}}}


def read(folder, name, contents):
    for path in "plugin.py", "server/index.js", "lib/helper.py":
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).touch()
    (folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    return read_package(folder)


def built(**build):
    return {"builds": {"any": build}}


def needing(variable):
    return {"protocol": "mcp", "credentials": [{"name": "github", "variable": variable}]}


def bundle(*args, command="node", env=None, overrides=None, **fields):
    config = {"command": command, "args": args, "env": env or {}, "platform_overrides": overrides or {}}
    server = {"type": "node", "entry_point": "server/index.js", "mcp_config": config}
    return {"manifest_version": "0.3", "name": "demo", "version": "1.0.0", "server": server} | fields


def launched(folder, contents, **settings):
    """The arguments and the variables of its process, for settings that /etc/bridge/a.toml states."""
    build = read(folder, MCPB, contents).build_for_here()
    origin = Unpacked(name="demo", version="1", sha256="", folder=folder, env=build.env)
    table = SettingsTable(json.dumps(settings), files={(): Path("/etc/bridge/a.toml")})
    command = filled_command(build.command, origin, Path("/instance"), table)
    return list(command[1:]), with_filled_env(origin, Path("/instance"), table).env


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ({"description": "\0credential:github\0"}, "NUL"),
        ({"settings": {"properties": {"a\0": {}}}}, "NUL"),
        ({"description": "\udc00"}, "not valid"),
        ({"description": "\ud800"}, "not valid"),
        ({"settings": json.loads('{"a":' * 200 + "1" + "}" * 200)}, "levels deep"),
        ({"description": "x" * MAX_MANIFEST_BYTES}, "larger than 8 MiB"),
        ({"name": "../up"}, "has the name"),
        ({"name": "-rf"}, "has the name"),
        ({"version": "1.0\n"}, "has the version"),
        ({"\x1b[2J\n" * 999: 1}, "unknown field"),
        ({"builds": {}}, "has no build"),
        ({"builds": {"\x1b": {"python": "plugin.py"}}}, "has a build for"),
        (built(), "either command or python"),
        (built(python="plugin.py", command=["node"]), "either command or python"),
        (built(command=["node"], arguments=["a"]), "go with python"),
        (built(python="plugin.py", arguments=["${other}"]), "means nothing there"),
        (built(python="../plugin.py"), "outside the package"),
        (built(python="x" * 999), "runs 'xxx"),
        (built(command=["${package}/../other"]), "outside the package"),
        (built(command=["${package}//bin/sh"]), "outside the package"),
        (built(command=["${package}/server"]), "no such file"),
        (built(command=["/bin/sh"]), "a name on PATH"),
        (built(command=["${settings.greeting}"]), "cannot choose what runs"),
        (built(command=["${package}/${settings.greeting}"]), "cannot choose what runs"),
        (built(command=["npx", "-y", "server"]), "runs npx, which fetches code"),
        (built(command=["uv", "tool", "run", "server"]), "runs uv, which fetches code"),
        (built(command=["uv", "run", "plugin.py"]), "runs uv, which fetches code"),
        (built(command=["sh", "-c", "cd /tmp && exec uvx server"]), "runs uvx"),
        (built(command=["env", "A=1", "pipx", "run", "server"]), "runs pipx"),
        (built(command=["python3", "-m", "pipx", "run", "server"]), "runs pipx"),
        (built(command=["node", "${credential:github}"]), "means nothing there"),
        (built(command=["node"], env={"A": "${settings.other}"}), "no such setting"),
        (built(command=["node"], env={"A=B": ""}), "sets the variable"),
        (built(command=["node"], env={"PLUGBRIDGE_DATA_DIR": "/"}), "only the bridge sets"),
        (needing("PATH"), "end in TOKEN"),
        (needing("PLUGBRIDGE_TOKEN"), "end in TOKEN"),
        (needing(""), "end in TOKEN"),
        ({"credentials": [{"name": "a}b"}]}, "lower-case"),
        ({"credentials": [{"name": "a"}, {"name": "a"}]}, "twice"),
        ({"settings": {"type": "string"}}, "schema that cannot be used"),
        ({"settings": {"type": "object", "properties": 1}}, "schema that cannot be used"),
        ({"sandbox": {"read": ["."]}}, "must begin with"),
        ({"sandbox": {"write": ["~/notes/../.ssh"]}}, "must begin with"),
        ({"sandbox": {"read": ["/a\u202eb"]}}, "does not print"),
        ({"sandbox": {"write": ["${package}"]}}, "means nothing there"),
        ({"sandbox": {"network": ["https://example.com/"]}}, "not a host"),
        ({"sandbox": {"network": ["${settings.key}"]}, "settings": SECRET}, "a secret"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_manifest_that_cannot_be_run_as_it_says_is_refused_in_one_line(tmp_path, fields, refusal):
    with pytest.raises(BadPackage, match=refusal) as raised:
        read(tmp_path, OWN, manifest(**fields))
    assert str(raised.value).isprintable()
    assert len(str(raised.value)) < 700


@pytest.mark.parametrize(
    ("contents", "refusal"),
    [
        (bundle(manifest_version="0.5"), "version 0.5, .* upgrade plugbridge"),
        ({"name": "A web app"}, "not an MCPB bundle"),
        (bundle(compatibility={"platforms": ["win32"]}), "built for win32"),
        (bundle(command="npx"), "fetches code"),
        (bundle("run", "uvx", "server", command="uv"), "runs uvx"),
        (bundle(command=""), "nothing says how to run it"),
        (bundle(command="../node"), "outside the package"),
        (bundle(command="${HOME}/bin/node"), "cannot choose what runs"),
        (bundle("${PATH}"), "not one of MCPB's variables"),
        (bundle("${user_config.missing}"), "no such setting"),
        (bundle(user_config={"a": {"type": "colour"}}), "setting a, which is not valid"),
    ],
)
def test_a_bundle_that_cannot_be_run_is_refused(tmp_path, contents, refusal):
    with pytest.raises(BadPackage, match=refusal):
        read(tmp_path, MCPB, contents)


def test_a_zip_with_both_manifests_is_refused(tmp_path):
    (tmp_path / MCPB).write_text(json.dumps(bundle()))
    with pytest.raises(BadPackage, match="has both"):
        read(tmp_path, OWN, manifest())


def test_a_zip_of_the_folder_itself_is_told_to_be_of_its_contents(tmp_path):
    with pytest.raises(BadPackage, match=r"inside the folder server.*zip the contents"):
        read(tmp_path, f"server/{MCPB}", bundle())


def test_a_bundle_from_windows_gets_a_plain_name_and_an_executable_program(tmp_path):
    contents = bundle(command="server\\index.js", name="@acme/My Server", dxt_version="0.1")
    del contents["manifest_version"]
    package = read(tmp_path, MCPB, "\ufeff" + json.dumps(contents))
    assert package.name == "acme-My-Server"
    assert package.build_for_here().command == ("${package}/server/index.js",)
    assert os.access(tmp_path / "server/index.js", os.X_OK)


def test_this_systems_override_replaces_what_it_states(tmp_path):
    overrides = {sys.platform: {"env": {"B": "2"}}, "win32": {"command": "npx"}}
    assert launched(tmp_path, bundle("a", env={"A": "1"}, overrides=overrides)) == (["a"], {"B": "2"})


def test_a_uv_bundle_needs_only_its_entry_point(tmp_path):
    contents = bundle(manifest_version="0.4", server={"type": "uv", "entry_point": "plugin.py"})
    command = read(tmp_path, MCPB, contents).build_for_here().command
    assert command == ("uv", "run", "--directory", "${package}", "${package}/plugin.py")


def test_variables_and_relative_paths_find_their_files(tmp_path):
    words = (
        "${__dirname}${/}a",
        "${DOWNLOADS}${pathSeparator}b",
        "--main=server/index.js",
        "server",
        "no/file",
    )
    arguments, env = launched(tmp_path, bundle(*words, env={"PYTHONPATH": "lib:${HOME}", "MODE": "lib"}))
    home = Path.home()
    own = f"--main={tmp_path}/server/index.js"
    assert arguments == [f"{tmp_path}/a", f"{home}/Downloads/b", own, "server", "no/file"]
    assert env == {"PYTHONPATH": f"{tmp_path}/lib:{home}", "MODE": "lib"}


def test_python_finds_a_module_at_the_bundles_root(tmp_path):
    assert launched(tmp_path, bundle("-m", "lib.helper", command="python"))[1] == {
        "PYTHONPATH": str(tmp_path)
    }


def test_an_unset_setting_leaves_no_placeholder_and_no_dangling_option(tmp_path):
    words = "--a", "${user_config.a}", "-v", "--b=${user_config.a}", "--dirs", "${user_config.dirs}", "end"
    options = {"a": {"type": "string"}, "dirs": {"type": "directory", "multiple": True, "default": []}}
    contents = bundle(*words, env={"A": "Bearer ${user_config.a}"}, user_config=options)
    assert launched(tmp_path, contents, dirs=[]) == (["-v", "end"], {})


def test_a_setting_after_an_option_of_another_name_is_required_and_the_option_stays(tmp_path):
    words = (
        "--read-only",
        "${user_config.dirs}",
        "--key",
        "${user_config.apiKey}",
        "-n",
        "${user_config.n2}",
    )
    options = {
        "dirs": {"type": "directory", "multiple": True, "default": []},
        "apiKey": {"type": "string"},
        "n2": {"type": "number", "default": 0},
    }
    assert launched(tmp_path, bundle(*words, user_config=options))[0] == ["--read-only", "-n", "0"]
    schema = settings_schema(json.dumps(read_package(tmp_path).settings))
    assert schema.problems({}, 1)
    assert schema.problems({"dirs": []}, 1)
    assert not schema.problems({"dirs": ["/a"]}, 1)


@pytest.mark.parametrize(
    ("files", "options", "is_said"),
    [
        (["pyproject.toml"], [], True),
        (["pyproject.toml", "uv.lock"], [], False),
        (["pyproject.toml", "uv.lock"], ["--with", "click"], True),
    ],
)
def test_a_bundle_says_if_no_lock_pins_its_dependencies(tmp_path, files, options, is_said):
    for name in files:
        (tmp_path / name).touch()
    offer = read(tmp_path, MCPB, bundle("run", *options, "plugin.py", command="uv")).catalog
    assert ("No uv.lock pins them" in offer.caveat) == is_said


def test_a_list_repeats_its_word_and_is_joined_in_a_variable(tmp_path):
    options = {"dirs": {"type": "directory", "multiple": True}, "tags": {"type": "string", "multiple": True}}
    env = {"DIRS": "${user_config.dirs}", "TAGS": "${user_config.tags}"}
    contents = bundle("${user_config.dirs}", "--tag=${user_config.tags}", env=env, user_config=options)
    assert launched(tmp_path, contents, dirs=["/a", "b"], tags=["x", "${package}"]) == (
        ["/a", "/etc/bridge/b", "--tag=x", "--tag=${package}"],
        {"DIRS": "/a:/etc/bridge/b", "TAGS": "x,${package}"},
    )


def test_defaults_are_filled_and_only_those_outside_the_bundle_can_become_grants(tmp_path):
    options = {
        "notes": {"type": "directory", "default": "${DOCUMENTS}/notes"},
        "rules": {"type": "file", "default": "${__dirname}/plugin.py"},
        "here": {"type": "directory", "default": "lib"},
        "quiet": {"type": "boolean", "default": False},
        "depth": {"type": "number", "default": 10},
    }
    contents = bundle(*(f"${{user_config.{name}}}" for name in options), user_config=options)
    paths = [f"{Path.home()}/Documents/notes", f"{tmp_path}/plugin.py", f"{tmp_path}/lib"]
    assert launched(tmp_path, contents)[0] == [*paths, "false", "10"]
    package = read_package(tmp_path)
    shown = [package.settings["properties"][name].get("default") for name in ("notes", "rules", "here")]
    assert shown == ["~/Documents/notes", None, None]
    assert package.sandbox.read == ("${settings.rules}",)
    assert package.sandbox.write == ("${settings.notes}", "${settings.here}")


def test_user_config_becomes_a_schema_that_judges_settings(tmp_path):
    options = {
        "key": {"type": "string", "required": True, "sensitive": True},
        "depth": {"type": "number", "min": 1, "max": 5},
    }
    schema = settings_schema(json.dumps(read(tmp_path, MCPB, bundle(user_config=options)).settings))
    assert schema.root.member("key").is_secret
    assert not schema.problems({"key": "k", "depth": 2.5}, 1)
    for wrong in {}, {"key": ""}, {"key": "k", "depth": 0}, {"key": "k", "depth": 6}, {"key": "k", "dpth": 1}:
        assert schema.problems(wrong, 1), wrong


@pytest.mark.parametrize(
    ("fields", "is_held"),
    [
        ({"tools": [{"name": "listed"}]}, True),
        ({"tools": [{"name": "listed"}], "tools_generated": True}, False),
        ({"tools": []}, False),
    ],
)
def test_a_bundle_is_held_to_the_names_that_it_lists(tmp_path, fields, is_held):
    offer = read(tmp_path, MCPB, bundle(**fields)).catalog
    assert not offer.objection("tool", "listed", {"description": "In other words."})
    assert bool(offer.objection("tool", "other", {})) == is_held
    assert not offer.objection("resource", "file:///a", {})
    assert ("only the names of its tools" in offer.caveat) == is_held
    assert 'network = ["api.example.com"]' in offer.caveat
