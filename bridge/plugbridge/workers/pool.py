"""Runs checks that may be costly in other processes, so that they hold up no other call.

Threads would not do: the schema engine holds the GIL, and a thread cannot be stopped when its call ends.
"""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Raw

from plugbridge.config import Limits
from plugbridge.core import jsontext
from plugbridge.core.call import Call
from plugbridge.core.errors import CallError
from plugbridge.telemetry.log import log

# Bounds their memory. It takes four users, each with all that they may have, to make a fifth wait.
MAX_WORKERS = 8
# More than one, since all the clients of a bridge without authentication are one user.
WORKERS_PER_USER = 2
# An idle worker is kept this many seconds, because starting one takes far longer than most checks.
IDLE_TIME = 30.0
# A check that takes more than this share of a call's timeout has left the plugin short of time.
NOTABLE_SHARE = 0.1
# The longest time that a worker is told to allow, since its timer cannot be set to infinity.
MAX_SECONDS = 24 * 3600
# About what a local socket holds.
READ_SIZE = 256 * 1024

T = TypeVar("T")


@dataclass
class _Share:
    """One user's checks, running or waiting."""

    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(WORKERS_PER_USER))
    count: int = 0
    size: int = 0


class _Worker:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        # Popen, as for plugins: the event loop's own way to start a process would run gRPC's fork handlers.
        # -P keeps the working directory off the import path. A group of its own keeps Ctrl-C from it.
        command = [sys.executable, "-P", "-m", "plugbridge.workers", str(os.getpid())]
        with theirs:
            try:
                self.process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.DEVNULL,
                    process_group=0,
                )
            except OSError:
                self._socket.close()
                raise

    async def ask(self, request: bytes) -> bytearray:
        loop = asyncio.get_running_loop()
        await loop.sock_sendall(self._socket, request)
        answer = bytearray()
        while not answer.endswith(b"\n"):
            received = await loop.sock_recv(self._socket, READ_SIZE)
            if not received:
                raise ConnectionError("it ended without an answer")
            answer += received
        return answer

    async def reap(self) -> None:
        await asyncio.to_thread(self.process.wait)
        self._socket.close()


class Workers:
    def __init__(self) -> None:
        self.limits = Limits()
        self._turns = asyncio.Semaphore(MAX_WORKERS)
        self._shares: dict[tuple[str, str], _Share] = {}
        self._idle: dict[_Worker, asyncio.TimerHandle] = {}
        self._living: set[_Worker] = set()
        self._dying: set[asyncio.Task[None]] = set()

    def admit(self, call: Call) -> None:
        """Refuses a call whose user already has as many checks waiting as the limits allow."""
        share = self._shares.get((call.caller.tenant, call.caller.user))
        if share and (share.count > self.limits.queue_calls or share.size > self.limits.queue_size):
            raise CallError(
                "overloaded",
                "Too many of your calls are waiting for their arguments or results to be checked.",
                retryable=call.safe_to_repeat,
                may_have_run=call.state.sent,
                suggestion="Wait for some of them to finish, then call again.",
            )

    async def run(self, call: Call, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a module-level function in a worker. Its arguments and its result travel as JSON.

        If it returns a tuple, the bulky members come back Raw.
        A ValueError is raised again here. Cancelling this kills the worker.
        """
        # The caller has just spent time on a large value, and encoding it takes more. Others go first.
        await asyncio.sleep(0)
        seconds = min(max(call.time_remaining, 0), MAX_SECONDS)
        request = jsontext.encode([function.__module__, function.__name__, arguments, seconds]) + b"\n"
        user = call.caller.tenant, call.caller.user
        self.admit(call)
        share = self._shares.setdefault(user, _Share())
        share.count += 1
        share.size += len(request)
        started = time.monotonic()
        try:
            async with share.turns, self._turns:
                answer = await self._ask(call, request)
        finally:
            share.count -= 1
            share.size -= len(request)
            if not share.count:
                del self._shares[user]
            if call.expired or time.monotonic() - started > call.target.timeout * NOTABLE_SHARE:
                # The breaker does not blame the plugin for the timeout of a call that had to wait.
                call.state.queued = True
        error, result = msgspec.json.decode(answer, type=tuple[str | None, Raw])
        if error is not None:
            raise ValueError(error)
        is_tuple = memoryview(result)[0] == ord("[")
        return cast(T, tuple(jsontext.items(result)) if is_tuple else jsontext.decode(result))

    async def close(self) -> None:
        for worker in list(self._living):
            self._kill(worker)
        await asyncio.gather(*self._dying)

    async def _ask(self, call: Call, request: bytes) -> bytearray:
        worker = None
        try:
            worker = self._take()
            answer = await worker.ask(request)
            self._idle[worker] = asyncio.get_running_loop().call_later(IDLE_TIME, self._kill, worker)
            return answer
        except OSError as error:
            log.error("a worker process failed while it checked a call to %s: %s", call.target.name, error)
            raise CallError(
                "unavailable",
                f"The bridge could not check this call to {call.target.name}: its worker process failed.",
                retryable=call.safe_to_repeat,
                may_have_run=call.state.sent,
            ) from None
        finally:
            if worker and worker not in self._idle:
                self._kill(worker)

    def _take(self) -> _Worker:
        """Prefers the worker that was used last, so that those which are not needed time out."""
        while self._idle:
            worker, timer = self._idle.popitem()
            timer.cancel()
            if worker.process.poll() is None:
                return worker
            self._kill(worker)
        worker = _Worker()
        self._living.add(worker)
        return worker

    def _kill(self, worker: _Worker) -> None:
        if worker in self._idle:
            self._idle.pop(worker).cancel()
        if worker in self._living:
            self._living.remove(worker)
            worker.process.kill()
            reaping = asyncio.create_task(worker.reap())
            self._dying.add(reaping)
            reaping.add_done_callback(self._dying.discard)
