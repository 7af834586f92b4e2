"""A template's variable cannot lead a handler out of its folder, unless someone has exempted it."""

import json
from urllib.parse import quote

import pytest

from harness import ERAS, MODERN
from harness.bridge import bearer, plugin, token

ROOT = "plugbridge://plugins/"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "public").mkdir()
    (folder / "public/a.txt").write_text("public")
    (folder / "secret.txt").write_text("secret")
    return folder


@pytest.fixture(scope="module")
def bridge(serve_for_module, folder):
    cwd = f"cwd = {json.dumps(str(folder))}\n"
    exemptions = '{ "files/{name}" = ["name"], "folders/{folder}/{name}" = ["fodler"], "fils/{x}" = ["x"] }'
    return serve_for_module(
        plugin("strict", "files", cwd + 'scopes = ["files"]')
        + plugin("lax", "files", cwd + f"unchecked_variables = {exemptions}")
        + token("ada", scopes=["mcp", "files"])
        + token("bob")
    )


@pytest.fixture
def client(bridge):
    return bridge.client(MODERN, bearer("ada"))


def error_of(request):
    return request.response()["error"]["data"]


def text_of(request):
    return request.result()["contents"][0]["text"]


@pytest.mark.parametrize("era", ERAS)
def test_a_path_out_of_the_folder_is_refused_and_no_later_template_gets_it(bridge, folder, era):
    client = bridge.client(era, bearer("ada"))
    assert text_of(client.read(ROOT + "strict/files/a.txt")) == "public"
    for name in ("../secret.txt", str(folder / "secret.txt"), "a.txt\0"):
        error = error_of(client.read(ROOT + "strict/files/" + quote(name, safe="")))
        assert (error["code"], error["may_have_run"]) == ("invalid_argument", False)
        assert error["error"].startswith("The variable name ")
        assert '`unchecked_variables."files/{name}" = ["name"]` under [plugins.strict]' in error["suggestion"]
        bridge.line_with(error["correlation_id"], "invalid_argument")


def test_completion_lists_no_other_folder(client):
    def complete(template, value, **chosen):
        reference = {"type": "ref/resource", "uri": f"{ROOT}strict/{template}"}
        argument = {"name": "name", "value": value}
        params = {"ref": reference, "argument": argument, "context": {"arguments": chosen}}
        return client.request("completion/complete", params)

    assert complete("files/{name}", "").result()["completion"]["values"] == ["a.txt"]
    assert error_of(complete("files/{name}", "../"))["code"] == "invalid_argument"
    assert error_of(complete("folders/{folder}/{name}", "", folder=".."))["code"] == "invalid_argument"


def test_a_caller_without_the_scope_learns_only_that(bridge):
    client = bridge.client(MODERN, bearer("bob"))
    assert error_of(client.read(ROOT + "strict/files/..%2Fsecret.txt"))["code"] == "permission_denied"


def test_an_author_or_an_operator_exempts_one_variable_of_one_template(client):
    assert text_of(client.read(ROOT + "strict/a/../b")) == "a/../b"
    assert text_of(client.read(ROOT + "lax/files/..%2Fsecret.txt")) == "secret"
    assert error_of(client.read(ROOT + "lax/folders/a/..%2Fb"))["code"] == "invalid_argument"


def test_a_mistyped_exemption_exempts_nothing_and_is_reported(bridge, client):
    assert error_of(client.read(ROOT + "lax/folders/%2E%2E/secret.txt"))["code"] == "invalid_argument"
    bridge.line_with("unchecked variable 'fodler'", "has no such variable, only folder, name")
    bridge.line_with("the plugin publishes no template fils/{x}")
