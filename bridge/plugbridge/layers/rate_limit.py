"""Refuses calls beyond what a user or a tenant is allowed."""

import functools
from typing import TYPE_CHECKING

from plugbridge import jsontext
from plugbridge.calls import Call, Handler, Outcome, Quota
from plugbridge.config.units import Rate
from plugbridge.errors import CallError

if TYPE_CHECKING:
    from plugbridge.shared.store import Store
    from plugbridge.shared.windows import Windows


class RateLimits:
    def __init__(self, store: "Store | None") -> None:
        self._store = store

    @functools.cached_property
    def _windows(self) -> "Windows":
        from plugbridge.shared.windows import Windows

        return Windows(self._store)

    def guard(self, inner: Handler) -> Handler:
        async def handle(call: Call) -> Outcome:
            await self._admit(call)
            return await inner(call)

        return lambda call: handle(call) if call.target.quotas else inner(call)

    async def _admit(self, call: Call) -> None:
        target, caller = call.target, call.caller
        # Completions come with every keystroke, so they are counted apart from what they lead to.
        typing = target.kind == "completion"
        windows = _windows_of(target.plugin, target.quotas, typing, caller.tenant, caller.user)
        if refusal := await self._windows.take(windows):
            quota, wait = target.quotas[refusal[0]], refusal[1]
            what = target.name if quota.tool else f"Plugin {target.plugin}"
            raise CallError(
                "rate_limited",
                f"{what} is limited to {quota.rate} for each {'user' if quota.per_user else 'tenant'}.",
                retryable=True,
                retry_after=wait,
                suggestion=f"Try again in {wait:.1f} s.",
            )


@functools.lru_cache(1024)
def _windows_of(
    plugin: str, quotas: tuple[Quota, ...], typing: bool, tenant: str, user: str
) -> list[tuple[str, Rate]]:
    return [
        (jsontext.dumps([plugin, quota.tool, typing, tenant, user if quota.per_user else None]), quota.rate)
        for quota in quotas
    ]
