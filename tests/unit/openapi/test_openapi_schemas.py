"""OpenAPI's schemas as JSON Schemas. The bridge must take each, and another validator judges the values."""

import json
import random

import jsonschema
import pytest

from harness.openapi_documents import document_of
from plugbridge.adapters.openapi.schemas import INPUT_BYTES, MAX_FIELDS, OUTPUT_BYTES, Schemas
from plugbridge.adapters.openapi.writers import RECURSIVE, UNLISTED
from plugbridge.schemas.published import portable
from plugbridge.schemas.validator import Validator

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
CLOSED = {"additionalProperties": False}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def obj(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


NAMED = {
    "Text": TEXT,
    "Id": WHOLE | {"readOnly": True},
    "Pet": obj("kind", kind=TEXT)
    | {"discriminator": {"propertyName": "kind", "mapping": {"cat": "Cat", "dog": ref("Dog")["$ref"]}}},
    "Cat": {"allOf": [ref("Pet"), obj(lives=WHOLE)]},
    "Dog": {"allOf": [ref("Pet"), obj(bark=TEXT)]},
    "Shape": {"oneOf": [ref("Square"), ref("Circle")], "discriminator": {"propertyName": "is"}},
    "Square": {"allOf": [ref("Shape"), obj("side", side=WHOLE) | CLOSED]},
    "Circle": obj("radius", radius=WHOLE) | CLOSED,
    "Tree": obj(name=TEXT, children={"type": "array", "items": ref("Tree")}),
    "Itself": ref("Itself"),
    "Loop": {"allOf": [ref("Loop")], "anyOf": [{"allOf": [ref("Loop")]}, TEXT]},
}


def schemas_of(named=NAMED, version="3.0", depth=None):
    return Schemas(document_of({"openapi": version, "components": {"schemas": named}}), depth)


def converted(schema, **options):
    whole = schemas_of(**options).input_schema({"value": schema}, [])
    Validator(whole)
    portable(whole)
    return whole["properties"]["value"]


def accepts(schema, value):
    return jsonschema.Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (TEXT | {"nullable": True}, [None, "a"], [1]),
        (TEXT | {"x-nullable": True, "enum": ["a"]}, [None, "a"], ["b"]),
        (TEXT | {"enum": ["a", None]}, [None, "a"], ["b"]),
        (ref("Text") | {"nullable": True}, [None, "a"], [1]),
        ({"allOf": [ref("Text")], "nullable": True}, [None, "a"], [1]),
        ({"oneOf": [TEXT, WHOLE], "nullable": True}, [None, "a", 1], [[]]),
        ({"type": ["string", "null"]}, [None, "a"], [1]),
        ({"minimum": 1, "exclusiveMinimum": True, "maximum": 3, "exclusiveMaximum": False}, [2, 3], [1, 4]),
        ({"type": "file"}, ["a"], [1]),
        (TEXT | {"format": "int-or-string"}, ["a", 1], [[]]),
        (obj("id", "a", id=ref("Id"), a=TEXT) | CLOSED, [{"a": ""}, {"a": "", "id": 1}], [{}]),
        (obj(id=ref("Id"), a=TEXT) | {"oneOf": [{"required": ["id", "a"]}]}, [{"a": ""}], [{}]),
        (obj("a", a=TEXT | {"writeOnly": True}), [{"a": ""}], [{}]),
        (obj(a=TEXT | {"required": True}), [{"a": ""}], [{}]),
        (
            {"allOf": [obj("a", a=TEXT) | CLOSED, obj("b", b=TEXT)]},
            [{"a": "", "b": ""}],
            [{"a": ""}, {"b": ""}],
        ),
        ({"allOf": [obj(a=TEXT), obj(a={"maxLength": 1})]}, [{"a": "x"}], [{"a": 1}, {"a": "xx"}]),
        ({"allOf": [{"oneOf": [TEXT, WHOLE]}, {"oneOf": [{"enum": [1]}, {"enum": ["a"]}]}]}, [1, "a"], [2]),
        ({"oneOf": [obj(a=TEXT), obj(b=TEXT)]}, [{"a": "", "b": ""}], [1]),
        (obj(a=TEXT) | CLOSED | {"oneOf": [obj(b=TEXT) | CLOSED]}, [{"a": "", "b": ""}], [{"b": 1}]),
        (obj(a=TEXT) | CLOSED, [{"a": ""}], [{"b": ""}]),
        (ref("Pet"), [{"kind": "cat", "lives": 9}, {"kind": "Fish", "fins": 2}], [{}]),
        (ref("Cat"), [{"kind": "cat", "lives": 9}], [{"kind": "cat", "lives": "9"}]),
        (ref("Shape"), [{"is": "Square", "side": 1}, {"is": "Circle", "radius": 1}], [{"is": "Circle"}]),
        (ref("Tree"), [{"children": [{"children": [{}]}]}], [{"name": 1}]),
        (obj(type=TEXT, required=TEXT, nullable=TEXT, **{"$ref": TEXT}), [{"$ref": ""}], [{"$ref": 1}, None]),
        ({"type": "array", "items": [TEXT, WHOLE], "additionalItems": False}, [["a", 1]], [[[]]]),
        (TEXT | {"pattern": "^a+$"}, ["aa"], ["b"]),
        # Mistakes.
        ({"type": "int"}, [1, "1"], []),
        ({"type": "String"}, ["a"], [1]),
        (WHOLE | {"enum": ["1"], "default": "1"}, [1], ["1"]),
        ({"type": "array", "items": TEXT, "enum": ["a"]}, [["a"]], ["a"]),
        (TEXT | {"pattern": "/^a$/i"}, ["a"], [1]),
        (TEXT | {"pattern": "(["}, ["a"], [1]),
        (TEXT | {"minLength": 5, "maxLength": 1}, ["abc"], [1]),
        ({"type": "object"} | dict.fromkeys(("required", "enum", "allOf", "oneOf", "properties")), [{}], [1]),
        (obj("mistyped", a=TEXT) | CLOSED, [{"a": ""}], [{"a": 1}]),
        ({"type": "object", "oneOf": [TEXT, obj(a=TEXT)]}, ["a", {}], [1]),
        ({"type": "object", "items": TEXT}, [["a"]], [[1]]),
        ({"allOf": [ref("Missing"), obj(a=TEXT) | CLOSED]}, [{"b": 1}], [{"a": 1}]),
        (ref("Itself"), [1], []),
        (ref("Loop"), ["a"], []),
    ],
)
def test_a_schema_accepts_what_its_author_meant(schema, good, bad):
    written = converted(schema)
    assert [value for value in good + bad if accepts(written, value)] == good


def test_rules_beside_a_reference_count_only_from_3_1():
    schema = ref("Text") | {"maxLength": 1, "description": "Mine."}
    assert converted(schema) == TEXT | {"description": "Mine."}
    assert converted(schema, version="3.1") == TEXT | {"description": "Mine.", "maxLength": 1}


def test_what_a_model_cannot_use_is_dropped_and_what_is_not_enforced_is_described():
    noise = {"example": "a", "xml": {}, "x-go-name": "A", "title": "A", "default": 1}
    assert converted(TEXT | noise) == TEXT
    assert converted(TEXT | {"format": "byte"}) == TEXT | {"description": "Encoded as base64."}
    assert converted(TEXT | {"pattern": "(?=a)"}) == TEXT | {"description": "Matches (?=a)"}
    assert converted(TEXT | {"enum": [1, 2]}) == TEXT | {"description": "Values include 1, 2."}


def test_a_parent_offers_its_subtypes_with_the_values_that_pick_them():
    cat, dog, _ = (each["properties"] for each in converted(ref("Pet"))["anyOf"])
    assert (list(cat), list(dog)) == (["kind", "lives"], ["kind", "bark"])
    assert dog["kind"] == TEXT | {"description": '"dog" for this kind.'}


def test_only_one_plain_object_has_fields():
    schemas = schemas_of()
    both = {"allOf": [obj("id", "a", id=ref("Id"), a=TEXT), obj(b=WHOLE)]}
    assert schemas.fields(both) == ({"a": TEXT, "b": WHOLE}, ["a"], False)
    assert schemas.fields(obj(a=TEXT) | {"additionalProperties": {}}).is_open
    assert schemas.fields({"type": "object"}).is_open
    wide = obj(**{f"f{n}": TEXT for n in range(MAX_FIELDS + 1)})
    assert [schemas.fields(each) for each in (TEXT, {}, ref("Shape"), wide)] == [None] * 4


def test_objects_past_the_depth_or_inside_themselves_are_plain_and_say_so():
    schema = obj(inner=obj(a=TEXT))
    plain = {"type": "object", "description": UNLISTED}
    assert converted(schema, depth=1) == plain
    assert converted({"type": "array", "items": schema}, depth=2)["items"]["properties"] == {"inner": plain}
    assert converted(ref("Tree"))["properties"]["children"]["items"]["description"] == RECURSIVE


def test_a_graph_where_everything_refers_to_everything_fits_the_budget():
    prose = {"description": "Many words. " * 500}
    named = {f"T{n}": obj(**{f"to{m}": ref(f"T{m}") for m in range(12)}) | prose for n in range(12)}
    schemas = schemas_of(named)
    small = obj(a=obj(b=obj(c=TEXT)))
    schema = schemas.input_schema({"large": ref("T0"), "small": small}, [])
    assert len(json.dumps(schema, separators=(",", ":"))) < INPUT_BYTES + 100
    assert len(schema["properties"]["large"]["properties"]) == 12
    assert not accepts(schema, {"small": {"a": {"b": {"c": 1}}}})
    assert len(json.dumps(schemas.output_schema(ref("T0")), separators=(",", ":"))) < OUTPUT_BYTES + 100
    again = schemas.input_schema({"large": ref("T0"), "small": small}, [])
    assert again["properties"]["large"] is schema["properties"]["large"]


def test_a_required_argument_is_shown_before_a_cheaper_one():
    optional, needed = (obj(**{f"field{n}": TEXT for n in range(count)}) for count in (350, 400))
    shown = schemas_of().input_schema({"optional": optional, "needed": needed}, ["needed"])["properties"]
    assert ["properties" in each for each in shown.values()] == [False, True]


@pytest.mark.parametrize("keyword", ["allOf", "oneOf"])
def test_a_long_chain_that_doubles_at_each_step_is_cut_short(keyword):
    named = {f"T{n}": {keyword: [ref(f"T{n + 1}"), ref(f"T{n + 1}")]} for n in range(1000)}
    assert accepts(converted(ref("T0"), named=named), "anything")


def test_an_output_schema_describes_and_refuses_nothing():
    schema = (
        obj("id", id=ref("Id") | {"description": "Its number."}, secret=TEXT | {"writeOnly": True}) | CLOSED
    )
    assert schemas_of().output_schema(schema) == {
        "properties": {"id": {"description": "(integer) Its number."}}
    }
    assert schemas_of().output_schema({}) is None


VALUES = [
    None,
    True,
    0,
    1,
    2.5,
    "",
    "a",
    "ab",
    [],
    [1],
    ["a", None],
    {},
    {"a": 1},
    {"a": "a", "b": {"a": None}},
]
RULES = {
    "type": ["string", "integer", "number", "object", "array", ["object", "null"]],
    "enum": [[1, "a"], [None], [{"a": 1}]],
    "const": [1, "a"],
    "required": [["a"], ["a", "b"]],
    "minimum": [1],
    "maxLength": [1],
    "pattern": ["^a$"],
    "additionalProperties": [False, True, TEXT],
    "patternProperties": [{"^b": {}}],
}


def random_schema(chance, depth, values):
    schema = {}
    for keyword in chance.sample(list(values), chance.randint(0, 2)):
        schema[keyword] = chance.choice(values[keyword])
    nested = ["properties", "items", "prefixItems", "allOf", "oneOf", "anyOf", "not"]
    for keyword in chance.sample(nested, chance.randint(0, 2) if depth else 0):
        parts = [random_schema(chance, depth - 1, values) for _ in range(chance.randint(1, 2))]
        shapes = {"properties": dict(zip("ab", parts, strict=False)), "items": parts[0], "not": parts[0]}
        schema.setdefault(keyword, shapes.get(keyword, parts))
    return schema


def test_no_value_that_a_random_schema_accepts_is_refused(rounds=150):
    chance = random.Random(1)
    for _ in range(rounds):
        schema = random_schema(chance, 3, RULES)
        schemas = schemas_of({}, "3.1", chance.choice([1, 2, None]))
        written = schemas.input_schema({"value": schema}, [])["properties"]["value"]
        described = schemas.output_schema(schema) or {}
        for value in VALUES:
            assert accepts(written, value) or not accepts(schema, value), (schema, value)
            assert accepts(described, value)


def test_any_value_under_any_keyword_still_gives_a_schema_that_the_bridge_takes(rounds=150):
    chance = random.Random(2)
    keywords = [*RULES, "$ref", "properties", "items", "allOf", "oneOf", "discriminator", "default", "format"]
    keywords += ["description", "nullable", "exclusiveMinimum", "multipleOf", "minItems", "prefixItems"]
    junk = dict.fromkeys(keywords, (*VALUES, -1, 10**30, [[]], ref("Pet")["$ref"], {"mapping": {"a": 1}}))
    for _ in range(rounds):
        jsonschema.Draft202012Validator.check_schema(converted(random_schema(chance, 2, junk)))
