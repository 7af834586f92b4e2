"""What every route under /admin has in common: who may use it, and from where."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Scope

from plugbridge.config import Config
from plugbridge.config.access import ADMIN_SCOPE
from plugbridge.core import jsontext
from plugbridge.core.call import Caller
from plugbridge.core.errors import CallError
from plugbridge.web.gate import ADMIN_PREFIX, HEADERS, IDENTITY

# No other origin may frame, embed or keep these answers.
PRIVATE_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_STATUSES = {"not_found": 404, "permission_denied": 403, "invalid_argument": 400}

# A method, a path under /admin, and a handler that returns a JSON value or raises CallError.
AdminRoute = tuple[str, str, Callable[[Request, Caller], Awaitable[Any]]]


def guard(route: AdminRoute, config: Callable[[], Config]) -> Route:
    method, path, handler = route

    async def respond(request: Request) -> Response:
        caller = request.scope[IDENTITY].as_caller()
        if not _is_own_origin(request.scope, config()):
            return _refusal(403, "forbidden", "only the console's own origin may use this route")
        if ADMIN_SCOPE not in caller.scopes:
            if config().auth is None:
                return _refusal(401, "unauthorized", "this needs the key that the bridge printed")
            return _refusal(403, "insufficient_scope", f"this needs a token with the scope {ADMIN_SCOPE}")
        try:
            return _json(200, await handler(request, caller))
        except msgspec.ValidationError as error:
            return _refusal(400, "invalid_argument", str(error))
        except CallError as error:
            return _refusal(_STATUSES.get(error.code, 503), error.code, error.message)

    return Route(ADMIN_PREFIX + path, respond, methods=[method])


def _is_own_origin(scope: Scope, config: Config) -> bool:
    """True also for a program that is no browser, and so names no origin. Host is checked elsewhere."""
    headers = scope[HEADERS]
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return False
    own = f"http://{headers.get('host')}"
    return "origin" not in headers or headers["origin"] in (own, config.http.public_origin)


def _refusal(status: int, error: str, reason: str) -> Response:
    return _json(status, {"error": error, "error_description": reason})


def _json(status: int, value: Any) -> Response:
    return Response(jsontext.encode(value), status, PRIVATE_HEADERS, "application/json")
