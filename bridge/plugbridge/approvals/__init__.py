"""Approvals in the store. Each is bound to a user, a tool and its arguments, expires, and is used once.

A store that restarts may come back with an approval that has since been spent. So a grant or a ticket holds
only in the store's generation that it was made in.
"""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from plugbridge.core import jsontext
from plugbridge.core.clock import iso
from plugbridge.core.errors import CallError
from plugbridge.core.task_state import Origin
from plugbridge.state.history import Entry
from plugbridge.state.records import FORMAT, Found, Records, Room, Table
from plugbridge.tasks.storage import owner_of
from plugbridge.telemetry.log import log

# A request takes its arguments' bytes and this much more, so one user can have about 60 small ones waiting.
REQUEST_BYTES = 16 * 1024
BYTES_PER_USER = 2**20
BYTES_IN_ALL = 64 * 2**20
# A question that is never answered leaves its ticket, of a few hundred bytes, until that expires.
TICKETS_PER_USER = 1000
TICKETS_IN_ALL = 1_000_000
# A denial stands this long at most. The same call can then be asked for again.
DENIAL_SECONDS = 600.0
# A spent approval is marked as such in one step, which removing it could not be. It then soon expires.
SPENT_SECONDS = 1.0
# How long after its expiry an approval's link still says what became of it. This outlasts a weekend.
SUMMARY_SECONDS = 3 * 86_400.0
# Each takes a few hundred bytes. Past these, approvals still work, and only leave no summary.
SUMMARIES_PER_USER = 5000
SUMMARIES_IN_ALL = 100_000


class Approval(Struct, frozen=True, kw_only=True):
    """A call's request for an admin's approval.

    It is stored under its `digest`. A summary, which is a copy without the arguments, is stored under its
    `id` and outlasts it. A summary is only ever shown, and lets no call pass.
    """

    format: int = FORMAT
    id: str
    """New for each request, so that a decision cannot reach a later request for the same call."""
    origin: Origin
    digest: str
    arguments: str
    """JSON, as a person reads it."""
    created: float
    expires: float
    state: Literal["waiting", "granted", "denied", "spent"] = "waiting"
    decided_by: str = ""
    decided_in: str = ""
    """The tenant of the admin who decided."""
    decided: float | None = None
    generation: str = ""
    """The store's, when it was decided."""

    @property
    def outcome(self) -> Literal["waiting", "granted", "denied", "expired"]:
        if self.state == "spent":
            return "granted"
        if self.state == "waiting" and self.expires <= time.time():
            return "expired"
        return self.state

    @property
    def compact_arguments(self) -> str:
        return msgspec.json.format(self.arguments, indent=-1)

    def shown(self) -> dict[str, str | None]:
        return {
            "id": self.id,
            "state": self.outcome,
            "tenant": self.origin.tenant,
            "user": self.origin.user,
            "user_name": self.origin.user_name,
            "name": self.origin.tool,
            "correlation_id": self.origin.correlation_id,
            "arguments": self.arguments,
            "created": iso(self.created),
            "expires": iso(self.expires),
            "decided_by": self.decided_by or None,
            "decided": iso(self.decided) if self.decided else None,
        }


class Ticket(Struct, frozen=True, kw_only=True):
    """Lets a call go on for one more round. Its id travels in the sealed state, which could be replayed."""

    format: int = FORMAT
    origin: Origin
    digest: str
    expires: float
    decided_by: str
    """Empty while the question is the caller's own approval."""
    generation: str = ""
    """The store's, when it was first issued."""


class Approvals:
    """Every method raises CallError if the store cannot be used."""

    def __init__(
        self,
        records: Records,
        timeout: float,
        add_to_history: Callable[[Entry], None],
        announce: Callable[[Approval], None],
    ) -> None:
        """Of all the bridges that share the store, one calls `announce` for each new request."""
        self.timeout = timeout
        self.is_blocked: Callable[[str, str], bool] = lambda tenant, user: False
        self._requests = Table(records, "approval", Approval)
        self._summaries = Table(records, "approval_summary", Approval)
        self._tickets = Table(records, "ticket", Ticket)
        self._generation = records.generation
        self._add_to_history = add_to_history
        self._announce = announce

    async def waiting(self) -> list[Approval]:
        """The oldest first, without those of blocked users."""
        waiting = [
            each
            for each in await self._requests.all()
            if each.state == "waiting" and not self.is_blocked(each.origin.tenant, each.origin.user)
        ]
        return sorted(waiting, key=lambda each: each.created)

    async def look_up(self, id: str, sees: Callable[[str], bool]) -> Approval | None:
        """In any state, if the asker `sees` its tool. Once the request has gone, it has no arguments."""
        approval = await self._latest(id)
        return approval if approval and sees(approval.origin.tool) else None

    async def find(self, id: str, sees: Callable[[str], bool]) -> Approval:
        """As `look_up`, for one that must still wait."""
        approval = await self.look_up(id, sees)
        if approval is None or approval.outcome != "waiting":
            raise _not_waiting(approval)
        return approval

    async def decide(self, approval: Approval, granted: bool, by: str, tenant: str = "") -> Approval:
        if granted and self.is_blocked(approval.origin.tenant, approval.origin.user):
            raise CallError("permission_denied", "The user who asked for it is blocked.")
        now, seconds = time.time(), self.timeout
        if not granted:
            seconds = min(seconds, DENIAL_SECONDS)
        state: Literal["granted", "denied"] = "granted" if granted else "denied"
        generation = await self._generation()
        decided = replace(
            approval,
            state=state,
            decided_by=by,
            decided_in=tenant,
            decided=now,
            expires=now + seconds,
            generation=generation,
        )
        found = await self._requests.get(approval.digest)
        if found is None or found.record != approval or not await self._swap(found, decided):
            raise _not_waiting(await self._latest(approval.id))
        log.info("approval %s of %s is %s by %s", approval.id, approval.origin.tool, state, by)
        self._add_to_history(_entry_of(decided, now))
        await self._summarize(decided)
        return decided

    async def spend_or_request(self, origin: Origin, digest: str, arguments: str) -> Approval:
        """A granted approval, which this call alone has now spent; or else one that waits or was denied."""
        now = time.time()
        new = Approval(
            id=secrets.token_hex(6),
            origin=origin,
            digest=digest,
            arguments=arguments,
            created=now,
            expires=now + self.timeout,
        )
        while True:
            found = await self._requests.get(digest)
            if found is None:
                if time.time() >= new.expires:
                    return new  # No read would ever find it.
                await self._add(new)
                continue
            old = found.record
            if old.state == "spent":
                await self._swap(found, new)
            elif old.state != "granted":
                if old.id == new.id:
                    log.info("approval %s of %s waits, for user %s", new.id, origin.tool, origin.user)
                    self._announce(new)
                    await self._summarize(new)
                return old
            elif await self._swap(found, replace(old, state="spent", expires=time.time() + SPENT_SECONDS)):
                if self.is_blocked(old.decided_in, old.decided_by):
                    reason = "the admin who granted it is blocked"
                elif await self._still_holds(old):
                    return old
                else:
                    reason = "the store has restarted"
                log.warning("approval %s of %s is void, since %s", old.id, origin.tool, reason)

    async def give_back(self, approval: Approval) -> None:
        """For a call that was never sent. If that cannot be done, the caller must ask again."""
        with suppress(CallError):
            found = await self._requests.get(approval.digest)
            if found is None:
                await self._add(approval)
            elif found.record.state == "spent" and found.record.id == approval.id:
                await self._swap(found, approval)

    async def issue(self, ticket: Ticket) -> str:
        id = secrets.token_hex(16)
        await self._add_ticket(id, replace(ticket, generation=await self._generation()))
        return id

    async def take(self, id: str, digest: str) -> Ticket | None:
        """None unless it is for this very call, and nobody has taken it before."""
        found = await self._tickets.get(id)
        if found is None or found.record.digest != digest or not await self._tickets.remove(id):
            return None
        return found.record if await self._still_holds(found.record) else None

    async def give_back_ticket(self, id: str, ticket: Ticket) -> None:
        """For a round that was never sent. If that cannot be done, the caller must start again."""
        with suppress(CallError):
            await self._add_ticket(id, ticket)

    async def _latest(self, id: str) -> Approval | None:
        summary = await self._summaries.get(id)
        if summary is None:  # There was no room for one, or an older bridge took the request.
            return next((each for each in await self._requests.all() if each.id == id), None)
        request = await self._requests.get(summary.record.digest)
        if request and request.record.id == id:
            return request.record
        # If its request has gone before its time, nothing says what became of it.
        return None if summary.record.outcome == "waiting" else summary.record

    async def _summarize(self, approval: Approval) -> None:
        """The request or the decision stands even if this fails."""
        summary = replace(approval, arguments="")
        seconds = max(approval.expires - time.time(), 0) + SUMMARY_SECONDS
        with suppress(CallError):
            old = await self._summaries.get(approval.id)
            if old is None:
                room = Room(1, owner_of(approval.origin), SUMMARIES_PER_USER, SUMMARIES_IN_ALL)
                await self._summaries.add(approval.id, summary, seconds, room)
            elif old.record.state == "waiting":
                await self._summaries.swap(old, summary, seconds)

    async def _still_holds(self, spent: Approval | Ticket) -> bool:
        """Ask after spending it, or the store could restart between the question and the spending."""
        return not spent.generation or spent.generation == await self._generation()

    async def _add_ticket(self, id: str, ticket: Ticket) -> None:
        room = Room(1, owner_of(ticket.origin), TICKETS_PER_USER, TICKETS_IN_ALL)
        if await self._tickets.add(id, ticket, ticket.expires - time.time(), room):
            raise _too_many()

    async def _add(self, approval: Approval) -> None:
        size = REQUEST_BYTES + len(jsontext.encode(approval))
        room = Room(size, owner_of(approval.origin), BYTES_PER_USER, BYTES_IN_ALL)
        if await self._requests.add(approval.digest, approval, approval.expires - time.time(), room):
            raise _too_many()

    async def _swap(self, old: Found[Approval], new: Approval) -> bool:
        return await self._requests.swap(old, new, new.expires - time.time())


def _entry_of(approval: Approval, decided: float) -> Entry:
    """A decision has its own record in the history, since the call may never be made again."""
    origin = approval.origin
    return Entry(
        id=approval.id,
        time=decided,
        tenant=origin.tenant,
        user=origin.user,
        user_name=origin.user_name or None,
        plugin=origin.plugin,
        kind="approval",
        name=origin.tool,
        outcome=f"approval_{approval.state}",
        correlation_id=origin.correlation_id,
        decided_by=approval.decided_by,
        arguments=approval.compact_arguments,
        failed=approval.state == "denied",
    )


def _not_waiting(approval: Approval | None) -> CallError:
    if approval and approval.decided_by:
        message = f"That approval was already {approval.outcome} by {approval.decided_by}."
    elif approval and approval.outcome == "expired":
        message = "That approval has expired."
    else:
        message = "No approval with that id is waiting. It may be decided, or have expired."
    return CallError("not_found", message)


def _too_many() -> CallError:
    return CallError(
        "overloaded",
        "Too many requests for approval are open.",
        retryable=True,
        suggestion="Tell the user. Room comes back as approvals are used or expire.",
    )
