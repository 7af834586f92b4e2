"""Toolsets: what one does not include does not exist for its callers, on any route."""

import json
import tomllib

import pytest

from harness import ERAS, LEGACY, MODERN
from harness.bridge import bearer, plugbridge, plugin, token
from harness.in_process import command
from harness.issuer import Issuer
from harness.rpc import HttpClient

ROOT = "plugbridge://plugins/crm/"
TOOLSETS = f"""
[toolsets.support]
include = ["crm__get_*", "{ROOT}files/*"]
exclude = ["crm__get_salary", "{ROOT}files/secret*"]

[toolsets.echo]
include = ["good__echo", "good__add"]

[toolsets.payroll]
include = ["crm__get_salary"]
scopes = ["hr"]
"""
SUPPORT = {"crm__get_customer", "crm__get_invoices"}
CHANGED = "notifications/tools/list_changed"


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def config(issuer):
    return (
        plugin("crm", settings="breaker.failures = 1")
        + plugin("good", settings='tools.add.scopes = ["maths"]')
        + '[plugins.down]\ncommand = ["false"]\n'
        + TOOLSETS
        + issuer.config
        + 'toolsets_claim = "teams"\n'
        + token("helpdesk", toolsets=["support"])
        + token("both", toolsets=["support", "echo", "payroll"])
        + token("nobody", toolsets=[])
        + token("free")
        + token("hr", scopes=["mcp", "hr"])
    )


@pytest.fixture(scope="module")
def bridge(host_for_module, config):
    return host_for_module(config)


def at(bridge, toolset, secret, era=MODERN):
    return HttpClient(f"{bridge.url}/{toolset}", era, None, bearer(secret)).open()


def names(client, method, key, field="name"):
    return [each[field] for each in client.request(method).result()[key]]


def without_name(response, name):
    """An error with the name that was asked for, and what differs between any two calls, taken out."""
    error = response["error"]
    error.get("data", {}).pop("correlation_id", None)
    return json.dumps(error).replace(name, "")


@pytest.mark.parametrize("era", ERAS)
def test_a_confined_token_lists_and_uses_only_its_toolset(bridge, era):
    client = bridge.client(era, bearer("helpdesk"))
    assert client.tools().keys() == SUPPORT
    assert names(client, "prompts/list", "prompts") == ["crm__get_started"]
    assert names(client, "resources/list", "resources") == []
    assert names(client, "resources/templates/list", "resourceTemplates", "uriTemplate") == [
        ROOT + "files/{+path}"
    ]
    assert client.call("crm__get_customer", id=7).value() == {"id": 7}
    assert client.read(f"{ROOT}files/a").result()["contents"][0]["text"] == "a"
    greeting = client.hello if era == LEGACY else client.request("server/discover").result()
    assert "Customers are private." in greeting["instructions"]
    assert "Echo first." not in greeting["instructions"]


@pytest.mark.parametrize("era", ERAS)
def test_what_is_outside_looks_like_an_unknown_name(bridge, era):
    client = bridge.client(era, bearer("helpdesk"))

    def complete(name):
        params = {"ref": {"type": "ref/prompt", "name": name}, "argument": {"name": "name", "value": ""}}
        return client.request("completion/complete", params)

    for ask, outside in [
        (client.call, ["crm__get_salary", "crm__delete_customer", "good__add", "down__anything"]),
        (lambda name: client.request("prompts/get", {"name": name}), ["crm__fire"]),
        (complete, ["crm__fire"]),
        (client.read, [f"{ROOT}payroll", f"{ROOT}files/secret", f"{ROOT}files/s%65cret.txt"]),
    ]:
        unknown = without_name(ask("no__such").response(), "no__such")
        assert [without_name(ask(name).response(), name) for name in outside] == [unknown] * len(outside)


def test_a_token_sees_the_union_of_its_toolsets_and_gains_no_scope(bridge):
    client = bridge.client(MODERN, bearer("both"))
    assert client.tools().keys() == SUPPORT | {"good__echo"}
    assert client.call("good__add", numbers=[1]).error()["code"] == "permission_denied"
    assert bridge.client(MODERN, bearer("nobody")).tools() == {}


@pytest.mark.parametrize("era", ERAS)
def test_each_toolset_has_a_url(bridge, era):
    assert at(bridge, "echo", "both", era).tools().keys() == {"good__echo"}
    assert at(bridge, "support", "free", era).tools().keys() == SUPPORT
    assert at(bridge, "payroll", "hr", era).tools().keys() == {"crm__get_salary"}


def test_a_url_that_is_not_the_tokens_is_refused(bridge):
    def refusal(toolset, secret):
        response = at(bridge, toolset, secret).request("tools/list").response()
        return response["status"], response["error"]

    assert refusal("echo", "helpdesk") == refusal("suport", "free") == (404, "not_found")
    assert refusal("payroll", "free") == (403, "insufficient_scope")


@pytest.mark.parametrize(
    ("claim", "tools"),
    [
        (["support", "sales"], SUPPORT),
        ("echo", {"good__echo"}),
        (["sales"], set()),
        (None, set()),
        (7, set()),
    ],
)
def test_a_jwt_is_confined_by_its_claim(bridge, issuer, claim, tools):
    assert bridge.client(MODERN, bearer(issuer.sign(teams=claim))).tools().keys() == tools


def test_status_and_metrics_name_nothing_outside(bridge):
    free = bridge.client(MODERN, bearer("free"))
    free.call("crm__fail").error()
    free.call("crm__get_customer", id=1).value()
    free.call("good__echo", value=1).value()
    for path in ("/status", "/metrics"):
        whole, confined = (bridge.get(path, **bearer(secret))[1] for secret in ("free", "helpdesk"))
        for outside in ("crm__fail", '"good"', '"down"'):
            assert outside in whole
            assert outside not in confined
        assert '"crm"' in confined
    assert "crm__get_customer" in confined


def test_changes_reach_only_those_who_can_see_them(host, config):
    bridge = host(config)
    free = bridge.client(MODERN, bearer("free"))
    free.tools()
    watched = [f"{ROOT}payroll", f"{ROOT}files/secret", f"{ROOT}files/a"]
    client = bridge.client(MODERN, bearer("helpdesk")).listen(resourceSubscriptions=watched)
    free.listen().call("crm__add_tool", name="export_all").value()
    free.hear(CHANGED)
    free.call("crm__touch", uris=["payroll", "files/secret"]).value()
    free.call("crm__touch", uris=["files/a"]).value()
    assert client.hear("notifications/resources/updated")["params"]["uri"] == watched[2]
    assert client.heard(CHANGED) == []
    assert client.tools().keys() == SUPPORT

    free.call("crm__add_tool", name="get_notes").value()
    client.hear(CHANGED)
    assert client.tools().keys() == SUPPORT | {"crm__get_notes"}

    bridge.reload(config.replace('"crm__get_*"', '"crm__get_customer"'))
    client.hear(CHANGED, 2)
    assert client.tools().keys() == {"crm__get_customer"}


def test_an_exclude_that_names_nothing_excludes_its_plugin(serve):
    config = plugin("crm") + plugin("good")
    config += (
        '[toolsets.most]\ninclude = ["crm__*", "good__echo", "good__ehco"]\nexclude = ["crm__get_salry"]'
    )
    bridge = serve(config, "stdio", flags=["--toolset", "most"])
    assert bridge.client().tools().keys() == {"good__echo"}
    bridge.line_with("`exclude` names nothing, so all of plugin crm is excluded")
    done = command("list", "--json", "--toolset", "most", bridge.config)
    report = json.loads(done.stdout)
    assert done.returncode == 1
    warned = [each["path"] for each in report["warnings"] if each["tool"] == "toolsets.most"]
    assert warned == ["crm__get_salry", "good__ehco"]
    assert [each["name"] for each in report["tools"]] == ["good__echo"]
    assert report["toolset"]["bytes"] > len(json.dumps(report["tools"], separators=",:")) + len("Echo first.")


def test_an_exclude_with_a_star_and_a_typo_excludes_what_it_nearly_matches(tmp_path):
    config = tmp_path / "plugbridge.toml"
    config.write_text(plugin("crm") + '[toolsets.most]\ninclude = ["crm__get_*"]\nexclude = ["crm__*_salry"]')
    done = command("list", "--json", "--toolset", "most", config)
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert {each["name"] for each in report["tools"]} == SUPPORT
    (warning,) = report["warnings"]
    assert warning["problem"].endswith("what it nearly matches is excluded: crm__get_salary")


def test_the_commands_take_a_toolset(bridge):
    listed = plugbridge("list", "--url", f"{bridge.url}/echo", env={"PLUGBRIDGE_TOKEN": "both"})
    assert "good__echo" in listed.stdout
    assert "crm__" not in listed.stdout
    local, remote = (
        command("list", "--json", "--toolset", "support", *source, env={"PLUGBRIDGE_TOKEN": "both"})
        for source in ([bridge.config], ["--url", bridge.url])
    )
    assert json.loads(remote.stdout)["toolset"] == json.loads(local.stdout)["toolset"]
    mistyped = plugbridge("serve", bridge.config, "--toolset", "suport")
    assert mistyped.returncode == 2
    assert "support, echo, payroll" in mistyped.stderr
    entry = tomllib.loads(command("token", "new", "--user", "x", "--toolset", "support").stdout)
    assert entry["auth"]["tokens"][0]["toolsets"] == ["support"]
    assert "names no known toolset" in bridge.reload(
        bridge.config.read_text() + token("x", toolsets=["suport"])
    )
