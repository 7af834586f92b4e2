"""The portable form of what real schema generators write obeys the model APIs' rules."""

import datetime
import decimal
import enum
import json
import random
import subprocess
import uuid
from typing import Annotated, Any, Literal

import pydantic
import pytest
from google.protobuf import descriptor_pb2, struct_pb2, type_pb2
from google.rpc import error_details_pb2, status_pb2
from jsonschema import Draft7Validator, Draft202012Validator
from mcp.shared.inbound import find_invalid_x_mcp_header

from harness import ROOT, WAIT
from harness.programs import needs, node_project
from plugbridge.adapters.grpc.kinds import TextFields
from plugbridge.adapters.grpc.schemas import Style, request_schema
from plugbridge.schemas import broken_rules, portable
from plugbridge.schemas.rules import RULES


class Tree(pydantic.BaseModel):
    children: list["Tree"]


def from_pydantic():
    chance = random.Random(17)
    leaves = [str, int, Any, bytes, list, tuple[()], Tree, uuid.UUID, decimal.Decimal, pydantic.AnyUrl]
    leaves += [datetime.datetime, datetime.timedelta, pydantic.PositiveInt, pydantic.NegativeFloat]
    leaves += [Literal["a"], Literal[1, "a", None], enum.IntEnum("Level", "LOW HIGH")]

    def tagged(tag, kind):
        return pydantic.create_model(tag, kind=(Literal[tag], ...), value=(kind, ...))

    wrappers = [
        lambda a, b: tuple[a, b],
        lambda a, b: tuple[a, ...],
        lambda a, b: set[a],
        lambda a, b: a | b | None,
        lambda a, b: dict[Annotated[str, pydantic.Field(pattern="^k")], a],
        lambda a, b: dict[uuid.UUID, a],
        lambda a, b: Annotated[tagged("A", a) | tagged("B", b), pydantic.Field(discriminator="kind")],
    ]

    def kind(depth):
        return chance.choice(wrappers)(kind(depth - 1), kind(depth - 1)) if depth else chance.choice(leaves)

    for _ in range(100):
        odd = kind(1), pydantic.Field(alias="$filter", examples=[1])
        yield pydantic.create_model("M", a=(kind(chance.randint(0, 2)), ...), b=odd).model_json_schema()


def from_zod():
    command = [needs("node"), node_project() / "zod-schemas.mjs"]
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=WAIT).stdout)


def from_protobuf():
    for module in (descriptor_pb2, struct_pb2, type_pb2, status_pb2, error_details_pb2):
        for message in module.DESCRIPTOR.message_types_by_name.values():
            yield request_schema(message, Style({}, TextFields(())))


@pytest.mark.parametrize("source", [from_pydantic, from_zod, from_protobuf])
def test_the_portable_form_obeys_every_rule(source):
    broken_before = set()
    for schema in source():
        form, _ = portable(schema)
        assert [(path, rule.what) for path, rule in broken_rules(form)] == [], schema
        # VS Code holds a schema to the one draft, and Anthropic to the other.
        Draft7Validator.check_schema(form)
        Draft202012Validator.check_schema(form)
        broken_before |= {rule.what for _, rule in broken_rules(schema)}
    assert broken_before, "the originals break some"


def test_the_docs_list_every_rule():
    page = (ROOT / "docs/reference/schemas.md").read_text()
    assert [rule.what for rule in RULES if f"| {rule.refused_by} | {rule.what} |" not in page] == []


@pytest.mark.parametrize(
    "part",
    [
        {"type": "string", "x-mcp-header": "Region"},
        {"type": "number", "x-mcp-header": "Region"},
        {"type": "string", "x-mcp-header": "two words"},
        {"anyOf": [{"type": "string"}, {"type": "null"}], "x-mcp-header": "Region"},
        {"anyOf": [{"type": "string", "x-mcp-header": "Region"}]},
        {"properties": {"b": {"type": "boolean", "x-mcp-header": "B"}}},
        {"properties": {name: {"type": "string", "x-mcp-header": name} for name in ("b", "B")}},
    ],
)
def test_a_header_is_warned_of_if_the_sdk_would_hide_its_tool(part):
    schema = {"properties": {"a": part}}
    assert bool(list(broken_rules(schema))) == bool(find_invalid_x_mcp_header(schema))
