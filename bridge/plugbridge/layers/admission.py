"""Decides whether a caller may make a call now: by their scopes, and by rate limits."""

from plugbridge.core import jsontext
from plugbridge.core.call import Call, Handler
from plugbridge.core.errors import CallError
from plugbridge.core.outcome import Outcome
from plugbridge.core.target import Quota
from plugbridge.state.windows import Windows


async def authorise(call: Call, inner: Handler) -> Outcome:
    if not call.caller.has(call.target.scopes):
        missing = " ".join(sorted(call.target.scopes.difference(call.caller.scopes)))
        raise CallError("permission_denied", f"{call.target.name} needs a scope that you lack: {missing}")
    return await inner(call)


async def limit_rate(windows: Windows, call: Call, inner: Handler) -> Outcome:
    target = call.target
    refusal = await windows.take([(_window_key(call, quota), quota.rate) for quota in target.quotas])
    if refusal is None:
        return await inner(call)
    position, wait = refusal
    quota = target.quotas[position]
    what = target.name if quota.tool else f"Plugin {target.plugin}"
    raise CallError(
        "rate_limited",
        f"{what} is limited to {quota.rate} for each {'user' if quota.per_user else 'tenant'}.",
        retryable=True,
        retry_after=wait,
        suggestion=f"Try again in {wait:.1f} s.",
    )


def _window_key(call: Call, quota: Quota) -> str:
    """Bridges that share a store must agree on this, whatever their versions."""
    # Completions come with every keystroke, so they are counted apart from what they lead to.
    is_completion = call.target.kind == "completion"
    user = call.caller.user if quota.per_user else None
    return jsontext.dumps([call.target.plugin, quota.tool, is_completion, call.caller.tenant, user])
