"""Writes an OpenAPI document of a given size. Like real ones, it has about 3 kB for each operation."""

import json

import yaml

FIELDS = 40
# In most public documents, requests are much smaller than responses.
FIELDS_OF_A_REQUEST = 10
# Resources refer to one another in rings of this many, so their schemas are circular.
RING = 5
_TYPES = [
    {"type": "string", "maxLength": 200},
    {"type": "integer", "format": "int64", "minimum": 0},
    {"type": "string", "enum": ["open", "closed", "merged"], "nullable": True},
    {"type": "array", "items": {"type": "string"}},
    {"type": "string", "format": "date-time", "readOnly": True},
]


def write_document(path, size, heavy):
    """As YAML or JSON, by the path's suffix. Returns how many operations it has."""
    dump = _as_yaml if path.suffix == ".yaml" else json.dumps
    sample = 4 * RING
    root = document(round(size / len(dump(document(sample, heavy))) * sample / RING) * RING, heavy)
    path.write_text(dump(root))
    return sum(len(item.keys() - {"parameters"}) for item in root["paths"].values())


def _as_yaml(root):
    # By way of JSON, so that shared objects do not become anchors.
    return yaml.dump(json.loads(json.dumps(root)), Dumper=yaml.CSafeDumper, sort_keys=False)


def document(resources, heavy=False):
    """It has the operation `echo`, and five more for each resource.

    If `heavy`, requests take the whole circular resource, as Kubernetes's do, and fill their tools' budgets.
    """
    text = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    paths, schemas = {"/echo": {"post": _operation("echo", text, body=text)}}, {}
    for index in range(resources):
        name, thing = f"thing{index}", _reference(index)
        schemas[name] = _schema(index)
        some = dict(list(schemas[name]["properties"].items())[:FIELDS_OF_A_REQUEST])
        body = thing if heavy else {"type": "object", "properties": some}
        filters = [_parameter(f"filter{each}", "query") for each in range(8)]
        paths[f"/{name}"] = {
            "get": _operation(f"list_{name}", {"type": "array", "items": thing}) | {"parameters": filters},
            "post": _operation(f"create_{name}", thing, body=body),
        }
        paths[f"/{name}/{{id}}"] = {
            "parameters": [_parameter("id", "path")],
            "get": _operation(f"get_{name}", thing),
            "patch": _operation(f"update_{name}", thing, body=body),
            "delete": _operation(f"delete_{name}", thing),
        }
    info = {"title": "Things", "version": "1"}
    return {"openapi": "3.0.3", "info": info, "paths": paths, "components": {"schemas": schemas}}


def _reference(index):
    return {"$ref": f"#/components/schemas/thing{index}"}


def _schema(index):
    properties = {
        f"field{each}": _TYPES[each % len(_TYPES)] | {"description": _prose(f"field {each} of {index}")}
        for each in range(FIELDS)
    }
    following = index - index % RING + (index + 1) % RING
    return {"type": "object", "properties": properties | {"parent": _reference(following)}}


def _operation(id, returned, body=None):
    responses = {"200": {"description": "Done.", "content": {"application/json": {"schema": returned}}}}
    responses |= {status: {"description": _prose(status)} for status in ("401", "403", "404", "422")}
    operation = {"operationId": id, "summary": id, "description": _prose(id) * 6, "responses": responses}
    if body:
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": body}}}
    return operation


def _parameter(name, location):
    required = location == "path"
    return {"name": name, "in": location, "required": required, "schema": _TYPES[0]} | {
        "description": _prose(name)
    }


def _prose(subject):
    return f"What a reader must know about {subject}, at the length of a usual sentence. "
