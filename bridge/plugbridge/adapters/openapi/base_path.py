"""The path between a service's host and its operations' paths, such as /api/v1."""

import re
from typing import Any
from urllib.parse import urlsplit

from plugbridge.adapters.openapi.document import Document
from plugbridge.adapters.openapi.listing import Listed, list_of, mapping_of, text_of
from plugbridge.adapters.openapi.operation import Unservable

# How `base_url` says that the service is at the host's root, whatever the document says.
_ROOT = "/."


def without_root_mark(base_url: str) -> str:
    return base_url.rstrip("/").removesuffix(_ROOT)


def base_path(document: Document, operation: Listed, base_url: str) -> str:
    """The document's, unless `base_url` has one of its own. Raises Unservable."""
    base = urlsplit(base_url)
    if base.path.strip("/"):
        return ""
    if document.version == "2.0":
        path = text_of(document.root.get("basePath"))
    else:
        places = operation.spec, operation.path_item, document.root
        servers = next((each["servers"] for each in places if each.get("servers")), "/")
        split = [_host_and_path(each) for each in list_of(servers)]
        path = next((path for host, path in split if host == base.netloc.lower()), split[0][1])
    if "{" in path:
        raise Unservable(f"the document's base path, {path}, has a variable; end base_url with the real one")
    return "".join(f"/{part}" for part in path.split("/") if part not in ("", "."))


def _host_and_path(server: Any) -> tuple[str, str]:
    url = text_of(server.get("url") if isinstance(server, dict) else server)
    for name, variable in mapping_of(mapping_of(server).get("variables")).items():
        if "default" in mapping_of(variable):
            url = url.replace(f"{{{name}}}", text_of(variable["default"]))
    # With no scheme, "api.example.com/v1" and "{{baseUrl}}/v1" begin with a host, and "v1" does not.
    host = r"[^/]*//([^/]*)|(localhost\b[^/]*|[^/]*(?:\.[a-zA-Z]|[:{]|\d\.\d+\.\d)[^/]*)"
    url = re.split("[?#]", url)[0]
    if match := re.match(host, url):
        return (match[1] or match[2] or "").lower(), url[match.end() :]
    return "", url
