"""Starts, reuses and kills the processes that run costly schema checks.

A worker is a fresh interpreter, never a fork of the plugin, so it runs none of the author's code.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
from typing import cast

from plugbridge_kit._calls.call import Call, in_thread
from plugbridge_kit._validation import schema_worker
from plugbridge_kit._validation.schema_worker import Problems
from plugbridge_kit._values.errors import MAX_PROBLEMS, too_costly

# Enough that a steady stream of large calls starts no new process.
MAX_IDLE_WORKERS = 4
# Bounds a worker whose call has no deadline, or a very distant one.
MAX_WORKER_SECONDS = 3600.0
# The plugin ends a worker at the deadline. The worker's own alarm is only the fallback.
ALARM_SLACK_SECONDS = 1.0

_idle: list[subprocess.Popen[bytes]] = []


async def ask_worker(call: Call, schema_json: str, arguments_json: str) -> tuple[Problems, int]:
    seconds = MAX_WORKER_SECONDS
    if call.time_remaining is not None:
        seconds = min(seconds, call.time_remaining + ALARM_SLACK_SECONDS)
    worker = _take_worker()

    def exchange() -> object:
        assert worker.stdin and worker.stdout
        try:
            pickle.dump((schema_json, arguments_json, MAX_PROBLEMS, seconds), worker.stdin)
            worker.stdin.flush()
            return pickle.load(worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            _end(worker)
            return None

    answer = None
    call.interrupt = worker.kill
    try:
        answer = await in_thread(call, exchange)
    finally:
        call.interrupt = None
        if answer is None or call.stopped or len(_idle) >= MAX_IDLE_WORKERS:
            _end(worker)
        else:
            _idle.append(worker)
    if answer is not None:
        return cast(tuple[Problems, int], answer)
    if worker.returncode >= 0:
        raise RuntimeError(f"the process that checks arguments exited with {worker.returncode}; see the log")
    raise too_costly()


def _take_worker() -> subprocess.Popen[bytes]:
    while _idle:
        worker = _idle.pop()
        if worker.poll() is None:
            return worker
        _end(worker)
    return subprocess.Popen(
        # -P keeps the script's folder off the path, so its neighbours cannot hide other modules.
        # PYTHONPATH lets the worker import whatever the plugin can, including the kit.
        [sys.executable, "-P", schema_worker.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )


def _end(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    with contextlib.suppress(OSError), worker:  # Leaving the block closes the pipes and reaps it.
        pass


@atexit.register
def _end_idle_workers() -> None:
    while _idle:
        _end(_idle.pop())
