"""Tasks as any bridge sees them: stored records that can be read, followed, answered and cancelled.

The record is all that bridges share. Whoever cancels or answers changes it, and the bridge that runs the call
follows it. That bridge also renews a short lease, so a task whose lease has gone has lost its bridge.

The store may forget: it may come back empty or from an old snapshot, and a jump of the clock expires records.
So a bridge remembers the tasks that it runs and the endings that it has seen, and stores them again. Other
bridges give it time for that before they call a task unknown or lost.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from plugbridge.core import unread
from plugbridge.core.call import Caller
from plugbridge.core.concurrency import spawn
from plugbridge.core.errors import CHECK_FIRST, CallError
from plugbridge.core.outcome import Outcome
from plugbridge.core.task_state import Ending, Origin, Task
from plugbridge.state.epochs import Epochs
from plugbridge.state.records import Found
from plugbridge.tasks import outcome_codec
from plugbridge.tasks.storage import Storage, is_id, is_own, unknown

# How soon a change that another bridge made is seen here.
POLL_INTERVAL = 0.5
# An outcome up to this size is in the task's own record, whose room was taken when the task began.
INLINE_BYTES = 4 * 1024
# Time for a bridge to reach a store that is back and to store its tasks again. It is counted in polls, so a
# pause of this process does not use it up. It is below the five seconds that some clients give a call.
RESTORE_SECONDS = 4.0
_RESTORE_POLLS = round(RESTORE_SECONDS / POLL_INTERVAL)
# Each takes 5 KB at most. It is the latest that a snapshot lacks.
MAX_REMEMBERED_ENDINGS = 2000


class Watch:
    """The latest that this bridge knows of one task. All who follow the task share it."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.followers = 0
        self.polling: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()

    def see(self, task: Task) -> None:
        if _supersedes(task, self.task):
            self.task = task
            self._changed.set()
            self._changed = asyncio.Event()

    async def states(self) -> AsyncIterator[Task]:
        """The task as it is, and then whenever it has changed, until it has ended."""
        while True:
            task, changed = self.task, self._changed
            yield task
            if task.ending:
                return
            await changed.wait()


class Tasks:
    def __init__(self, storage: Storage, epochs: Epochs) -> None:
        self.storage = storage
        self._epochs = epochs
        self._running_here: dict[str, Task] = {}
        self._endings: dict[str, Task] = {}
        """The tasks that this bridge has seen end, the oldest first."""
        self._watches: dict[str, Watch] = {}

    @contextmanager
    def running_here(self, task: Task) -> Iterator[None]:
        """Within the block, each read of the task stores it again if the store has forgotten it."""
        self._running_here[task.id] = task
        self._follow_epochs()
        try:
            yield
        finally:
            del self._running_here[task.id]

    def known_of(self, caller: Caller) -> list[Task]:
        """The caller's tasks that this bridge runs, or has seen end."""
        known = chain(self._running_here.values(), self._endings.values())
        return [task for task in known if is_own(task.origin, caller) and self._known(task.id)]

    async def get(self, id: str, caller: Caller) -> Task:
        """Raises CallError unless it is this caller's, and they still have the right to its tool."""
        task = (await self._find(id)).record
        await self.storage.check_access("task", task.origin, caller)
        return await self._unless_lost(task)

    async def running(self, wanted: Callable[[Origin], bool], most: int) -> list[Task]:
        """For an admin: the oldest of those that any bridge is running."""
        leases = await self.storage.leases.all()
        oldest = sorted((each for each in leases if wanted(each.origin)), key=lambda each: each.created)
        found = [await self.find_running(each.id) for each in oldest[:most]]
        return [task for task in found if task]

    async def find_running(self, id: str) -> Task | None:
        """For an admin, whoever's it is."""
        found = await self._read(id) if is_id("task", id) else None
        return found.record if found and not found.record.ending else None

    @contextmanager
    def watch(self, task: Task) -> Iterator[Watch]:
        watch = self._watches.setdefault(task.id, Watch(task))
        watch.see(task)
        watch.polling = watch.polling or spawn(self._poll(watch), "following a task")
        watch.followers += 1
        try:
            yield watch
        finally:
            watch.followers -= 1
            if not watch.followers:
                watch.polling.cancel()
                del self._watches[task.id]

    async def outcome(self, task: Task, ending: Ending) -> Outcome | CallError:
        stored: bytes | Raw | None = ending.inline
        if ending.body_id:
            await unread.reserve(ending.body_size)
            stored = await self.storage.outcomes.read_body(ending.body_id, 0, ending.body_size)
        if stored is None:
            stored = outcome_codec.encode(lost("The task has finished, but the store has lost its result."))
        outcome = outcome_codec.decode(stored)
        if isinstance(outcome, CallError):
            outcome.correlation_id = task.origin.correlation_id
        return outcome

    async def answer(self, id: str, responses: Mapping[str, Any]) -> Task:
        """Answers to questions that are not waiting are ignored."""

        def answered(task: Task) -> Task:
            answers = {key: responses[key] for key in task.questions if key in responses}
            waiting = {key: question for key, question in task.questions.items() if key not in answers}
            return replace(task, questions=waiting, answers=task.answers | answers)

        return await self.change(id, answered)

    async def cancel_own(self, id: str, caller: Caller) -> Task:
        """Its owner needs no right to its tool for this. Raises CallError."""
        task = self._running_here.get(id) or (await self._find(id)).record
        if not is_own(task.origin, caller):
            raise unknown("task")
        if id not in self._running_here:
            await self._unless_lost(task)
        return await self.cancel(id, CallError("cancelled", "The task was cancelled.", may_have_run=True))

    async def cancel(self, id: str, reason: CallError) -> Task:
        ending = small_ending(reason)
        try:
            return await self.end(id, ending)
        except CallError:
            if id not in self._running_here:
                raise
        # It can be stopped without the store, which gets the ending when it is back.
        task = self._running_here[id]
        if not task.ending:
            task = _next(_ended(task, ending, time.time() + self.storage.settings.keep))
        self._see(task)
        return task

    async def end(self, id: str, ending: Ending) -> Task:
        """The first ending stands. From then on, the task does not count as one that its user has running."""
        expires = time.time() + self.storage.settings.keep
        task = await self.change(id, lambda task: _ended(task, ending, expires))
        await self.storage.leases.discard(id)
        return task

    async def change(self, id: str, change: Callable[[Task], Task]) -> Task:
        """Changes a task that has not ended, and returns it as it then is. Raises CallError.

        If the store's answer is lost, `change` is given a task that it has already changed.
        """
        while True:
            old = await self._find(id)
            task = old.record
            new = task if task.ending else change(task)
            if new == task:
                return task
            new = _next(self._unexpired(new))
            if await self._swap(old, new):
                self._see(new)
                return new

    async def _find(self, id: str) -> Found[Task]:
        """Like `_read`. If the store may have just forgotten the task, it waits for the task's bridge."""
        if not is_id("task", id):
            raise unknown("task")
        for _ in range(_RESTORE_POLLS):
            if found := await self._read(id):
                return found
            if await self._epochs.age() >= RESTORE_SECONDS:
                break
            await asyncio.sleep(POLL_INTERVAL)
        if found := await self._read(id):
            return found
        raise unknown("task")

    async def _read(self, id: str) -> Found[Task] | None:
        """The stored task. If this bridge knows better, it first mends the store."""
        while True:
            found = await self.storage.tasks.get(id)
            known = self._known(id)
            if found is None:
                if known is None:
                    return None
                await self.storage.restore(known)
            elif known and _supersedes(known, found.record):
                await self._swap(found, known)
            else:
                self._see(found.record)
                return found

    async def _swap(self, old: Found[Task], new: Task) -> bool:
        return await self.storage.tasks.swap(old, new, new.expires - time.time())

    def _known(self, id: str) -> Task | None:
        task = self._running_here.get(id) or self._endings.get(id)
        if task is None:
            return None
        task = self._unexpired(task)
        # One that is about to expire would be gone again before it was read.
        return task if task.expires > time.time() + POLL_INTERVAL else None

    def _unexpired(self, task: Task) -> Task:
        """A task that still runs does not expire, however far the clock has jumped."""
        if task.ending:
            return task
        return replace(
            task, expires=max(task.expires, time.time() + self.storage.settings.keep + RESTORE_SECONDS)
        )

    def _see(self, task: Task) -> None:
        id = task.id
        if id in self._watches:
            self._watches[id].see(task)
        if id in self._running_here and _supersedes(task, self._running_here[id]):
            self._running_here[id] = task
        if task.ending and (id not in self._endings or _supersedes(task, self._endings[id])):
            self._endings[id] = task
            if len(self._endings) > MAX_REMEMBERED_ENDINGS:
                del self._endings[next(iter(self._endings))]
            self._follow_epochs()

    def _follow_epochs(self) -> None:
        self._epochs.follow(self._restore_endings, lambda: bool(self._endings or self._running_here))

    async def _restore_endings(self) -> None:
        """Running tasks need no such care, since their bridge keeps reading them."""
        for id in reversed(list(self._endings)):
            if self._known(id):
                await self._read(id)
            else:
                self._endings.pop(id, None)

    async def _unless_lost(self, task: Task) -> Task:
        """A task has lost its bridge if its lease is gone, and stays gone."""
        for _ in range(_RESTORE_POLLS):
            if await self._is_accounted_for(task):
                return task
            await asyncio.sleep(POLL_INTERVAL)
            task = (await self._find(task.id)).record
        if await self._is_accounted_for(task):
            return task
        return await self.end(task.id, small_ending(lost("The bridge that ran this task has stopped.")))

    async def _is_accounted_for(self, task: Task) -> bool:
        if task.ending or task.id in self._running_here:
            return True
        return await self.storage.leases.get(task.id) is not None

    async def _poll(self, watch: Watch) -> None:
        while not watch.task.ending:
            await asyncio.sleep(POLL_INTERVAL)
            try:
                task = (await self._find(watch.task.id)).record
                watch.see(await self._unless_lost(task))
            except CallError as error:
                if error.code == "not_found":  # Otherwise the store may come back.
                    ending = small_ending(lost("The store has lost this task."))
                    watch.see(_next(_ended(watch.task, ending, time.time())))


def small_ending(error: CallError) -> Ending:
    return Ending(outcome_codec.status_of(error), Raw(outcome_codec.encode(error)))


def lost(message: str) -> CallError:
    suggestion = CHECK_FIRST
    return CallError("unavailable", message, may_have_run=True, suggestion=suggestion)


def _supersedes(new: Task, old: Task) -> bool:
    """Whether `new` is the better knowledge of a task. An ending wins over any revision.

    A store that forgot one ending may have taken another. The first stands, unless it only says "failed".
    """
    if new.ending and old.ending:
        return (new.status == "failed", new.updated) < (old.status == "failed", old.updated)
    if new.ending or old.ending:
        return new.ending is not None
    return new.revision > old.revision


def _next(task: Task) -> Task:
    return replace(task, revision=task.revision + 1, updated=time.time())


def _ended(task: Task, ending: Ending, expires: float) -> Task:
    return replace(task, ending=ending, expires=expires, questions={}, answers={})
