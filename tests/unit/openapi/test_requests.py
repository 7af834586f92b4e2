"""From a tool's arguments to the request that the document describes."""

import base64
import json
import posixpath
from email import message_from_bytes, policy
from http.cookies import SimpleCookie
from urllib.parse import parse_qsl, unquote

import httpx2
import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.openapi_documents import document_of
from plugbridge.adapters.openapi.arguments import Arguments
from plugbridge.adapters.openapi.operation import (
    Body,
    Encoding,
    Media,
    Operation,
    Parameter,
    Style,
    Unservable,
)
from plugbridge.adapters.openapi.reserved import api_keys
from plugbridge.adapters.openapi.routes import Routes
from plugbridge.adapters.openapi.schemas import Schemas
from plugbridge.adapters.openapi.settings import Settings
from plugbridge.adapters.openapi.values import exact_arguments
from plugbridge.adapters.settings import Unusable
from plugbridge_kit import ToolError

JSON, FORM, MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"
STRING, INTEGER, OBJECT = {"type": "string"}, {"type": "integer"}, {"type": "object"}
FILE = {"type": "string", "format": "binary"}
DEEP = Encoding(style=Style("deepObject", True))


def parameter(name, location="query", schema=STRING, style=None, explode=None, reserved=False, **more):
    style = style or ("simple" if location in ("path", "header") else "form")
    written = Style(style, style == "form" if explode is None else explode, reserved)
    more = {"required": location == "path", "description": ""} | more
    return Parameter(name=name, location=location, schema=schema, style=written, **more)


def fields(required=(), more=None, **properties):
    return {"type": "object", "properties": properties, "required": list(required)} | (more or {})


def body(schema, *media_types, required=True, **encodings):
    content = dict.fromkeys(media_types or [JSON], Media(schema=schema, encodings=encodings))
    return Body(required=required, description="", content=content)


def tool(*parameters, path="/x", body=None, method="POST", fixed=None, headers=None, schemes=None, beside=()):
    routes = Routes()
    for each in (f"{method} {path}", *beside):
        routes.add(*each.split())
    root = {"openapi": "3.0.3", "paths": {}, "components": {"securitySchemes": schemes}}
    operation = Operation(
        method=method,
        path=path,
        summary="",
        description="",
        deprecated=False,
        parameters=parameters,
        body=body,
        responses={},
    )
    told = Settings(
        openapi="",
        base_url="",
        include=[],
        exclude=[],
        output_schemas=False,
        tls=None,
        fixed=fixed or {},
        headers=headers or {},
    )
    return Arguments(operation, Schemas(document_of(root), None), told, api_keys(root), routes)


def refusal(arguments, given):
    with pytest.raises(ToolError) as raised:
        arguments.request(given)
    assert (raised.value.code, raised.value.may_have_run) == ("invalid_argument", False)
    return raised.value.message


def parts(request):
    head = f"Content-Type: {dict(request.headers)['Content-Type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get("content-type"),
            part.get_payload(decode=True),
        )
        for part in message_from_bytes(head + request.body, policy=policy.HTTP).iter_parts()
    ]


COLORS = ["blue", ["blue", "black", "brown"], {"R": 100, "G": 200, "B": 150}]
# The examples of each style in OpenAPI 3.1.2.
STYLES = [
    ("matrix", False, ";color=blue", ";color=blue,black,brown", ";color=R,100,G,200,B,150"),
    ("matrix", True, ";color=blue", ";color=blue;color=black;color=brown", ";R=100;G=200;B=150"),
    ("label", False, ".blue", ".blue,black,brown", ".R,100,G,200,B,150"),
    ("label", True, ".blue", ".blue.black.brown", ".R=100.G=200.B=150"),
    ("simple", False, "blue", "blue,black,brown", "R,100,G,200,B,150"),
    ("simple", True, "blue", "blue,black,brown", "R=100,G=200,B=150"),
    ("form", False, "color=blue", "color=blue,black,brown", "color=R,100,G,200,B,150"),
    ("form", True, "color=blue", "color=blue&color=black&color=brown", "R=100&G=200&B=150"),
    ("spaceDelimited", False, None, "color=blue%20black%20brown", "color=R%20100%20G%20200%20B%20150"),
    ("pipeDelimited", False, None, "color=blue%7Cblack%7Cbrown", "color=R%7C100%7CG%7C200%7CB%7C150"),
    ("deepObject", True, None, None, "color%5BR%5D=100&color%5BG%5D=200&color%5BB%5D=150"),
]


def test_each_style_is_written_as_the_specification_shows():
    schema = {"type": ["string", "array", "object"]}
    for style, explode, *examples in STYLES:
        for value, expected in zip(COLORS, examples, strict=True):

            def written(location, path="/x"):
                declared = parameter("color", location, schema, style, explode)  # noqa: B023
                return tool(declared, path=path).request({"color": value})  # noqa: B023

            if style in ("matrix", "label", "simple"):
                assert written("path", "/{color}").target == f"/{expected}"
            elif expected:
                assert written("query").target == f"/x?{expected}"
            if style == "simple":
                assert written("header").headers == [("color", expected)]
            if style == "form":
                assert written("cookie").headers == [("Cookie", expected.replace("&", "; "))]


def test_absent_empty_and_null_values_differ_and_no_default_is_sent():
    arguments = tool(parameter("a", schema={"default": "x"}), parameter("b", required=True))
    assert arguments.request({"b": True}).target == "/x?b=true"
    assert arguments.request({"a": "", "b": False}).target == "/x?a=&b=false"
    assert arguments.request({"a": None, "b": None}).target == "/x?b="
    assert "b is required" in refusal(arguments, {})
    assert "c is not an argument" in refusal(arguments, {"b": 1, "c": 1})


def test_numbers_keep_their_digits_and_integers_have_no_point():
    number, counts = {"type": "number"}, {"type": "array", "items": fields(n={"anyOf": [INTEGER, STRING]})}
    arguments = tool(
        *(parameter(name, schema=INTEGER) for name in "abc"),
        *(parameter(name, schema=number) for name in "de"),
        body=body(fields(price=number, whole=number, counts=counts)),
    )
    request = arguments.request(
        exact_arguments(
            '{"a": 12345678901234567890123, "b": 1e21, "c": 5.0, "d": 19.90, "e": 1e-7,'
            '"price": 12345678901234567.80, "whole": 20.00, "counts": [{"n": 5.0}]}'
        )
    )
    assert request.target == f"/x?a=12345678901234567890123&b={10**21}&c=5&d=19.90&e=0.0000001"
    assert request.body == b'{"price":12345678901234567.80,"whole":20.00,"counts":[{"n":5}]}'
    assert arguments.request(exact_arguments('{"d": 1e-999999999}')).target == "/x?d=0.0"


def test_a_parameter_with_content_is_written_as_that():
    arguments = tool(
        parameter("q", schema=OBJECT, media_type=JSON), parameter("h", "header", OBJECT, media_type=JSON)
    )
    request = arguments.request({"q": {"a": "&"}, "h": {"é": "\n😀"}})
    assert request.target == "/x?q=%7B%22a%22%3A%22%26%22%7D"
    assert request.headers == [("h", r'{"\u00e9":"\n\ud83d\ude00"}')]


def test_shared_and_illegal_names_stay_apart_in_any_order():
    declared = [
        parameter("id", "header"),
        parameter("id"),
        parameter("id", "path"),
        parameter("a[b]"),
        parameter("a_b"),
        parameter("$top"),
    ]
    given = {"id": "1", "query_id": "2", "header_id": "3", "body_id": "4", "query_a_b": "5", "a_b": "6"}
    for order in (declared, declared[::-1]):
        arguments = tool(*order, path="/{id}", body=body(fields(id=STRING)))
        assert arguments.schema["properties"].keys() == {*given, "top"}
        assert arguments.schema["properties"]["top"]["description"] == "Sent as $top in the query."
        request = arguments.request(given)
        assert request.target.startswith("/1?") and ("id", "3") in request.headers
        assert dict(parse_qsl(request.target[3:])) == {"id": "2", "a[b]": "5", "a_b": "6"}
        assert request.body == b'{"id":"4"}'


def test_an_optional_body_is_whole_or_absent():
    arguments = tool(body=body(fields(["title"], title=STRING, due=STRING), required=False))
    assert "required" not in arguments.schema
    assert arguments.request({}) == ("/x", [], None)
    assert "title is required" in refusal(arguments, {"due": "soon"})
    assert arguments.request({"title": "", "due": None}).body == b'{"title":"","due":null}'


def test_a_body_with_no_field_given_is_empty_where_a_service_may_need_one():
    assert tool(body=body(fields(a=STRING)), method="DELETE").request({}).body == b"{}"
    assert tool(body=body(fields(a=STRING), required=False)).request({}).body == b"{}"
    assert tool(body=body(fields(a=STRING), required=False), method="DELETE").request({}).body is None
    assert parts(tool(body=body(fields(a=STRING), MULTIPART)).request({})) == []
    nothing = tool(body=body(fields(more={"additionalProperties": False}), FORM, required=False))
    assert nothing.schema["properties"] == {} and nothing.request({}).body is None


def test_any_other_body_is_one_argument():
    union = {"oneOf": [fields(a=STRING), fields(b=STRING)]}
    for schema, value in [(OBJECT, {"a": None}), (union, {"b": ""}), ({"type": "array"}, []), ({}, None)]:
        arguments = tool(body=body(schema))
        assert arguments.schema["required"] == ["body"]
        assert json.loads(arguments.request({"body": value}).body) == value


def test_only_an_open_body_takes_further_fields():
    assert tool(body=body(fields(a=STRING))).schema["additionalProperties"] is False
    schema = fields(a=STRING, id={"readOnly": True}, more={"additionalProperties": INTEGER})
    arguments = tool(body=body(schema))
    assert jsonschema_rs.is_valid(arguments.schema, {"b": 1})
    assert arguments.request({"a": "x", "b": 1.0}).body == b'{"a":"x","b":1}'
    assert "must not set 'id'" in refusal(arguments, {"id": 1})


@pytest.mark.parametrize(
    ("schema", "offered", "chosen"),
    [
        (fields(a=STRING), ["application/xml", FORM, "application/json; charset=latin1"], JSON),
        (OBJECT, ["application/json-patch+json", "application/merge-patch+json"], None),
        (OBJECT, ["application/vnd.api+json; v=2"], None),
        (OBJECT, ["*/*"], JSON),
        (OBJECT, ["application/*+json"], JSON),
        (fields(a=STRING), [MULTIPART, FORM], None),
        (fields(a=FILE), [JSON, FORM, MULTIPART], None),
    ],
)
def test_the_media_type_is_the_one_that_can_say_most(schema, offered, chosen):
    request = tool(body=body(schema, *offered)).request({"body": {}} if schema is OBJECT else {})
    assert dict(request.headers)["Content-Type"].partition("; boundary")[0] == (chosen or offered[-1])


def test_a_body_that_cannot_be_written_costs_the_operation_only_if_it_is_required():
    assert tool(body=body(OBJECT, "multipart/mixed", required=False)).request({}).body is None
    with pytest.raises(Unservable, match="multipart/mixed"):
        tool(body=body(OBJECT, "multipart/mixed"))


def test_a_form_nests_as_its_encoding_says():
    schema = fields(items={}, empty={}, tags={}, address=OBJECT, gone=STRING)
    arguments = tool(body=body(schema, FORM, items=DEEP, empty=DEEP))
    items = [{"price": "p 1", "data": {"on": True, "ids": [1, 2]}}]
    request = arguments.request(
        {"items": items, "empty": [], "tags": ["a", "b"], "address": {"a": 1}, "gone": None}
    )
    assert parse_qsl(request.body.decode(), keep_blank_values=True) == [
        ("items[0][price]", "p 1"),
        ("items[0][data][on]", "true"),
        ("items[0][data][ids][0]", "1"),
        ("items[0][data][ids][1]", "2"),
        ("empty", ""),
        ("tags", "a"),
        ("tags", "b"),
        ("address", '{"a":1}'),
    ]
    assert "square bracket" in refusal(arguments, {"items": {"a][b": 1}})


def test_multipart_has_files_texts_and_json():
    schema = fields(logo=FILE, pages={"type": "array", "items": FILE}, meta=OBJECT, n=INTEGER)
    arguments = tool(body=body(schema, MULTIPART, logo=Encoding(media_type="image/png, image/jpeg")))
    given = {
        "logo": {"filename": "é.jpg", "base64": base64.b64encode(b"\xff\0").decode()},
        "pages": [{"filename": "a.txt", "text": "/etc/passwd"}, {"filename": "b", "text": ""}],
        "meta": {"a": None},
        "n": 1,
    }
    assert jsonschema_rs.is_valid(arguments.schema, given)
    assert parts(arguments.request(given)) == [
        ("logo", "é.jpg", "image/jpeg", b"\xff\0"),
        ("pages", "a.txt", "text/plain", b"/etc/passwd"),
        ("pages", "b", "application/octet-stream", b""),
        ("meta", None, JSON, b'{"a":null}'),
        ("n", None, None, b"1"),
    ]
    for wrong in [
        *({"filename": name, "text": ""} for name in ("", "../a", 'a"; name="b', "a\r\nb", "a\\")),
        *({"filename": "a", "text": "", "media_type": each} for each in ("text/html", "image/png\r\nA: b")),
        {"filename": "a"},
        {"filename": "a", "base64": "?"},
        {"filename": "a", "base64": "YQ==", "text": "b"},
    ]:
        assert "logo" in refusal(arguments, {"logo": wrong})


def test_a_part_is_a_file_in_each_way_that_documents_say_so():
    encoded = {"type": "string", "contentEncoding": "binary"}
    typed = {"type": "string", "contentMediaType": "image/png"}
    files = {"file": STRING, "a": {}, "b": encoded, "c": typed, "d": {"anyOf": [FILE, {"type": "null"}]}}
    union = {"oneOf": [fields(**files), fields(url=STRING)]}
    for schema in (fields(**files, url=STRING), union):
        shown = tool(body=body(schema, MULTIPART)).schema["properties"]
        assert {name for name, each in shown.items() if each["type"] == "object"} == files.keys()


def test_a_long_name_is_not_repeated_without_bound():
    value = {"k" * 10_000: [1] * 200}
    for style in ("form", "deepObject"):
        assert "too large" in refusal(tool(parameter("q", schema=OBJECT, style=style)), {"q": value})
    for media_type in (FORM, MULTIPART):
        assert "too large" in refusal(tool(body=body(OBJECT, media_type)), {"body": value})


def test_text_and_bytes_are_sent_as_they_are():
    xml = tool(body=body(fields(a=STRING), "application/xml")).request({"body": "<a>é</a>"})
    assert xml[1:] == ([("Content-Type", "application/xml")], "<a>é</a>".encode())
    plain = tool(body=body(STRING, "text/plain")).request({"body": ""})
    assert plain[1:] == ([("Content-Type", "text/plain; charset=utf-8")], b"")
    anything = tool(body=body(FILE, "*/*"))
    image = anything.request({"body": {"base64": "_wA", "media_type": "image/png"}})
    assert image[1:] == ([("Content-Type", "image/png")], b"\xff\0")
    assert "media_type" in refusal(anything, {"body": {"text": "_method=DELETE", "media_type": FORM}})


def test_no_value_leaves_its_place_in_the_path():
    one = tool(parameter("a", "path", {}), path="/x/{a}/y")
    for value in ("..", ".", "", " ", "/", "%2e%2e", "%252E.", "a/../b", "..\\a", "..;x", ".\t.", [], None):
        assert "path" in refusal(one, {"a": value})
    assert one.request({"a": "docs/.a..b;c?d#e\\"}).target == "/x/docs%2F.a..b%3Bc%3Fd%23e%5C/y"
    label = tool(parameter("a", "path", style="label"), path="/x/{a}")
    assert "path" in refusal(label, {"a": "."})
    two = tool(parameter("a", "path"), parameter("b", "path"), path="/x/{a}.{b}")
    assert "a, b" in refusal(two, {"a": "x/", "b": "/y"})
    with pytest.raises(Unservable):
        tool(path="/%252e%252e/admin")


def test_no_value_adds_a_parameter():
    arguments = tool(
        parameter("url", reserved=True),
        parameter("free", schema=OBJECT),
        parameter("closed", schema=fields(a=STRING)),
        parameter("any", schema={}),
        parameter("piped", schema={}, style="pipeDelimited"),
        parameter("h", "header", {}),
        parameter("c", "cookie"),
        headers={"Sudo": "ann"},
        schemes={"key": {"type": "apiKey", "in": "query", "name": "access_token"}},
    )
    assert arguments.request({"url": "a/b:%41%&c=d#e+;"}).target == "/x?url=a/b:%41%25%26c=d%23e%2B%3B"
    assert arguments.request({"free": {"a&b=": 1}}).target == "/x?a%26b%3D=1"
    assert arguments.request({"c": "a=; b=\r\n"}).headers == [("Cookie", "c=a=%3B%20b=%0D%0A")]
    for key in ("URL", "url[]", "sudo", "access.token", "_method", ""):
        assert "free" in refusal(arguments, {"free": {key: 1}})
    for wrong in [{"closed": {"b": 1}}, {"any": {"b": 1}}, {"piped": ["a|b"]}]:
        assert next(iter(wrong)) in refusal(arguments, wrong)
    for value in ("a\r\nb: c", "a\n", "é", " a", ["a,b"]):
        assert "h " in refusal(arguments, {"h": value})


def test_a_paths_constant_query_is_sent_and_cannot_be_replaced():
    arguments = tool(parameter("do"), parameter("q", schema=OBJECT), path="/x?do=list&all")
    assert list(arguments.schema["properties"]) == ["q"]
    assert arguments.request({"q": {"a": 1}}).target == "/x?do=list&all&a=1"
    assert "must not set 'do'" in refusal(arguments, {"q": {"do": "delete"}})


def test_the_operators_and_the_protocols_headers_are_not_arguments():
    names = ["authorization", "Host", "Content_Length", "Accept", "traceparent", "X-HTTP-Method-Override"]
    declared = [parameter(name, "header", required=True) for name in (*names, "x_team", "If-Match")]
    others = [parameter("sudo"), parameter("_method"), parameter("sid", "cookie")]
    headers = {"X-Team": "a", "Sudo": "ann", "Cookie": "a=b; sid=c"}
    arguments = tool(*declared, *others, body=body(fields(SUDO=STRING), FORM), headers=headers)
    assert list(arguments.schema["properties"]) == ["If-Match"]
    with pytest.raises(Unservable, match="add it to fixed"):
        tool(parameter("sudo", required=True), headers=headers)


def test_a_fixed_value_fills_every_place_of_its_name():
    arguments = tool(
        parameter("owner", "path"),
        parameter("Owner", "header"),
        parameter("limit", schema=INTEGER),
        path="/{owner}",
        body=body(fields(owner=INTEGER, a=STRING), required=False),
        method="DELETE",
        fixed={"owner": 7, "limit": "5", "key": "a&b", "other": 1},
        schemes={"key": {"type": "apiKey", "in": "query", "name": "key"}},
    )
    assert list(arguments.schema["properties"]) == ["a"]
    assert arguments.fixed_names == {"owner", "limit", "key"}
    headers = [("Owner", "7"), ("Content-Type", JSON)]
    assert arguments.request({}) == ("/7?limit=5&key=a%26b", headers, b'{"owner":7}')


def test_a_fixed_value_that_does_not_fit_is_an_error_that_does_not_quote_it():
    for declared, value in [
        (parameter("a", "path", INTEGER), "secret"),
        (parameter("a", "path"), "secret/.."),
    ]:
        with pytest.raises(Unusable, match=r"fixed\.a does not fit a in POST /\{a\}") as raised:
            tool(declared, path="/{a}", fixed={"a": value})
        assert "secret" not in str(raised.value)


def test_a_fixed_value_cannot_be_replaced_under_another_spelling():
    fixed = {"user_id": "7", "filter[team]": "a"}
    is_open = {"additionalProperties": True}
    for key in (
        "user_id",
        "USER_ID",
        "userId",
        "u\N{LATIN SMALL LETTER LONG S}er_id",
        "user_id[0]",
        "user.id",
    ):
        for media_type in (JSON, FORM, MULTIPART):
            assert key in refusal(tool(body=body(OBJECT, media_type), fixed=fixed), {"body": {key: 1}})
            named = body(fields(user_id=STRING, more=is_open), media_type)
            assert f"must not set {key!r}" in refusal(tool(body=named, fixed=fixed), {key: 1})
        assert key in refusal(tool(parameter("q", schema=OBJECT), fixed=fixed), {"q": {key: 1}})
    deep = tool(parameter("filter", schema=OBJECT, style="deepObject"), fixed=fixed)
    assert "filter[Team]" in refusal(deep, {"filter": {"Team": 1}})
    assert deep.request({"filter": {"user_id": 1}}).target == "/x?filter%5Buser_id%5D=1"
    patch = tool(body=body({"type": "array"}, "application/json-patch+json"), fixed=fixed)
    for path in ("/user_id", ""):
        assert "must not" in refusal(patch, {"body": [{"op": "replace", "path": path, "value": 1}]})


def test_an_operation_is_left_out_where_a_fixed_value_cannot_be_enforced():
    owned, fixed = fields(owner=STRING), {"owner": "a"}
    for each in (body({"oneOf": [owned, fields(b=STRING)]}), body(owned, "application/xml")):
        with pytest.raises(Unservable, match=r"fixed\.owner"):
            tool(body=each, fixed=fixed)
    with pytest.raises(Unservable, match=r"fixed\.owner"):
        tool(parameter("q", schema=owned), fixed=fixed)


EVERYWHERE = [parameter("q"), parameter("c", "cookie"), parameter("p", "path")]
IN_MULTIPART = tool(*EVERYWHERE[:2], body=body(fields(t=STRING, f=FILE), MULTIPART))
IN_PATH = tool(EVERYWHERE[2], path="/x/{p}/y", body=body(fields(t=STRING), FORM))
PUNCTUATION = st.sampled_from([*"./\\%;,&=#?+\"' \r\n\0", "..", "%2e", "%2F", "--"])


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(PUNCTUATION | st.characters(codec="utf-8"), max_size=8).map("".join))
def test_any_text_comes_back_from_real_parsers_as_the_same_value(text):
    request = IN_MULTIPART.request({"q": text, "c": text, "t": text, "f": {"filename": "f", "text": text}})
    assert httpx2.URL("http://service.test" + request.target).params.multi_items() == [("q", text)]
    cookies = SimpleCookie(dict(request.headers)["Cookie"])
    assert {name: unquote(each.value) for name, each in cookies.items()} == {"c": text}
    assert [(name, content.decode()) for name, _, _, content in parts(request)] == [("t", text), ("f", text)]

    try:
        request = IN_PATH.request({"p": text, "t": text})
    except ToolError:
        assert "." in unquote(text) or not unquote(text).replace("/", "").replace("\\", "").strip()
        return
    url = httpx2.URL("http://service.test" + request.target)
    assert [unquote(each) for each in url.raw_path.decode().split("/")] == ["", "x", text, "y"]
    assert posixpath.normpath(unquote(url.path).replace("\\", "/")).startswith("/x/")
    assert parse_qsl(request.body.decode(), keep_blank_values=True) == [("t", text)]


def test_a_path_value_cannot_lead_to_another_operation():
    beside = ["POST /u/search", "POST /u/{a}/keys", "POST /u/{a}/raw/{file}", "POST /u/{a}.diff"]
    beside += ["GET /u/me", "POST /{kind}/{id}"]
    name = parameter("name", "path")
    arguments = tool(name, path="/u/{name}", beside=beside)
    for value in ("search", "Search", "search/", "search;x", "%73earch", "a/keys", "a%2Fkeys?", "a/raw/b/c"):
        assert "name would make the path that of another" in refusal(arguments, {"name": value})
    assert "another operation" in refusal(arguments, {"name": "1.diff"})
    for value in ("me", "searching", "a/b", "keys", "1.txt"):
        assert unquote(arguments.request({"name": value}).target) == f"/u/{value}"
    assert tool(name, path="/u/{name}.diff", beside=beside).request({"name": "1"}).target == "/u/1.diff"
    pinned = tool(name, path="/u/{name}", beside=beside, fixed={"name": "search"})
    assert pinned.request({}).target == "/u/search"


def test_a_json_body_becomes_multipart_when_it_is_given_a_file():
    plain, form = fields(["url"], url=STRING, note=STRING), fields(["doc"], doc=FILE, note=STRING)
    content = {JSON: Media(schema=plain), MULTIPART: Media(schema=form)}
    both = Body(required=True, description="", content=content)
    arguments, doc = tool(body=both), {"filename": "a.txt", "text": "hi"}
    assert jsonschema_rs.is_valid(arguments.schema, {"doc": doc})
    assert arguments.request({"url": "u"}).body == b'{"url":"u"}'
    assert parts(arguments.request({"doc": doc, "note": "n"})) == [
        ("doc", "a.txt", "text/plain", b"hi"),
        ("note", None, None, b"n"),
    ]
    assert "url is required" in refusal(arguments, {"note": "n"})
    assert "url" in refusal(arguments, {"doc": doc, "url": "u"})
    # An upload would shed the operator's value.
    assert "doc" not in tool(body=both, fixed={"url": "u"}).schema["properties"]
