"""Portable input schemas, and output schemas."""

import json

import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from plugbridge import schemas
from plugbridge.schemas import publish_output

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
LIST = {"$ref": "#/$defs/list"}
DEFS = {"$defs": {"list": {"type": "array", "items": LIST}}}


def portable(schema):
    return schemas.portable(schema)[0]


def accepts(schema, value):
    return validator_for(schema, Draft202012Validator)(schema).is_valid(value)


def test_references_are_inlined_and_recursion_is_cut_to_a_type():
    assert portable({"properties": {"a": LIST | {"description": "Lists."}}} | DEFS) == {
        "type": "object",
        "properties": {
            "a": {"type": "array", "items": {"type": "array", "items": {}}, "description": "Lists."}
        },
    }


def test_anchors_ids_and_escaped_pointers_are_followed():
    schema = {
        "$id": "https://example.com/root",
        "properties": {"a": {"$ref": "#x"}, "b": {"$ref": "other"}, "c": {"$ref": "#/$defs/a~1b%20c"}},
        "$defs": {
            "anchored": {"$anchor": "x", "title": "1"},
            "other": {"$id": "other", "$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": {"title": "2"}}},
            "a/b c": {"title": "3"},
        },
    }
    assert portable(schema)["properties"] == {"a": {"title": "1"}, "b": {"title": "2"}, "c": {"title": "3"}}


def test_data_that_looks_like_a_schema_is_left_alone():
    inner = {"type": "object", "properties": {"$ref": {"default": LIST}, "$defs": {}, "format": {}}}
    schema = {"type": "object", "properties": {"anyOf": inner}}
    assert portable(schema) == publish_output(schema, portable=True)[0] == schema


def test_a_union_at_the_root_keeps_its_properties():
    cat = {
        "properties": {"kind": {"const": "cat"}, "lives": {"type": "integer"}},
        "required": ["kind", "lives"],
    }
    dog = {"properties": {"kind": {"const": "dog"}}, "required": ["kind"]}
    assert portable({"oneOf": [cat, dog]}) == {
        "type": "object",
        "properties": {
            "kind": {"anyOf": [{"type": "string", "enum": ["cat"]}, {"type": "string", "enum": ["dog"]}]},
            "lives": {"anyOf": [{"type": "integer"}, {}]},
        },
        "required": ["kind"],
    }
    closed = portable({"oneOf": [cat, dog | {"additionalProperties": False}]})
    assert closed["properties"]["lives"] == {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"not": LIST}, [[1]]),
        ({"oneOf": [LIST, {"const": [[1]]}]}, [[1]]),
        ({"if": LIST, "then": False}, [[1]]),
        ({"contains": LIST, "maxContains": 1}, [[], [[1]]]),
        ({"$ref": "#", "unevaluatedProperties": False}, {"a": {}}),
    ],
)
def test_a_cut_never_tightens(schema, value):
    root = {"properties": {"a": schema}} | DEFS
    assert accepts(root, {"a": value})
    assert accepts(portable(root), {"a": value})


@pytest.mark.parametrize("width", [1, 10])
def test_growth_and_depth_are_bounded_and_no_property_is_starved(width):
    def level(n):
        return {"type": "object", "properties": {f"p{i}": {"$ref": f"#/$defs/{n}"} for i in range(width)}}

    levels = 2000 // width
    schema = level(0) | {"$defs": {str(n): level(n + 1) for n in range(levels)} | {str(levels): {}}}
    form = portable(schema)
    assert len(json.dumps(form)) < 2 * len(json.dumps(schema)) + 20_000
    assert ["properties" in part for part in form["properties"].values()] == [True] * width


@pytest.mark.parametrize("is_portable", [True, False])
@pytest.mark.parametrize(
    ("schema", "wrapped", "good", "bad"),
    [
        ({"type": "object", "properties": {"a": False}}, False, {}, {"a": 1}),
        ({"$ref": "#/$defs/o", "$defs": {"o": {"type": "object", "required": ["a"]}}}, False, {"a": 1}, {}),
        ({"type": ["object", "null"]}, True, None, 1),
        (LIST | DEFS, True, [[[]]], [1]),
        ({"type": "array", "items": {"$ref": "#"}}, True, [[[]]], [1]),
        ({"$id": "https://example.com/s", "type": "array", "items": {"$ref": "s"}}, True, [[[]]], [1]),
        ({"$schema": DRAFT_7, "type": "object"} | LIST | DEFS, True, [[[]]], [1]),
        ({"const": {"$ref": "#"}}, True, {"$ref": "#"}, 1),
    ],
)
def test_an_output_schema_gets_an_object_root(schema, wrapped, good, bad, is_portable):
    published, is_wrapped = publish_output(schema, is_portable)
    assert (published["type"], is_wrapped) == ("object", wrapped)
    assert all(isinstance(part, dict) for part in published.get("properties", {}).values())
    assert accepts(published, {"result": good} if wrapped else good)
    assert not accepts(published, {"result": bad} if wrapped else bad)


NUMBER, TEXT, NULL = {"type": "number"}, {"type": "string"}, {"type": "null"}


@pytest.mark.parametrize(
    ("given", "published"),
    [
        (
            {"type": "array", "prefixItems": [NUMBER, NUMBER], "maxItems": 2},
            {"type": "array", "items": NUMBER, "maxItems": 2},
        ),
        (
            {"type": "array", "prefixItems": [TEXT, NUMBER], "items": False},
            {
                "type": "array",
                "items": {"anyOf": [TEXT, NUMBER]},
                "maxItems": 2,
                "description": '(items in order: ["string","number"])',
            },
        ),
        (
            {"type": ["integer", "string"], "minimum": 0, "pattern": "^1", "title": "Id"},
            {"anyOf": [{"type": "integer", "minimum": 0}, TEXT | {"pattern": "^1"}], "title": "Id"},
        ),
        ({"enum": ["a", None]}, {"anyOf": [TEXT | {"enum": ["a"]}, NULL]}),
        ({"enum": [1, 2]}, {"type": "integer", "description": "(enum: [1,2])"}),
        ({"type": "integer", "exclusiveMinimum": 0}, {"type": "integer", "minimum": 1}),
        (TEXT | {"format": "uuid", "description": "Who."}, TEXT | {"description": "Who. (format: uuid)"}),
        ({"allOf": [TEXT, {"maxLength": 3}]}, TEXT | {"maxLength": 3}),
        (
            {"description": "Level.", "allOf": [{"enum": [1, 2]}]},
            {"type": "integer", "description": "Level. (enum: [1,2])"},
        ),
        ({"type": "array", "allOf": [{"items": TEXT}]}, {"type": "array", "items": TEXT}),
        (
            {"properties": {"x": {"title": "X"}}, "allOf": [{"properties": {"x": TEXT}}]},
            {"properties": {"x": TEXT | {"title": "X"}}},
        ),
        (
            {"patternProperties": {"^k": NUMBER}, "additionalProperties": False},
            {"additionalProperties": NUMBER, "description": '(patterns of names: ["^k"])'},
        ),
    ],
)
def test_what_a_model_api_refuses_is_said_in_another_way(given, published):
    assert portable({"properties": {"a": given}})["properties"]["a"] == published


def test_illegal_names_get_legal_ones_that_clash_with_nothing():
    names = ["$a", "@a", "_a", "", "x" * 65, "a.b", "1 x"]
    form, renamed = schemas.portable({"properties": dict.fromkeys(names, TEXT), "required": names})
    assert (
        form["required"] == list(form["properties"]) == ["_a_2", "_a_3", "_a", "_", "x" * 56, "a.b", "_1_x"]
    )
    assert [renamed.get(name, name) for name in form["properties"]] == names


def test_a_renamed_argument_says_what_it_stands_for():
    form = portable({"properties": {"город": TEXT, "улица": TEXT | {"description": "No number."}}})
    described = [part["description"] for part in form["properties"].values()]
    assert described == ["(stands for: город)", "No number. (stands for: улица)"]


def test_a_definition_that_is_used_often_is_described_once_before_anything_is_cut():
    point = {"type": "object", "properties": {"x": NUMBER | {"description": "Degrees. " * 200}}}
    uses = {f"p{n}": {"$ref": "#/$defs/point"} for n in range(50)}
    form = portable({"properties": uses, "$defs": {"point": point}})
    assert list(form["properties"].values()) == [point, *[point | {"properties": {"x": NUMBER}}] * 49]


def test_a_portable_output_schema_has_nothing_that_a_client_judges_differently():
    moment = TEXT | {"format": "date-time"}
    schema = {"type": "object", "properties": {"a": {"oneOf": [moment, TEXT | {"pattern": "(?i)x"}]}}}
    assert publish_output(schema, portable=True)[0]["properties"] == {"a": {"anyOf": [TEXT, TEXT]}}
