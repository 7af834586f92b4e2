"""The routes with which an admin sees and decides the approvals that wait."""

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.routing import Route

from plugbridge.admin.guard import admin_route
from plugbridge.bridge import Bridge
from plugbridge.core.call import Caller
from plugbridge.core.errors import CallError


def approval_routes(bridge: Bridge) -> list[Route]:
    return [
        admin_route(bridge, "GET", "approvals", partial(_list, bridge)),
        admin_route(bridge, "POST", "approvals/{id}/grant", partial(_decide, bridge, True)),
        admin_route(bridge, "POST", "approvals/{id}/deny", partial(_decide, bridge, False)),
    ]


async def _list(bridge: Bridge, request: Request, caller: Caller) -> Any:
    waiting = await bridge.approvals.waiting()
    return {"approvals": [each.shown() for each in waiting if caller.sees(each.origin.tool)]}


async def _decide(bridge: Bridge, granted: bool, request: Request, caller: Caller) -> Any:
    approval = await bridge.approvals.find(request.path_params["id"], caller.sees)
    # One person may have tokens in several tenants, so the name alone decides.
    if granted and bridge.config.auth and approval.origin.user == caller.user:
        raise CallError("permission_denied", "Nobody approves their own call. Ask another admin.")
    return (await bridge.approvals.decide(approval, granted, caller.user)).shown()
