"""The routes with which an admin sees and decides approvals."""

from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.requests import Request

from plugbridge.admin.guard import AdminRoute
from plugbridge.approvals import Approvals
from plugbridge.config import Config
from plugbridge.core.call import Caller
from plugbridge.core.errors import CallError


def approval_routes(approvals: Approvals, config: Callable[[], Config]) -> list[AdminRoute]:
    async def list_waiting(request: Request, caller: Caller) -> Any:
        waiting = await approvals.waiting()
        return {"approvals": [each.shown() for each in waiting if caller.sees(each.origin.tool)]}

    async def look_up(request: Request, caller: Caller) -> Any:
        approval = await approvals.look_up(request.query_params.get("id", ""), caller.sees)
        return {"approval": approval.shown() if approval else None}

    async def decide(granted: bool, request: Request, caller: Caller) -> Any:
        approval = await approvals.find(request.path_params["id"], caller.sees)
        # One person may have tokens in several tenants, so the name alone decides.
        if granted and config().auth and approval.origin.user == caller.user:
            raise CallError("permission_denied", "Nobody approves their own call. Ask another admin.")
        return (await approvals.decide(approval, granted, caller.user, caller.tenant)).shown()

    return [
        ("GET", "approvals", list_waiting),
        ("GET", "approval", look_up),
        ("POST", "approvals/{id}/grant", partial(decide, True)),
        ("POST", "approvals/{id}/deny", partial(decide, False)),
    ]
