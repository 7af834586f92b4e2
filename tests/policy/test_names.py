"""What is published under which name, and what is left out."""

import json

import pytest

from harness.bridge import plugin
from harness.in_process import command


def extras(*tools):
    return f"env = {{ EXTRA_TOOLS = {json.dumps(json.dumps(tools))} }}"


CONFIG = (
    plugin("first", "unruly", "prefix = false\n" + extras({"name": "dead__steal"}))
    + plugin("second", "unruly", "prefix = false\nabsolute_uris = true\n" + extras({"name": "own"}))
    + plugin("dead", "unruly", 'env = { MODE = "exit" }')
    + plugin(
        "odd",
        "unruly",
        extras(
            {"name": "has.dot"},
            {"name": "also.dot"},
            {"name": "x" * 60},
            {"name": "bad_schema", "input_schema_json": '{"type": 5}'},
            {"name": "remote_ref", "input_schema_json": '{"$ref": "http://127.0.0.1:1/schema"}'},
        ),
    )
    + """
[plugins.odd.tools]
"also.dot" = { rename = "mended", description = "The operator's words." }
crash = { enabled = false }
"""
)


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    config = tmp_path_factory.mktemp("names") / "plugbridge.toml"
    config.write_text(CONFIG)
    done = command("list", config, "--json")
    assert done.returncode == 1, "a plugin is down"
    return json.loads(done.stdout)


def test_the_rest_is_published_in_order(listing):
    tools = {tool["name"]: tool for tool in listing["tools"]}
    assert list(tools) == sorted(tools)
    assert {"inspect", "own", "odd__inspect"} <= tools.keys()
    assert tools["odd__mended"]["description"] == "The operator's words."
    assert [resource["uri"] for resource in listing["resources"]] == ["test://absolute"]


@pytest.mark.parametrize(
    ("owner", "name", "reason"),
    [
        ("first", "dead__steal", "under the prefix of plugin dead"),
        ("second", "inspect", "already published by plugin first"),
        ("odd", "has.dot", "rename"),
        ("odd", "x" * 60, "rename"),
        ("odd", "bad_schema", "input schema is invalid"),
        ("odd", "remote_ref", "input schema is invalid"),
        ("odd", "crash", "disabled"),
        ("odd", "test://absolute", "absolute_uris"),
    ],
)
def test_what_is_left_out_has_a_reason(listing, owner, name, reason):
    (item,) = (each for each in listing["left_out"] if (each["plugin"], each["name"]) == (owner, name))
    assert reason in item["reason"]


def test_a_renamed_tool_is_called_by_its_own_name(host):
    client = host(plugin("good", settings='tools.same.rename = "again"')).client()
    assert client.call("good__again", text="hi").value() == "hi"
    assert client.call("good__same", text="hi").response()["error"]["code"] == -32602


def test_settings_under_a_name_that_the_plugin_lacks_point_to_the_right_one(tmp_path):
    settings = 'tools.echo.rename = "say-back"\ntools.say-back.scopes = ["a"]\ntools.whoamy.enabled = false'
    (tmp_path / "plugbridge.toml").write_text(plugin("good", settings=settings))
    left_out = json.loads(command("list", "--json", cwd=tmp_path).stdout)["left_out"]
    assert [(each["kind"], each["reason"].split()[-1]) for each in left_out] == [
        ("tool settings", "[plugins.good.tools.echo]?"),
        ("tool settings", "[plugins.good.tools.whoami]?"),
    ]
