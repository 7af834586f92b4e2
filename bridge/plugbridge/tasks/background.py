"""Runs background calls. One that outlasts `tasks.wait` goes on as a task, apart from its client."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from plugbridge.core.call import Client, Request
from plugbridge.core.concurrency import spawn
from plugbridge.core.errors import CallError
from plugbridge.core.outcome import Event, Outcome, Progress, Question, Questions, Resume
from plugbridge.core.target import Target
from plugbridge.core.task_state import Ending, Task
from plugbridge.state.records import FORMAT, NO_LIMIT, Room
from plugbridge.tasks import outcome_codec
from plugbridge.tasks.storage import (
    LargeOutcome,
    Storage,
    new_id,
    origin_of,
    owner_of,
    patiently,
    result_lost,
)
from plugbridge.tasks.tasks import INLINE_BYTES, Tasks, lost, small_ending
from plugbridge.telemetry.log import log

# A task whose bridge has been silent for this long is taken to be lost.
LEASE_SECONDS = 10.0
# How often a task renews its lease and stores its progress.
RENEW_INTERVAL = 1.0
MAX_PROGRESS_CHARACTERS = 500
# At shutdown, how long calls have to hear that their plugins have gone, and their endings to be stored.
LAST_ANSWERS_WAIT = 0.2
LAST_WRITES_WAIT = 3.0

# Makes the call, with all its rounds of questions.
Converse = Callable[[Request, Client], Awaitable[tuple[Target, Outcome]]]


class BackgroundCalls:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._storage = tasks.storage
        self._jobs: dict[_Job, asyncio.Task[None]] = {}
        """Each with the work of keeping its records."""

    @property
    def count(self) -> int:
        """The tasks that this bridge is running."""
        return sum(job.is_detached and not job.call.done() for job in self._jobs)

    async def admit(self, request: Request, target: Target, lingering: int = 0) -> Task:
        """Stores the task that the call may become. Raises CallError if there is no room for it.

        `lingering` is the number of this user's calls that were cancelled and still run.
        """
        now, id = time.time(), new_id("task")
        origin = origin_of(request.caller, target)
        seconds = _lifetime(self._storage, target)
        task = Task(format=FORMAT, id=id, origin=origin, created=now, updated=now, expires=now + seconds)
        most = self._storage.settings.running_per_user
        if not await _take_lease(self._storage, task, most - lingering):
            cancelled = (
                f" That counts {lingering:,} that were cancelled and have not stopped." if lingering else ""
            )
            raise CallError(
                "overloaded",
                f"You already have {most:,} background calls running (tasks.running_per_user).{cancelled}",
                retryable=True,
                suggestion="Wait for one to finish, or cancel one, and then call again.",
            )
        try:
            await self._storage.add(self._storage.tasks, id, task, seconds)
        except BaseException:
            await self._storage.leases.discard(id)
            raise
        return task

    async def run(
        self, task: Task, request: Request, target: Target, client: Client, converse: Converse
    ) -> Outcome | Task:
        """What the call gives within the wait, or else its task."""
        # The client's own timeout says how long it waits for an answer, not how long the work may take.
        wait = min(self._storage.settings.wait, request.timeout / 2)
        job = _Job(
            self._tasks, task, target, client, replace(request, timeout=math.inf, takes="results"), converse
        )
        self._jobs[job] = spawn(job.tend(), f"keeping a task of {target.name}")
        self._jobs[job].add_done_callback(lambda _: self._jobs.pop(job))
        try:
            await asyncio.wait([job.call], timeout=wait)
        except asyncio.CancelledError:
            job.call.cancel()  # Nobody has its id.
            raise
        if job.call.done():
            return job.result()
        job.is_detached = True
        return replace(task, progress=job.progress)

    def end(self, is_ended: Callable[[str, str], bool]) -> None:
        """Ends the calls of some users, by tenant and id. That includes those that wait for answers."""
        for job in self._jobs:
            if is_ended(job.origin.tenant, job.origin.user):
                job.call.cancel()

    async def close(self) -> None:
        """Call it once the plugins have stopped. It ends the tasks that wait for answers, too."""
        if self._jobs:
            await asyncio.wait(self._jobs.values(), timeout=LAST_ANSWERS_WAIT)
        for job in self._jobs:
            job.call.cancel()
        if self._jobs:
            await asyncio.wait(self._jobs.values(), timeout=LAST_WRITES_WAIT)
        for tending in self._jobs.values():
            tending.cancel()


class _Job(Client):
    """One background call, and that call's client. Until it is detached, it relays to the real client."""

    def __init__(
        self, tasks: Tasks, task: Task, target: Target, client: Client, request: Request, converse: Converse
    ) -> None:
        self.is_detached = False
        self.origin = task.origin
        self.progress: Progress | None = None
        self._tasks = tasks
        self._storage = tasks.storage
        self._task = task
        self._target = target
        self._client = client
        self._rounds = 0
        self._cancellation: CallError | None = None
        self.call = asyncio.ensure_future(converse(request, self))

    def result(self) -> Outcome:
        """For a call that is done. Raises CallError."""
        if self.call.cancelled():
            raise self._cancellation or lost("The bridge ended this call before it had finished.")
        return self.call.result()[1]

    async def emit(self, event: Event) -> None:
        if isinstance(event, Progress):
            self.progress = replace(event, message=event.message[:MAX_PROGRESS_CHARACTERS])
        if not self.is_detached:
            await self._client.emit(event)

    def check(self, plugin: str, questions: Questions) -> None:
        self._client.check(plugin, questions)

    async def ask(self, questions: Questions) -> Resume | None:
        """Within the wait, the call ends with its questions, which the client gets in the ordinary way."""
        if not self.is_detached:
            return None
        self._rounds += 1
        # A task may never use a key twice.
        keys = {f"{self._rounds}-{key}": key for key in questions.by_key}
        asked = {key: questions.by_key[own] for key, own in keys.items()}
        keep = self._storage.settings.keep
        try:
            async with asyncio.timeout(keep):
                answers = await self._answers_to(asked)
        except TimeoutError:
            raise CallError(
                "unanswered", f"The client gave no answer within {keep:g} s.", may_have_run=True
            ) from None
        except CallError as error:
            raise error if error.code == "cancelled" else lost(error.message) from None
        return Resume({own: answers[key] for key, own in keys.items()}, questions.state)

    async def tend(self) -> None:
        """Keeps the task's records up to date while the call runs, and then stores its ending."""
        with self._tasks.running_here(self._task):
            stopping = spawn(self._stop_if_ended(), "following a task")
            try:
                while not (await asyncio.wait([self.call], timeout=RENEW_INTERVAL))[0]:
                    with suppress(CallError):  # The store may be back in time.
                        await self._renew()
                if self.is_detached:
                    await self._store_ending()
                    return
            finally:
                self.call.cancel()  # If this failed, nothing could follow or stop the call.
                stopping.cancel()
        await self._storage.leases.discard(self._task.id)
        await self._storage.tasks.discard(self._task.id)

    async def _answers_to(self, asked: dict[str, Question]) -> dict[str, Any]:
        def with_questions(task: Task) -> Task:
            return replace(task, questions={key: asked[key] for key in asked if key not in task.answers})

        with self._tasks.watch(await self._change(with_questions)) as watch:
            async for task in watch.states():
                if asked.keys() <= task.answers.keys():
                    expires = time.time() + _lifetime(self._storage, self._target)
                    await self._change(partial(replace, answers={}, expires=expires))
                    return task.answers
        raise _cancellation_of(watch.task) or lost("The task has ended.")

    async def _change(self, change: Callable[[Task], Task]) -> Task:
        keep = self._storage.settings.keep
        return await patiently(partial(self._tasks.change, self._task.id, change), keep)

    async def _stop_if_ended(self) -> None:
        """It was cancelled, or another bridge has taken it to be lost."""
        with self._tasks.watch(self._task) as watch:
            async for task in watch.states():
                if task.ending:
                    self._cancellation = _cancellation_of(task)
                    self.call.cancel(self._cancellation)  # The call's record takes its error from this.

    async def _renew(self) -> None:
        is_held = await self._storage.leases.renew(self._task.id, self._task, LEASE_SECONDS)
        task = await self._tasks.change(self._task.id, lambda task: replace(task, progress=self.progress))
        if not is_held and not task.ending:
            await _take_lease(self._storage, self._task, NO_LIMIT)

    async def _store_ending(self) -> None:
        """It outwaits a store that is down, since the outcome is nowhere else."""
        try:
            ending: Outcome | CallError = self.result()
        except CallError as error:
            ending = error
        keep = self._storage.settings.keep
        try:
            stored = await patiently(partial(self._stored, ending, new_id("outcome")), keep)
            await patiently(partial(self._tasks.end, self._task.id, stored), keep)
        except CallError as error:
            log.error("the outcome of a task of %s is lost: %s", self._target.name, error.message)

    async def _stored(self, ending: Outcome | CallError, id: str) -> Ending:
        status, encoded = outcome_codec.status_of(ending), outcome_codec.encode(ending)
        if len(encoded) <= INLINE_BYTES:
            return Ending(status, Raw(encoded))
        record = LargeOutcome(FORMAT, self._task.origin)
        try:
            # It must last as long as the task, whose ending is stored a moment later.
            seconds = self._storage.settings.keep + LEASE_SECONDS
            await self._storage.add(self._storage.outcomes, id, record, seconds, encoded)
        except CallError as error:
            if error.retryable:
                raise
            return small_ending(result_lost(error))
        return Ending(status, body_id=id, body_size=len(encoded))


def _cancellation_of(task: Task) -> CallError | None:
    """The error that says who cancelled it, if anyone did."""
    if task.ending is None or task.ending.status != "cancelled":
        return None
    error = outcome_codec.decode(task.ending.inline)
    return error if isinstance(error, CallError) else None


def _lifetime(storage: Storage, target: Target) -> float:
    """The most that one round may run, wait for its answers, and then be kept."""
    return target.timeout + 2 * storage.settings.keep


async def _take_lease(storage: Storage, task: Task, most_for_user: int) -> bool:
    room = Room(1, owner_of(task.origin), most_for_user, NO_LIMIT)
    return await storage.leases.add(task.id, task, LEASE_SECONDS, room) is None
