"""The names that are the operator's or HTTP's, and never the model's."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from plugbridge.adapters.openapi.listing import mapping_of
from plugbridge.adapters.openapi.operation import Location
from plugbridge.adapters.openapi.values import Invalid

# Rails, Laravel and Express take the request's method from this field.
METHOD_OVERRIDE = "_method"

_OWN_HEADERS = re.compile(
    # The connection, the message and its credentials.
    "host|connection|keep-alive|upgrade|te|trailer|transfer-encoding|expect|http2-settings|proxy(-.*)?"
    "|content-(length|type|encoding)|accept(-encoding|-charset)?|authorization|cookie"
    # What a proxy says of a request, and what sends it elsewhere.
    "|via|forwarded|x-forwarded-.*|x-real-ip|x-host|x-(original|rewrite)-.*|x-envoy-.*"
    "|x-(http-)?method(-override)?"
    # Traces.
    "|traceparent|tracestate|baggage|b3|x-b3-.*|uber-trace-id|x-amzn-trace-id|x-cloud-trace-context"
)


class ApiKey(NamedTuple):
    """Where a security scheme puts its key."""

    name: str
    location: Location


def api_keys(root: dict[str, Any]) -> list[ApiKey]:
    schemes = mapping_of(root.get("components")).get("securitySchemes") or root.get("securityDefinitions")
    keys = [
        ApiKey(scheme["name"], scheme["in"])
        for scheme in map(mapping_of, mapping_of(schemes).values())
        if scheme.get("type") == "apiKey"
        and isinstance(scheme.get("name"), str)
        and scheme.get("in") in ("query", "header", "cookie")
    ]
    return list(dict.fromkeys(keys))


def folded(name: str) -> str:
    """CGI, and the servers that follow it, take "_" in a header's name for "-"."""
    return name.lower().replace("_", "-")


def is_own_header(name: str) -> bool:
    return bool(_OWN_HEADERS.fullmatch(folded(name)))


def refuse_taken(keys: Iterable[str], taken: Iterable[str]) -> None:
    """Refuses a key of the model's choosing that a service could read as a name that is taken."""
    wholes = {_parts(name) for name in taken}
    spellings = {"".join(parts) for parts in wholes}
    outer = {parts[:count] for parts in wholes for count in range(1, len(parts))}
    lengths = {len(parts) for parts in wholes if parts}
    for key in keys:
        parts = _parts(key)
        if (
            key.lower().lstrip().replace(".", "_") == METHOD_OVERRIDE
            or "".join(parts) in spellings
            or parts in outer
            or any(parts[:count] in wholes for count in lengths)
        ):
            raise Invalid(f"must not set {key!r}")


def _parts(name: str) -> tuple[str, ...]:
    """Services ignore letter case, take userId for user_id, and read a[b] and a.b as parts of a."""
    parts = re.split(r"[\[\].]", name.partition("\0")[0].upper().casefold())
    return tuple(filter(None, (re.sub(r"[\W_]", "", part) for part in parts)))
