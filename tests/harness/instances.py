"""Seeded values for the adapter's schemas. It reads only the schema, and knows nothing of protobuf.

It proposes freely, near every edge, and the bridge's own validator decides what is valid. It also keeps to
what a validator does not assert: `format`, bounds on a quoted number, and the `examples` of a type's name.
"""

import datetime
import random
import re
from contextlib import suppress

from plugbridge.schemas import Validator

_TEXTS = [
    "",
    "a",
    "чай ☕",
    "hello world!",
    "NaN",
    "nan",
    "-Infinity",
    "true",
    "1",
    "-1",
    "007",
    "1.5",
    "1e3",
    " 1",
]
_TEXTS += [
    "AA==",
    "AA",
    "AB",
    "AAA=",
    "AAA",
    "A",
    "-_8=",
    "/+8",
    "AA=",
    "AA==\n",
    "ёжик",
    "٣",
    "a_b",
    "a.bC,d",
    "A,",
]
_TEXTS += ["0s", "-0.5s", "1.000000001s", "1.0000000001s", "5", "5m", "99999999999s", "999999999999s", ".5s"]
_TEXTS += [
    "2030-01-31T12:00:00Z",
    "2028-02-29T00:00:00.123456789-05:30",
    "2030-02-30T00:00:00Z",
    "2030-01-31",
]
_TEXTS += ["2030-01-31 12:00:00Z", "2030-01-31T12:00:00", "2030-01-31t12:00:00z", "2030-01-31T12:00:00.Z"]
_TEXTS += ["0", "-0", "2030-01-31T12:00:00+99:99", "a_1", "*"]
_EDGES = [sign * (2**bits + step) for bits in (0, 31, 32, 63, 64) for step in (-1, 0, 1) for sign in (1, -1)]
_SCALARS = [None, True, False, 0.5, 3.0, 1e38, 3.5e38, -1e308, *_TEXTS, *_EDGES, *map(str, _EDGES)]
_ANYTHING = [None, True, 1, -2.5, "text", [], [1, [None]], {"a": {"b": []}}]
MAX_DEPTH = 4


def instances(schema, count, seed):
    maker, whole = _Maker(schema, seed), Validator(schema)
    for _ in range(100 * count):
        if count and not whole.problems(value := maker.make(schema, 0)):
            count -= 1
            yield value
    assert count == 0, "too few proposals were valid"


class _Maker:
    def __init__(self, root, seed):
        self._definitions = root.get("$defs", {})
        self._random = random.Random(seed)
        self._fitting = {}

    def make(self, schema, depth):
        if "$ref" in schema:
            return self.make(self._definitions[schema["$ref"].rpartition("/")[2]], depth)
        kind, some = schema.get("type"), range(self._random.randrange(3) if depth < MAX_DEPTH else 0)
        if kind == "array":
            return [self.make(schema.get("items", {}), depth + 1) for _ in some]
        if kind != "object":
            return self._random.choice(self._scalars(schema) if kind else _ANYTHING)
        if "@type" in schema.get("properties", ()):
            return {"@type": "type.googleapis.com/google.protobuf.Empty"} if some else {}
        if (fields := schema.get("properties")) is not None:
            names = self._random.sample(list(fields), min(2 * len(some), len(fields)))
            return {name: self.make(fields[name], depth + 1) for name in names + schema.get("required", [])}
        keys = {"type": "string"} | schema.get("propertyNames", {})
        return {
            self.make(keys, 0): self.make(schema.get("additionalProperties", {}), depth + 1) for _ in some
        }

    def _scalars(self, schema):
        if (key := repr(schema)) not in self._fitting:
            validator, proposed = Validator(schema), [*_SCALARS, *schema.get("enum", ())]
            self._fitting[key] = [
                each for each in proposed if not validator.problems(each) and _honours(schema, each)
            ]
        return self._fitting[key]


def _honours(schema, value):
    if schema.get("format") == "date-time":
        with suppress(ValueError):
            return bool(datetime.datetime.fromisoformat(value))
        return False
    if "minimum" in schema and isinstance(value, str) and re.fullmatch("-?[0-9]+", value):
        return schema["minimum"] <= int(value) <= schema["maximum"]
    return True
