"""Makes a tool's arguments from its published schema, and from nothing else."""

import base64
import functools
import itertools
import json
import math
import re

from hypothesis import find, settings, strategies
from hypothesis.errors import Unsatisfiable

# It ends each free text, so that a request which escapes it badly is noticed.
MARK = " a&b=c+%41#"
# Below this many levels only what is required is filled in, so that a circular schema ends.
OPTIONAL_DEPTH = 3
MAX_DEPTH = 20
FORMATS = {
    "date-time": "2024-02-29T12:00:00Z",
    "date": "2024-02-29",
    "time": "12:00:00Z",
    "uri": "https://example.com/a?b=c",
    "url": "https://example.com/a?b=c",
    "email": "ada@example.com",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "hostname": "example.com",
}


class Sampler:
    """A value may still break its schema, as where two branches of a `oneOf` overlap, so check it."""

    def __init__(self, root, random):
        self._root, self._random = root, random
        self._serial = itertools.count(1)

    def arguments(self):
        return self._value(self._root, 0)

    def _value(self, schema, depth):
        if depth > MAX_DEPTH:
            return None
        schema = self._chosen(schema)
        if "const" in schema:
            return schema["const"]
        # The bridge lists in words a choice of numbers, which some model APIs would refuse.
        if listed := re.search(r"enum: (\[[^]]*\])", schema.get("description", "")):
            schema["enum"] = json.loads(listed[1])
        if schema.get("enum"):
            return self._random.choice([each for each in schema["enum"] if each is not None] or [None])
        match self._type(schema):
            case "object":
                return self._object(schema, depth)
            case "array":
                return self._array(schema, depth)
            case "integer" | "number":
                return self._number(schema)
            case "boolean":
                return self._random.random() < 0.5
            case "null":
                return None
        return self._string(schema)

    def _chosen(self, schema):
        """One plain schema, with one branch of each choice."""
        if not isinstance(schema, dict):
            return {}
        schema = dict(schema)
        parts = list(schema.pop("allOf", ()))
        if "$ref" in schema:
            keys = schema.pop("$ref").split("/")[1:]
            parts.append(functools.reduce(lambda node, key: node[key], keys, self._root))
        for key in ("oneOf", "anyOf"):
            if branches := [each for each in schema.pop(key, ()) if each != {"type": "null"}]:
                parts.append(self._random.choice(branches))
        for part in map(self._chosen, parts):
            properties = schema.get("properties", {}) | part.get("properties", {})
            required = [*schema.get("required", ()), *part.get("required", ())]
            schema |= part | ({"properties": properties} if properties else {}) | {"required": required}
        return schema

    def _type(self, schema):
        named = schema.get("type", "object" if "properties" in schema else "string")
        if isinstance(named, str):
            return named
        return self._random.choice([each for each in named if each != "null"] or ["null"])

    def _object(self, schema, depth):
        properties = schema.get("properties", {})
        if properties.keys() >= {"text", "base64"}:
            return self._file(properties)
        optional = [name for name in properties if depth < OPTIONAL_DEPTH and self._random.random() < 0.5]
        names = dict.fromkeys([*schema.get("required", ()), *optional])
        if not properties and isinstance(others := schema.get("additionalProperties"), dict):
            return {name: self._value(others, depth + 1) for name in names or ["key"]}
        return {name: self._value(properties.get(name, {}), depth + 1) for name in names}

    def _array(self, schema, depth):
        least = schema.get("minItems", 0)
        count = min(max(least, 2 * (depth <= OPTIONAL_DEPTH)), schema.get("maxItems", math.inf))
        items = [self._value(schema.get("items", {}), depth + 1) for _ in range(count)]
        distinct = list({json.dumps(each): each for each in items}.values())
        return distinct if len(distinct) >= least else items

    def _file(self, properties):
        """Its rules are in its descriptions, which a model would read."""
        file = {"text": self._string({})}
        if "filename" in properties:
            file["filename"] = "sample.txt"
        if "media_type" in properties:
            named = re.search(r"\w+/[\w.+*-]*[\w*]", properties["media_type"]["description"])[0]
            file["media_type"] = named.replace("*", "png")
        return file

    def _number(self, schema):
        lowest = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf) + 1)
        highest = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf) - 1)
        return int(min(max(self._random.randint(1, 99), lowest), highest))

    def _string(self, schema):
        text = f"v{next(self._serial)}"
        if schema.get("contentEncoding") == "base64" or schema.get("format") == "byte":
            return base64.b64encode(text.encode()).decode()
        if schema.get("format") in FORMATS:
            return FORMATS[schema["format"]]
        if "pattern" in schema:
            return _matching(schema["pattern"], schema.get("minLength", 1))
        return (text + MARK).rjust(schema.get("minLength", 0), "v")[: schema.get("maxLength")]


@functools.cache
def _matching(pattern, length):
    texts = strategies.from_regex(pattern, alphabet=strategies.characters(codec="ascii"))
    try:
        options = settings(database=None, derandomize=True)
        return find(texts, lambda text: len(text) >= length and text.isprintable(), settings=options)
    except Unsatisfiable:
        return ""


def marked_texts(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for each in value for text in marked_texts(each)]
    return [value] if isinstance(value, str) and value.endswith(MARK) else []
