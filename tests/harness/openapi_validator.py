# /// script
# dependencies = ["openapi-core==0.23.1"]
# ///
"""Has openapi-core judge recorded requests by an OpenAPI 3 document. It runs in an environment of its own.

The document's path is its argument. It reads a JSON list of requests, and prints a verdict for each.
"""

import base64
import json
import sys
from http.cookies import SimpleCookie
from urllib.parse import parse_qsl, unquote, urlsplit

from jsonschema_path.readers import FilePathReader
from openapi_core import Config, OpenAPI
from openapi_core.deserializing.media_types.util import json_loads
from openapi_core.testing import MockRequest

HOST = "http://127.0.0.1"


def validator(path):
    root, _ = FilePathReader(path).read()
    # The operator's configuration decides the host and the credentials, so they are not judged.
    root.pop("security", None)
    root["servers"] = [{"url": HOST}]
    for item in root["paths"].values():
        for each in (item, *item.values()):
            if isinstance(each, dict):
                each.pop("security", None)
                each.pop("servers", None)
                ask_for_json(each.get("requestBody", {}))
    for body in root.get("components", {}).get("requestBodies", {}).values():
        ask_for_json(body)
    # It knows only the plainest name for JSON.
    kinds = ("json-patch", "merge-patch", "strategic-merge-patch")
    readers = {f"application/{kind}+json": json_loads for kind in kinds}
    return OpenAPI.from_dict(root, Config(spec_validator_cls=None, extra_media_type_deserializers=readers))


def ask_for_json(body):
    """Where any type is allowed, it would take the body for bytes, whatever the request says."""
    if "*/*" in body.get("content", {}):
        body["content"].setdefault("application/json", body["content"].pop("*/*"))


def verdict(api, sent):
    target, headers = urlsplit(sent["target"]), {name.lower(): value for name, value in sent["headers"]}
    request = MockRequest(
        HOST,
        sent["method"],
        target.path,
        args=parse_qsl(target.query, keep_blank_values=True),
        headers=headers,
        cookies={name: unquote(each.value) for name, each in SimpleCookie(headers.get("cookie", "")).items()},
        data=base64.b64decode(sent["body"]),
        content_type=headers.get("content-type", ""),
    )
    try:
        result = api.unmarshal_request(request)
    except Exception as error:
        return {"errors": [f"the validator failed: {error!r}"], "read": ""}
    # It leaves the decoding of a path to a web framework.
    result.parameters.path = {name: unquote(str(each)) for name, each in result.parameters.path.items()}
    return {
        "errors": [reason(each) for each in result.errors],
        "read": repr((result.parameters, result.body)),
    }


def reason(error):
    cause = error.__cause__ or error
    details = [f"{each.json_path}: {each.message[-200:]}" for each in getattr(cause, "schema_errors", ())]
    return f"{type(error).__name__}: {'; '.join(details[:3]) or str(cause)[:300]}"


if __name__ == "__main__":
    api = validator(sys.argv[1])
    json.dump([verdict(api, each) for each in json.load(sys.stdin)], sys.stdout)
