"""The console's one list of ended calls, from this bridge's memory and from the history."""

import asyncio
import fnmatch
import glob
import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Struct
from starlette.requests import Request

from plugbridge.admin.console.activity import Activity, Recent
from plugbridge.admin.guard import AdminRoute
from plugbridge.core.call import Caller
from plugbridge.core.errors import CallError
from plugbridge.history.entries import all_redacted, redacted
from plugbridge.history.writer import History
from plugbridge.own_tools.definition import BRIDGE
from plugbridge.state.history import Entry, Query

PAGE = 100
# The stores index no part of a text, so a search reads entries, this many at a time.
ENTRIES_IN_STEP = 1000
# One request takes at most this many steps, and begins none after this long. The page then asks for more.
MAX_STEPS = 20
SEARCH_SECONDS = 1.0
# Less than the page waits, so that a history that hangs is not taken for a lost bridge.
STEP_SECONDS = 3.0
# As an outcome, it stands for every error's code.
FAILED = "failed"

Typed = Annotated[str, msgspec.Meta(max_length=1000)]


class Search(Struct, frozen=True, forbid_unknown_fields=True):
    """What a person typed. Each text matches a part, in any case, without the spaces around it."""

    tool: Typed = ""
    """With a "*", it is a pattern for the whole name."""
    user: Typed = ""
    tenant: Typed = ""
    outcome: Typed = ""
    """It matches from the start of a word, so that "ok" does not find "bad_token"."""
    correlation: Typed = ""
    since: float = 0
    before: float = math.inf

    def matcher(self) -> Callable[[Entry], bool]:
        tool, user, tenant, outcome, correlation = map(
            _folded, (self.tool, self.user, self.tenant, self.outcome, self.correlation)
        )
        parts = tool.split("*") if "*" in tool else ["", tool, ""]
        name = re.compile(fnmatch.translate("*".join(map(glob.escape, parts))))
        words = f"_{outcome.replace(' ', '_')}"

        def matches(entry: Entry) -> bool:
            return (
                self.since <= entry.time < self.before
                and correlation in entry.correlation_id.casefold()
                and (user in entry.user.casefold() or user in (entry.user_name or "").casefold())
                and tenant in entry.tenant.casefold()
                and (words in f"_{entry.outcome.casefold()}" or (entry.failed and FAILED.startswith(outcome)))
                and name.match(entry.name.casefold()) is not None
            )

        return matches


@dataclass
class CallRoutes:
    activity: Activity
    history: History

    def routes(self) -> list[AdminRoute]:
        return [("GET", "calls", self._list), ("GET", "call", self._detail)]

    async def _list(self, request: Request, caller: Caller) -> Any:
        """`older` is the next request's `before`, if there may be more. Even a short list may have one."""
        search = msgspec.convert(dict(request.query_params), Search, strict=False)
        matches = search.matcher()

        def is_wanted(entry: Entry) -> bool:
            return matches(entry) and caller.sees(entry.name)

        problem = None
        try:
            stored, older = await self._search_history(search, is_wanted)
        except CallError as error:
            stored, older, problem = [], None, error.message
        # Memory has what is not written yet. Its older calls wait their turn, so that the list has no gap.
        recent = (each.entry for each in self.activity.newest_first() if each.entry.time >= (older or 0))
        by_id = {entry.id: entry for entry in (*stored, *filter(is_wanted, recent))}
        calls = sorted(by_id.values(), key=lambda entry: entry.time, reverse=True)
        if len(calls) > PAGE:
            older = calls[PAGE - 1].time
        return {"calls": all_redacted(calls[:PAGE]), "older": older, "problem": problem}

    async def _search_history(
        self, search: Search, is_wanted: Callable[[Entry], bool]
    ) -> tuple[list[Entry], float | None]:
        """What it found, and the time at which it stopped, unless it reached the end."""
        found: list[Entry] = []
        before, failed = search.before, _folded(search.outcome) == FAILED
        until = time.monotonic() + SEARCH_SECONDS
        for _ in range(MAX_STEPS):
            entries = await self._read(
                Query(since=search.since, before=before, failed=failed, limit=ENTRIES_IN_STEP)
            )
            found += filter(is_wanted, entries)
            if len(entries) < ENTRIES_IN_STEP:
                return found, None
            before = entries[-1].time
            if len(found) > PAGE or time.monotonic() > until:
                break
        return found, before

    async def _detail(self, request: Request, caller: Caller) -> Any:
        id = request.query_params.get("id", "")
        entry, result = self._recall(id) or (None, None)
        problem = None
        if entry is None or entry.arguments is None:
            try:
                stored = await self._read(Query(id=entry.id if entry else id, limit=1))
            except CallError as error:
                stored, problem = [], error.message
            if stored:
                # Memory has the later word on how it ended.
                entry = msgspec.structs.replace(entry or stored[0], arguments=stored[0].arguments)
        if entry is None or not caller.sees(entry.name):
            return {"call": None, "problem": problem}
        # Output may quote what lies outside a toolset.
        output = self.activity.errors_of(entry) if caller.view is None else None
        return {"call": entry, "result": result, "output": output, "problem": problem}

    def _recall(self, id: str) -> Recent | None:
        """A caller knows only the correlation id, so that finds a call too: the newest that a plugin had."""
        recent = self.activity.newest_first()
        found = [each for each in recent if each.entry.id == id] or [
            each for each in recent if each.entry.correlation_id == id and each.entry.plugin != BRIDGE
        ]
        return Recent(redacted(found[0].entry), found[0].result) if found else None

    async def _read(self, query: Query) -> list[Entry]:
        """Raises CallError."""
        try:
            async with asyncio.timeout(STEP_SECONDS):
                return await self.history.query(query)
        except TimeoutError:
            raise CallError("unavailable", f"Its store gave no answer in {STEP_SECONDS:g} s.") from None
        except msgspec.DecodeError as error:
            raise CallError("unavailable", f"One of its records is damaged: {error}") from None


def _folded(text: str) -> str:
    return text.strip().casefold()
