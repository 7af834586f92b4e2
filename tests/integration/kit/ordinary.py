"""A plugin that does what Python programs do. It opens a gRPC channel of its own, and imports grpc first."""

import asyncio
import gc
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import grpc

from plugbridge_kit import Plugin

channel = grpc.insecure_channel("unix:" + os.devnull)
plugin = Plugin("ordinary")
thresholds = gc.get_threshold()


@plugin.tool
def pool(method: str):
    with multiprocessing.get_context(method).Pool(2) as workers:
        return workers.map(abs, [1, -2])


@plugin.tool
def executor(method: str):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as workers:
        return list(workers.map(abs, [1, -2]))


@plugin.tool
def process(method: str):
    context = multiprocessing.get_context(method)
    finished, stopped = context.Process(target=int), context.Process(target=time.sleep, args=[30])
    finished.start()
    stopped.start()
    stopped.terminate()
    finished.join()
    stopped.join()
    return [finished.exitcode, stopped.exitcode]


@plugin.tool
def fork(status: int | None):
    child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status is not None:
        sys.exit(status)
    return None


@plugin.tool
async def fork_on_loop(status: int | None):
    return fork(status)


@plugin.tool
async def commands():
    child = await asyncio.create_subprocess_exec("sh", "-c", "exit 3")
    return [await child.wait(), subprocess.run(["sh", "-c", "exit 4"], preexec_fn=os.setsid).returncode]


@plugin.tool
def settings():
    optional = [name for name in ("uvloop", "opentelemetry", "jwt", "numpy") if name in sys.modules]
    return {"frozen": gc.get_freeze_count(), "tuned": gc.get_threshold() != thresholds, "loaded": optional}


@plugin.tool
def fail(text: str):
    raise ValueError(text)


@plugin.tool
def pause(number: int):
    breakpoint()
    return number


@plugin.tool
async def pause_on_loop(number: int):
    breakpoint()
    return number


if __name__ == "__main__":
    plugin.run()
