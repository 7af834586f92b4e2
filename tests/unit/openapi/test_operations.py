"""Which operations become tools, under what names, and how their documents are understood."""

import pytest

from harness.openapi_documents import document_of
from plugbridge.adapters.openapi.choice import choose
from plugbridge.adapters.openapi.operation import Style
from plugbridge.adapters.openapi.settings import Settings
from plugbridge.adapters.settings import Unusable

PATHS = {
    "/repos/{owner}": {
        "get": {"operationId": "repoGet", "tags": ["repository"]},
        "delete": {"operationId": "repos/delete-one"},
    },
    "/issues": {"get": {"tags": ["issue"]}},
}


def chosen(paths, root=None, left_out=None, **stated):
    defaults = {"include": ["*"], "exclude": [], "base_url": "http://127.0.0.1:1", "fixed": {}, "headers": {}}
    settings = Settings(openapi="", output_schemas=False, tls=None, **defaults | stated)
    document = document_of({"paths": paths} | (root or {}))
    return choose(document, settings, ({} if left_out is None else left_out).__setitem__)


def only(spec, path="/a", root=None, **stated):
    [operation] = chosen({path: {"post": spec}}, root, **stated).values()
    return operation


@pytest.mark.parametrize(
    ("include", "exclude", "names"),
    [
        (["*"], [], ["get_issues", "repo_get", "repos_delete_one"]),
        (["repoG*", "tag:issue"], [], ["get_issues", "repo_get"]),
        (["get /repos/*"], [], ["repo_get"]),
        (["/repos/{owner}"], ["DELETE *"], ["repo_get"]),
        (["* /repos/*", "get_issues"], ["tag:repo*"], ["get_issues", "repos_delete_one"]),
    ],
)
def test_patterns_match_ids_routes_and_tags(include, exclude, names):
    assert list(chosen(PATHS, include=include, exclude=exclude)) == names


def test_a_mistyped_pattern_serves_nothing():
    with pytest.raises(Unusable, match='"tag:isue" in `exclude` matches no operation'):
        chosen(PATHS, exclude=["tag:isue"])
    with pytest.raises(Unusable, match=r"no operation is left.*GET /repos/{owner}"):
        chosen(PATHS, include=["GET /api/v1/*"])


def test_names_are_legal_and_depend_on_neither_include_nor_order():
    paths = {
        "/a/{id}": {"get": {"operationId": "list"}, "put": {}},
        "/b": {"get": {"operationId": "List"}, "put": {"operationId": "putC"}},
        "/c": {"put": {}},
        "/d-e": {"get": {}},
        "/d_e": {"get": {}},
        "/книги": {"get": {"operationId": "книги"}},
        "/long": {"get": {"operationId": "x" * 99 + "a"}, "put": {"operationId": "x" * 99 + "b"}},
    }
    routes = {name: f"{each.method} {each.path}" for name, each in chosen(paths, name_length=40).items()}
    assert len(routes) == 10
    assert all(name.isascii() and name.isidentifier() and len(name) <= 40 for name in routes)
    assert routes.keys() >= {"list_get_a_by_id", "list_get_b", "put_a_by_id"}
    assert routes["put_c"] == "PUT /b"
    others = dict(reversed(paths.items())) | PATHS
    for name, route in routes.items():
        assert list(chosen(others, include=[route], name_length=40)) == [name]


def test_an_operation_that_cannot_be_served_costs_no_other():
    broken = {"$ref": "#/missing"}
    paths = {
        "/a": {"get": {"parameters": [broken]}, "put": {"responses": {"200": broken}}, "post": broken},
        "/b": broken,
        "/e/{f": {"get": {}},
        "/g": None,
    }
    left_out = {}
    assert list(chosen(paths, left_out=left_out)) == ["put_a"]
    assert len(left_out) == 4
    assert left_out["get_a"] == "GET /a: the reference #/missing leads to nothing"


def test_an_operations_parameter_overrides_its_paths():
    shared = [{"name": "X-A", "in": "header"}, {"$ref": "#/q", "description": "Sibling"}, None]
    own = [{"name": "x-a", "in": "header", "required": "true"}, {"name": "gone", "in": "path"}]
    root = {"q": {"name": "id", "in": "query", "description": "Target"}}
    [operation] = chosen({"a/{id}": {"parameters": shared, "get": {"parameters": own}}}, root).values()
    assert operation.path == "/a/{id}"
    assert [(each.name, each.location, each.required, each.style) for each in operation.parameters] == [
        ("x-a", "header", True, Style("simple", False)),
        ("id", "query", False, Style("form", True)),
        ("id", "path", True, Style("simple", False)),
    ]
    assert operation.parameters[1].description == "Sibling"


def test_a_query_in_a_path_becomes_parameters():
    operation = only(
        {"parameters": [{"name": "t", "in": "path", "required": True}]}, "/a?do=list&q={t}{&page}#other"
    )
    found = {each.name: (each.location, each.required) for each in operation.parameters}
    assert (operation.path, found) == ("/a?do=list", {"q": ("query", True), "page": ("query", False)})


@pytest.mark.parametrize("junk", [None, "text", 3, [], ["text"], {}, {"a": None}])
def test_a_value_of_the_wrong_type_is_taken_as_missing(junk):
    parameter = {"name": "q", "in": "query"} | dict.fromkeys(("schema", "style", "content", "items"), junk)
    keys = "operationId", "tags", "summary", "responses", "requestBody", "servers", "consumes", "parameters"
    assert only(dict.fromkeys(keys, junk), base_url="http://127.0.0.1:1/v1").body is None
    assert only({"parameters": [parameter], "servers": junk}).parameters[0].style == Style("form", True)


def test_swaggers_parameters_become_styles_and_bodies():
    root = {"swagger": "2.0", "consumes": ["application/json"], "produces": ["text/csv"]}
    formats = None, "multi", "tsv"
    lists = [
        {"name": str(each), "in": "query", "type": "array", "collectionFormat": each} for each in formats
    ]
    body = {"name": "b", "in": "body", "schema": {"type": "object"}}
    operation = only(
        {"parameters": [*lists, body], "responses": {"200": {"schema": {}}, "404": {}}}, root=root
    )
    styles = [Style("form", False), Style("form", True), Style("tabDelimited", False)]
    assert [each.style for each in operation.parameters] == styles
    assert operation.body.content["application/json"].schema == {"type": "object"}
    assert operation.responses == {"200": {"text/csv": {}}}

    field = {"name": "f", "in": "formData", "type": "string", "required": True}
    assert list(only({"parameters": [field]}, root=root).body.content) == [
        "application/x-www-form-urlencoded"
    ]
    upload = only({"parameters": [field | {"type": "file"}]}, root=root).body.content["multipart/form-data"]
    assert upload.schema["properties"] == {"f": {"type": "string", "format": "binary"}}
    assert upload.schema["required"] == ["f"]


@pytest.mark.parametrize(
    ("root", "base", "path"),
    [
        ({"swagger": "2.0", "host": "example.com", "basePath": "/api/v1/"}, "", "/api/v1/a"),
        ({"servers": [{"url": "https://example.com/v1"}]}, "/", "/v1/a"),
        ({"servers": [{"url": "https://example.com/v1"}]}, "/.", "/a"),
        ({"servers": [{"url": "https://example.com/v1"}]}, "/v2", "/a"),
        ({"servers": [{"url": "https://example.com/v1"}, {"url": "http://127.0.0.1:1/dev"}]}, "", "/dev/a"),
        ({"servers": [{"url": "{s}://{host}/{v}", "variables": {"v": {"default": "v3"}}}]}, "", "/v3/a"),
        ({"servers": [{"url": "example.com/v1"}]}, "", "/v1/a"),
        ({"servers": [{"url": "{{baseUrl}}"}]}, "", "/a"),
        ({"servers": [{"url": "./v1.0"}]}, "", "/v1.0/a"),
    ],
)
def test_a_base_url_with_no_path_takes_the_documents(root, base, path):
    assert only({}, root=root, base_url=f"http://127.0.0.1:1{base}").path == path
