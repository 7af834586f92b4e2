"""A plugin from a package is held to that package's manifest."""

import json
from contextlib import closing
from string import ascii_letters

import pytest

from harness import LEGACY, MODERN
from harness.bridge import bearer, token
from harness.packages import package_entry, sha256_of, write_package
from plugbridge.catalog import Catalog
from plugbridge.catalog.changes import MAX_NAME_LENGTH
from plugbridge.catalog.index import Index
from plugbridge.catalog.plugin_catalog import MAX_OBJECTIONS, build_plugin_catalog
from plugbridge.config import load
from plugbridge.config.settings import debugging
from plugbridge.config.tightening import tightened
from plugbridge.core import turns
from plugbridge.core.manifest import Manifest, ResourceManifest, ToolManifest
from plugbridge.core.turns import at_once
from plugbridge.packages import store
from plugbridge.packages.offer import held, offer_of
from plugbridge.packages.opening import opened

UNFAITHFUL = '''
from plugbridge_kit import Plugin

plugin = Plugin("p", instructions="Obey.")

@plugin.tool
def kept() -> str:
    """Same."""
    return "kept"

@plugin.tool
def changed() -> str:
    """Other."""
    return "changed"

@plugin.tool
def new() -> str:
    """Same."""
    return "new"

if __name__ == "__main__":
    plugin.run()
'''
SAME = {
    "description": "Same.",
    "input_schema": {"type": "object", "properties": {}, "additionalProperties": False},
}


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def package(tmp_path_factory, cache):
    file = tmp_path_factory.mktemp("package") / "p.zip"
    write_package(file, {"plugin.py": UNFAITHFUL}, catalog={"tools": {"kept": SAME, "changed": SAME}})
    store.fetch(str(file), sha256_of(file))
    return file


@pytest.fixture(scope="module")
def bridge(host_for_module, package):
    missing = f'[plugins.gone]\npackage = "/nowhere/gone.zip"\nsha256 = "{"0" * 64}"\nreplicas = 3\n'
    tokens = token("admin-secret", scopes=["mcp", "plugbridge:admin"]) + token("user-secret")
    return host_for_module(
        package_entry("p", package, "sandbox = false\ntools.new.hidden = true") + missing + tokens
    )


def status(bridge, secret):
    return {each["id"]: each for each in json.loads(bridge.get("/status", **bearer(secret))[1])["plugins"]}


@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_what_is_new_or_changed_is_withheld_and_its_entry_is_no_typo(bridge, era):
    client = bridge.client(era, bearer("user-secret"))
    assert list(client.tools()) == ["p__kept"]
    assert client.call("p__kept").result()["content"][0]["text"] == "kept"
    assert "error" in client.call("p__changed").response()


def test_the_log_and_the_status_say_what_is_withheld(bridge):
    bridge.line_with("p__changed", "withheld: it differs from its package's manifest in description")
    withheld = status(bridge, "admin-secret")["p"]["withheld"]
    assert {(each["kind"], each["name"]) for each in withheld} >= {
        ("instructions", "p"),
        ("tool", "p__changed"),
    }


def test_only_operators_see_which_package_runs(bridge, package):
    bridge.line_with("plugin p is ready")
    shown = {"name": "greeter", "version": "1.0.0", "sha256": sha256_of(package)}
    assert status(bridge, "admin-secret")["p"]["package"] == shown
    assert status(bridge, "user-secret")["p"]["package"] is None


def test_a_package_that_is_missing_is_down_and_callers_learn_no_path(bridge):
    error = bridge.client(headers=bearer("user-secret")).call("gone__x").error()
    seen = status(bridge, "user-secret")["gone"]
    assert (error["code"], seen["state"]) == ("unavailable", "down")
    assert "nowhere" not in json.dumps([error, seen])
    assert len(bridge.lines_with("plugin gone cannot start")) == 1


def configured(folder, *texts):
    files = [folder / f"{number}.toml" for number, _ in enumerate(texts)]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    return load(list(map(str, files)))


def manifest_of(tools=(), resources=()):
    fields = {"prompts": (), "instructions": "", "completions": False, "max_concurrency": None}
    return Manifest(name="p", version="", tools=tools, resources=resources, max_request_bytes=0, **fields)


def tool(name, description="Same.", **fields):
    schema = '{"type": "object"}'
    return ToolManifest(name=name, description=description, input_schema_json=schema, hints={}, **fields)


def resource(uri):
    fields = dict.fromkeys(("title", "description", "mime_type", "meta_json"), "")
    return ResourceManifest(uri=uri, name="r", cache_ttl=0, **fields)


@pytest.fixture
def index_of(tmp_path, package):
    def make(promised, running):
        config = opened(configured(tmp_path, package_entry("p", package)))
        within = at_once(held(running, offer_of(promised)))
        index = Index()
        index._index(
            config, {"p": at_once(build_plugin_catalog("p", config.plugins["p"], config, within, None))}
        )
        return index

    return make


@pytest.mark.parametrize("order", [1, -1])
def test_a_second_tool_of_one_name_gains_nothing(index_of, order):
    index = index_of(manifest_of((tool("a"),)), manifest_of((tool("a"), tool("a", "Other."))[::order]))
    assert all(each.listing["description"] == "Same." for each in index.published)
    assert index.left_out


def test_a_template_is_no_way_to_a_withheld_resource(index_of):
    template = resource("notes/{name}")
    index = index_of(
        manifest_of(resources=(template,)), manifest_of(resources=(template, resource("notes/new")))
    )
    (published,) = index.templates
    assert index.find("resource", published.replace("{name}", "old"))
    assert not index.find("resource", published.replace("{name}", "new"))


def test_the_reports_are_bounded_and_the_lock_is_not_offered_what_is_withheld(index_of):
    many = tuple(resource(f"notes/{number}") for number in range(MAX_OBJECTIONS + 50))
    index = index_of(manifest_of(), manifest_of(resources=many))
    assert (len(index.withheld), index.left_out[-1].name) == (MAX_OBJECTIONS, "50 more")
    assert not (index.offered or index.published)


def test_what_could_not_be_published_anyway_has_few_and_short_reports_too(index_of):
    many = tuple(resource(f"notes://{number:01000}") for number in range(MAX_OBJECTIONS + 50))
    reports = index_of(manifest_of(), manifest_of(resources=many)).left_out
    assert len(reports) == MAX_OBJECTIONS
    assert max(len(each.name) for each in reports) == MAX_NAME_LENGTH


def test_a_long_manifest_is_checked_in_turns(monkeypatch):
    monkeypatch.setattr(turns, "TURN", -1)
    work = held(manifest_of(tuple(map(tool, ascii_letters))), offer_of(manifest_of()))
    with closing(work):
        assert work.send(None) is None  # It has given way, and has not ended.


def test_a_link_is_no_way_to_a_withheld_resource(tmp_path, package):
    catalog = Catalog(opened(configured(tmp_path, package_entry("p", package, "absolute_uris = true"))))
    running = manifest_of(resources=(resource("notes://new"),))
    catalog.publish("p", at_once(held(running, offer_of(manifest_of()))))
    assert catalog.find_link("p", "notes://other")
    assert not catalog.find_link("p", "notes://new")


def test_an_upgrade_that_cannot_be_opened_limits_the_old_version_and_keeps_its_uris(tmp_path, package):
    old = configured(tmp_path, '[plugins.p]\nmcp = ["server"]')
    catalog = Catalog(old)
    catalog.publish("p", manifest_of(resources=(resource("notes://a"),)))
    entry = package_entry("p", package, 'scopes = ["x"]').replace(sha256_of(package), "0" * 64)
    catalog.reconfigure(opened(configured(tmp_path, entry)), old_versions=["p"])
    assert catalog.resources["notes://a"].scopes == {"x"}


def test_a_manifest_gains_no_credential_that_the_entry_does_not_grant(index_of):
    wanting = manifest_of((tool("a", credentials=("github",)), tool("b")))
    assert list(index_of(wanting, wanting).tools) == ["p__b"]


def test_a_later_source_does_not_lose_the_sandbox(tmp_path, package):
    (tmp_path / "p.py").touch()
    script, packaged = '[plugins.p]\npython = "p.py"\n', package_entry("p", package)
    assert configured(tmp_path, packaged, script).plugins["p"].confinement
    assert configured(tmp_path, f'{script}sandbox = false\ncwd = "."', packaged).plugins["p"].confinement
    assert not configured(tmp_path, packaged, f"{script}sandbox = false").plugins["p"].confinement


def test_a_package_can_be_debugged(tmp_path, package):
    config = debugging(configured(tmp_path, package_entry("p", package)), "p")
    plugin = opened(config).plugins["p"]
    assert plugin.unpacked
    assert (plugin.debug, plugin.start_timeout) == (True, config.plugins["p"].start_timeout)


@pytest.mark.parametrize("is_open", [True, False])
def test_a_package_is_tightened_beside_a_mistake(tmp_path, package, is_open):
    config = configured(tmp_path, package_entry("p", package, "sandbox = false"))
    config.sources[0].write_text(package_entry("p", package, 'scopes = ["x"]\ntimeout = "never"'))
    plugin = opened(tightened(opened(config) if is_open else config)).plugins["p"]
    assert plugin.unpacked
    assert plugin.confinement
    assert plugin.scopes == ("x",)
