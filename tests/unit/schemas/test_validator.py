"""Validation, its messages and its bounds."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from plugbridge.schemas import Repairs, SchemaError, Validator, argument_names
from plugbridge.schemas.repairs import repair

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
# Generous for a busy machine; without the bounds, each of these cases takes minutes.
QUICK = 10


def quickly(schema, value):
    start = time.monotonic()
    problems = Validator(schema).problems(value)
    assert time.monotonic() - start < QUICK
    return problems


def test_each_bad_path_is_named():
    validator = Validator(
        {
            "properties": {"items": {"anyOf": [{"items": {"$ref": "#/$defs/a b"}}, {"type": "null"}]}},
            "patternProperties": {"^n": {"maximum": 3}},
            "required": ["id"],
            "additionalProperties": False,
            "$defs": {"a b": {"properties": {"name": {"type": ["string", "null"]}}}},
        }
    )
    assert validator.problems({"items": [{}, {}, {"name": 1}], "n": 4, "x.y": 0}) == [
        "id: is required",
        "items[2].name: expected string or null, got integer",
        "n: is greater than the maximum of 3",
        '["x.y"]: is not allowed',
    ]


def test_a_tagged_union_is_explained_by_the_member_that_was_meant():
    members = [{"properties": {"kind": {"const": kind}}, "required": [kind]} for kind in ("cat", "dog")]
    validator = Validator({"oneOf": members})
    assert validator.problems({"kind": "dog"}) == ["dog: is required"]
    assert validator.problems({"kind": "eel"}) == ["(root): matches none of the 2 alternatives in oneOf"]


def test_the_draft_is_2020_12_unless_another_is_named():
    assert Validator({"prefixItems": [{"type": "string"}]}).problems([1])
    old = {
        "$schema": DRAFT_7,
        "items": [{"$ref": "#/definitions/s"}],
        "definitions": {"s": {"type": "string"}},
    }
    assert Validator(old).problems([1, 2]) == ["[0]: expected string, got integer"]
    assert Validator({"$schema": DRAFT_7, "format": "email"}).problems("no") == []
    assert (Validator(True).problems(1), Validator(False).problems(1)) == ([], ["(root): is not allowed"])


def test_big_integers_and_lone_surrogates_are_judged():
    assert Validator({"maximum": 2**70}).problems(2**70) == []
    assert Validator({"maximum": 2**70}).problems(2**70 + 1)
    for pattern in (".", "(?!a)."):
        validator = Validator(
            {"additionalProperties": {"type": "string", "maxLength": 1, "pattern": pattern}}
        )
        assert validator.problems({"\ud800": "\udfff"}) == []
        assert "expected string" in validator.problems({"\ud800": 1})[0].encode().decode()


def test_no_reference_is_fetched(tmp_path):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    (tmp_path / "schema.json").write_text("{}")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for uri in (f"http://127.0.0.1:{server.server_port}/s", (tmp_path / "schema.json").as_uri()):
            with pytest.raises(SchemaError, match="outside the schema"):
                Validator({"$ref": uri})
            with pytest.raises(SchemaError):
                Validator({"$schema": uri})
        server.shutdown()
    assert requests == []


def chain(length, width):
    links = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * width} for n in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {}}}


@pytest.mark.parametrize(
    "schema",
    [
        "{}",
        {"type": "text"},
        {"properties": [1], "allOf": 3, "$ref": 4, "$id": "http://["},
        {"pattern": "("},
        {"pattern": "(a{1000}){1000}"},
        {"const": "\ud800"},
        {"$ref": "#/absent"},
        {"$ref": "#"},
        {"properties": {"a": {"not": {"$ref": "#/properties/a"}}}},
        chain(2000, 1),
        chain(14, 4),
        json.loads('{"items":' * 400 + "{}" + "}" * 400),
    ],
)
def test_an_unusable_schema_is_refused_with_a_short_reason(schema):
    with pytest.raises(SchemaError) as caught:
        Validator(schema)
    assert len(str(caught.value).splitlines()) == 1
    assert len(str(caught.value)) <= 200


@pytest.mark.parametrize(
    ("pattern", "length"), [("^(a+)+$", 100_000), (r"^(?=a)(a|aa)+\1$", 60), ("(?=.*x)a", 1_000_000)]
)
def test_a_hostile_pattern_ends(pattern, length):
    assert quickly({"pattern": pattern}, "a" * length + "!")


def test_an_ordinary_lookahead_works_on_a_long_text():
    assert quickly({"pattern": r"^(?!\s*$).+"}, "a" * 5_000_000) == []


def test_problems_stay_few_and_short_for_a_huge_value():
    schema = {"additionalProperties": {"anyOf": [{"items": {"type": "string"}}, {"type": "null"}]}}
    problems = quickly(schema, {"k" * 1_000_000: [1] * 2_000_000})
    assert len(problems) == 21
    assert max(map(len, problems)) < 350
    assert quickly({"maxLength": 1}, "a" * 5_000_000) == ["(root): is longer than 1 character"]


def test_a_deep_value_under_a_recursive_union_ends():
    member = {"type": "object", "properties": {"a": {"$ref": "#"}}}
    value = json.loads('{"a":' * 190 + "1" + "}" * 190)
    assert quickly({"anyOf": [member, member | {"minProperties": 1}]}, value)
    [problem] = quickly(member, value)
    assert problem.endswith("a.a: expected object, got integer")


TYPED = Validator(
    {
        "properties": {
            name: {"type": name} for name in ("object", "array", "integer", "boolean", "string", "null")
        }
    }
)


def test_repair_parses_only_the_strings_that_fail():
    sent = {
        "object": '{"a": "1"}',
        "array": "[1]",
        "integer": str(2**80 + 1),
        "boolean": "true",
        "string": "7",
    }
    before = dict(sent)
    fixed = {"object": {"a": "1"}, "array": [1], "integer": 2**80 + 1, "boolean": True, "string": "7"}
    assert repair(TYPED.locate, sent, Repairs()) == fixed
    assert sent == before


@pytest.mark.parametrize(
    "arguments",
    [
        {"integer": "seven"},
        {"integer": "NaN"},
        {"integer": "1e999"},
        {"integer": "\ud800"},
        {"integer": "[1]"},
        {"integer": "1", "string": 1},
        {"integer": None},
        {"integer": '"1"'},
        {"array": "[" * 100_000},
    ],
)
def test_repair_declines_anything_else(arguments):
    assert repair(TYPED.locate, arguments, Repairs()) is None


def test_repair_sees_through_a_union_at_the_root():
    validator = Validator({"anyOf": [{"properties": {"n": {"type": name}}} for name in ("integer", "array")]})
    assert repair(validator.locate, {"text": "1", "n": "2"}, Repairs()) == {"text": "1", "n": 2}


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"n": {"type": "integer"}}, "additionalProperties": False},
        {
            "allOf": [{"properties": {"n": {}}}],
            "properties": {"n": {"type": "integer"}},
            "unevaluatedProperties": False,
        },
    ],
)
def test_unknown_arguments_are_dropped_however_the_schema_refuses_them(schema):
    allowed = Repairs(drops_unknown=True, known=argument_names(schema))
    assert repair(Validator(schema).locate, {"n": "1", "toolCallId": "x"}, allowed) == {"n": 1}
    assert repair(Validator(schema).locate, {"n": "one", "toolCallId": "x"}, allowed) is None


@pytest.mark.parametrize(
    ("schema", "sent", "repaired"),
    [
        (
            {"patternProperties": {"^only_": {"type": "string"}}, "additionalProperties": False},
            {"only_owner": "me", "only_age": 5},
            None,
        ),
        ({"additionalProperties": {"type": "integer"}}, {"x": 2, "y": "no"}, None),
        ({"maxProperties": 1}, {"x": 1, "y": 2}, None),
        (
            {"if": {}, "then": {"properties": {"dry_run": {}}}, "unevaluatedProperties": False},
            {"dry_run": True, "toolCallId": "x"},
            {"dry_run": True},
        ),
    ],
)
def test_an_argument_that_the_schema_allows_is_never_dropped_as_unknown(schema, sent, repaired):
    allowed = Repairs(drops_unknown=True, known=argument_names(schema))
    assert repair(Validator(schema).locate, sent, allowed) == repaired
