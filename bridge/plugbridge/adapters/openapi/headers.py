"""The headers of a request, and those of a response that the model is shown."""

import re
from collections.abc import Collection

import httpx2

from plugbridge.adapters.openapi.operation import Operation, Request
from plugbridge.adapters.openapi.reading import ENCODINGS
from plugbridge.adapters.openapi.settings import Settings
from plugbridge.adapters.openapi.values import is_json
from plugbridge.adapters.settings import filled_headers
from plugbridge.adapters.tracing import trace_headers
from plugbridge_kit import Context

# Some services, such as GitHub, refuse a request with no User-Agent.
COMMON_HEADERS = {"user-agent": "plugbridge", "accept-encoding": ENCODINGS}
# A document may list hundreds.
MAX_ACCEPTED_TYPES = 8

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+*-]{1,100}(; ?[\w.-]{1,40}=[\w.-]{1,40}){0,4}", re.ASCII)
# What leads to the next page, to what was made, or to a conditional request.
_USEFUL = re.compile(
    "link|etag|last-modified|content-range|retry-after|allow|(.*-)?location|azure-asyncoperation"
    "|(.*-)?(total|count|pages?|pagination|paging|next|prev|previous|cursor|continuation|continue|marker"
    "|offset|more|hasmore|totalcount|totalpages|nextpagetoken|nexttoken|continuationtoken)(-.*)?"
)
# Even if the document declares them: credentials, and what is of use only to HTTP.
_WITHHELD = re.compile(
    "(set-)?cookie2?|(.*-)?(authorization|authenticate|authentication-info|secret|password|jwt|api-?key)"
    "|(.*-)?(auth|access|refresh|session|subject|security|csrf|xsrf|id)-?token|x-token|(.*-)?session(-?id)?"
    "|access-control-.*|connection|keep-alive|(transfer|content)-encoding|content-(length|type)"
)


def static_headers(settings: Settings) -> dict[str, str]:
    """The operator's that are the same for every caller."""
    return {name.lower(): value for name, value in settings.headers.items() if "\0" not in value}


def accepted_by(operation: Operation) -> str:
    """JSON if the operation has it. Any other type is better than a 406."""
    types = [each for content in operation.responses.values() for each in content]
    types = list(dict.fromkeys(filter(_MEDIA_TYPE.fullmatch, types)))
    if not types or "application/json" in types:
        types = ["application/json"]
    preferred = [each for each in types if is_json(each)][:1] or types[:MAX_ACCEPTED_TYPES]
    return ", ".join([*preferred, "*/*;q=0.1"])


def request_headers(request: Request, accept: str, settings: Settings, ctx: Context) -> dict[str, str]:
    """The operator's come last, so that nothing replaces them."""
    headers = COMMON_HEADERS | {"accept": accept} | {name.lower(): value for name, value in request.headers}
    headers |= trace_headers()
    configured = dict(filled_headers(settings.headers, ctx.tenant_id, ctx.user_id, ctx.credentials))
    if "cookie" in configured and "cookie" in headers:
        configured["cookie"] += f"; {headers['cookie']}"
    if "content-type" in headers:  # It may hold a form's boundary.
        configured.pop("content-type", None)
    return headers | configured


def shown_headers(response: httpx2.Response, declared: Collection[str], settings: Settings) -> dict[str, str]:
    """One that the operator sends is not shown, since the service may echo it."""
    own = {name.lower() for name in (*settings.headers, *settings.fixed)}
    return {
        name: value
        for name, value in response.headers.items()
        if (name in declared or _USEFUL.fullmatch(name)) and not _WITHHELD.fullmatch(name) and name not in own
    }
