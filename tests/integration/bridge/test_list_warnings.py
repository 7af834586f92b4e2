"""What `list` says of plugins that share URIs, and of MCP Apps under a prefix."""

import json
import sys

import pytest

from harness.in_process import command

PLUGIN = """
import json, sys
from plugbridge_kit import Plugin

plugin = Plugin("shared")
for name, meta in json.loads(sys.argv[1]).items():
    plugin.add_tool(name, lambda: None, meta=meta)
for uri in sys.argv[2:]:
    plugin.resource(uri, name=uri)(lambda a="", b="": "")
plugin.run()
"""
# Each pair is a template of the plugin "one", something of the plugin "two", and a URI that both match.
OVERLAPS = [
    ("listed://{+a}", "listed://docs/readme", "listed://docs/readme"),
    ("renamed://{a}", "renamed://{b}", "renamed://x"),
    ("wider://{+a}", "wider://users/{a}/posts", "wider://users/x/posts"),
    ("crossed://{a}/rows", "crossed://users/{b}", "crossed://users/rows"),
    ("ends:///{+a}.md", "ends:///docs/{+a}", "ends:///docs/x.md"),
    ("query://find{?a}", "query://{a}", "query://find"),
    ("segment://root{/a}", "segment://root/{a}", "segment://root/x"),
]
APART = [
    ("apart://users/{a}", "apart://teams/{a}"),
    ("deeper://{a}", "deeper://{a}/{b}"),
    ("suffix://{a}.md", "suffix://readme.txt"),
    ("relative/{a}", "relative/{a}"),
]
VIEW = {"ui": {"resourceUri": "ui://map/view.html"}}


@pytest.fixture(scope="module")
def warnings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warnings")
    (folder / "plugin.py").write_text(PLUGIN)

    def entry(name, tools, uris, settings=""):
        command = json.dumps([sys.executable, "plugin.py", json.dumps(tools), *uris])
        return f"[plugins.{name}]\ncommand = {command}\nabsolute_uris = true\n{settings}\n"

    ones, twos = ([each[side] for each in OVERLAPS + APART] for side in (0, 1))
    (folder / "plugbridge.toml").write_text(
        entry("one", {"draw": VIEW, "plain": {}, "zoom": VIEW}, [*ones, "own://{a}", "own://{+b}", "own://x"])
        + entry("two", {"show": VIEW}, twos, "prefix = false")
    )
    done = command("list", "--json", cwd=folder)
    assert done.returncode == 0, done.stdout
    assert json.loads(done.stdout)["left_out"] == []
    return [f"{each['tool']} {each['problem']}" for each in json.loads(done.stdout)["warnings"]]


@pytest.mark.parametrize("overlap", OVERLAPS, ids=lambda each: each[0])
def test_an_overlap_names_both_plugins_and_a_uri_that_they_share(warnings, overlap):
    (warning,) = (each for each in warnings if overlap[0] in each)
    assert all(part in warning for part in (*overlap, "plugin one", "plugin two"))


def test_uris_that_differ_or_belong_to_one_plugin_draw_no_warning(warnings):
    assert len([each for each in warnings if "template" in each]) == len(OVERLAPS)


def test_an_app_under_a_prefix_is_told_once_to_drop_it(warnings):
    (warning,) = (each for each in warnings if "MCP App" in each)
    assert warning.startswith("one__draw ")
    assert warning.endswith("set `prefix = false` under [plugins.one]")
