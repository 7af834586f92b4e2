"""Runs checks that may be costly in other processes, so that they hold up no other call.

Threads would not do: the schema engine holds the GIL, and a thread cannot be stopped when its call ends.
"""

import asyncio
import os
import socket
import subprocess
import sys

# Bounds their memory. It takes four users, each with all that they may have, to make a fifth wait.
MAX_WORKERS = 8
# An idle worker is kept this many seconds, because starting one takes far longer than most checks.
IDLE_TIME = 30.0
# About what a local socket holds.
READ_SIZE = 256 * 1024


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
        self._turns = asyncio.Semaphore(MAX_WORKERS)
        self._idle: dict[_Worker, asyncio.TimerHandle] = {}
        self._living: set[_Worker] = set()
        self._dying: set[asyncio.Task[None]] = set()

    async def ask(self, request: bytes) -> bytes:
        """Has a worker answer one line. Raises OSError if it fails. Cancelling this kills the worker."""
        async with self._turns:
            worker = self._take()
            try:
                answer = await worker.ask(request)
            except BaseException:
                self._kill(worker)
                raise
            self._idle[worker] = asyncio.get_running_loop().call_later(IDLE_TIME, self._kill, worker)
            return bytes(answer)

    async def close(self) -> None:
        for worker in list(self._living):
            self._kill(worker)
        await asyncio.gather(*self._dying)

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
