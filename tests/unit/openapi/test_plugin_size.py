"""What bounds a whole plugin, as opposed to one tool."""

import json

import msgspec
import pytest

from harness.openapi_documents import document_of
from plugbridge.adapters.openapi import merging, tools
from plugbridge.adapters.openapi.choice import choose
from plugbridge.adapters.openapi.operation import Unservable
from plugbridge.adapters.openapi.routes import Routes
from plugbridge.adapters.openapi.schemas import ALL_INPUT_BYTES, Schemas
from plugbridge.adapters.openapi.settings import Settings
from plugbridge_kit import Plugin

PARENT = {"properties": {f"field_{n}": {"type": "string"} for n in range(100)}}


def child():
    return {"allOf": [{"$ref": "#/parent"}]}


def test_many_tools_share_the_plugins_bytes():
    def size(count):
        schemas = Schemas(document_of({"parent": PARENT}), None, count)
        return len(json.dumps(schemas.input_schema({"value": child()}, [])))

    assert size(20_000) < ALL_INPUT_BYTES / 20_000 < size(1000)


@pytest.mark.parametrize(
    ("module", "limit", "value"), [(tools, "MAX_TOOLS_BYTES", 10_000), (merging, "MAX_MERGED_FIELDS", 1000)]
)
def test_a_full_plugin_keeps_the_tools_that_fit(monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    paths = {
        f"/{n:02}": {"post": {"requestBody": {"content": {"application/json": {"schema": child()}}}}}
        for n in range(20)
    }
    document = document_of({"parent": PARENT, "paths": paths})
    told = {"openapi": "/a.json", "base_url": "http://127.0.0.1:1", "headers": {}, "include": ["*"]}
    defaults = {"exclude": [], "fixed": {}, "output_schemas": False, "schema_depth": None, "tls": None}
    settings = msgspec.convert(told | defaults, Settings)
    plugin, left_out = Plugin("openapi"), {}
    monkeypatch.setattr(plugin, "leave_out_tool", left_out.__setitem__)
    tools.publish(plugin, choose(document, settings, left_out.__setitem__), document, Routes(), settings)
    assert "post_00" not in left_out and "post_19" in left_out
    assert all("narrow `include`" in reason for reason in left_out.values())


def test_one_tool_cannot_inherit_without_end(monkeypatch):
    monkeypatch.setattr(merging, "MAX_MERGED_FIELDS", 1000)
    schemas = Schemas(document_of({"parent": PARENT}), None)
    with pytest.raises(Unservable, match="inherit"):
        schemas.input_schema({str(n): child() for n in range(20)}, [])


def test_tools_that_take_a_body_share_a_budget():
    fields = {f"field{each}": {"type": "string", "description": "Words. " * 20} for each in range(80)}
    thing = {"type": "object", "properties": fields}

    def size(bodies):
        return len(
            json.dumps(Schemas(document_of({}), None, 1000, bodies).input_schema({"thing": thing}, []))
        )

    assert size(1000) < 4096 < 8192 < size(50)
