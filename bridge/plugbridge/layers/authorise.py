"""Refuses a call whose caller lacks a scope that its target needs."""

from plugbridge.calls import Call, Handler, Outcome
from plugbridge.errors import CallError


def authorise(inner: Handler) -> Handler:
    async def handle(call: Call) -> Outcome:
        if not call.caller.has(call.target.scopes):
            missing = " ".join(sorted(call.target.scopes.difference(call.caller.scopes)))
            raise CallError("permission_denied", f"{call.target.name} needs a scope that you lack: {missing}")
        return await inner(call)

    return handle
