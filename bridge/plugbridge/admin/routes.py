"""The HTTP routes for operators and their machines."""

import asyncio
from collections.abc import Awaitable, Callable, Sized

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from plugbridge.access.authentication import MAX_ID_LENGTH
from plugbridge.admin.confined import IN_THE_LOG, SightOf
from plugbridge.core import jsontext
from plugbridge.core.errors import CallError
from plugbridge.state.peers import Cancel
from plugbridge.web.gate import HEADERS, IDENTITY


def probes(is_ready: Callable[[], bool]) -> dict[str, Route]:
    async def healthz(request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(request: Request) -> Response:
        return PlainTextResponse("ready\n") if is_ready() else PlainTextResponse("not ready\n", 503)

    return {route.path: route for route in (Route("/healthz", healthz), Route("/readyz", readyz))}


def cancel(cancel_everywhere: Callable[[Cancel], Awaitable[None]]) -> Route:
    async def respond(request: Request) -> Response:
        """202 whether or not there is such a call, so that nobody learns which calls exist."""
        identity, headers = request.scope[IDENTITY], request.scope[HEADERS]
        if correlation_id := headers.get("x-llm-cancel", "")[:MAX_ID_LENGTH]:
            try:
                await cancel_everywhere(Cancel(identity.tenant, identity.user, correlation_id))
            except CallError as error:
                return PlainTextResponse(f"{error.message}\n", 503, {"Retry-After": "1"})
        return Response(status_code=202)

    return Route("/cancel", respond, methods=["POST"])


def status(
    sight_of: SightOf,
    is_ready: Callable[[], bool],
    read_reload_error: Callable[[], str],
    version: str | None,
    sessions: Sized,
) -> Route:
    async def respond(request: Request) -> Response:
        identity = request.scope[IDENTITY]
        sight = sight_of(identity.as_caller())
        plugins, reload_error = sight.status(), read_reload_error()
        if reload_error and not sight.sees_all:
            reload_error = IN_THE_LOG
        for breaker in (each for plugin in plugins for each in plugin["open_breakers"]):
            if not sight.is_operator and breaker["tenant"] not in (identity.tenant, *identity.tenants):
                breaker.update(tenant=None, fault=None)
        for plugin in plugins:
            plugin["instances"] = [each.status() for each in sight.instances(plugin["id"])]
        answer = {
            "version": version,
            "ready": is_ready(),
            "reload_error": reload_error or None,
            "sessions": len(sessions),
            "debug": {"tasks": len(asyncio.all_tasks())},
            "plugins": plugins,
        }
        return Response(jsontext.encode(answer), media_type="application/json")

    return Route("/status", respond)
