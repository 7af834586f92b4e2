"""Lets an author's code fork. The child must not act as the plugin, nor wait for the plugin's threads."""

import concurrent.futures.thread
import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn, cast

from plugbridge_kit._calls import log

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_forking_thread = threading.local()


def disable_grpc_fork_handlers() -> None:
    """gRPC's handlers restart its threads in the child, where they take the plugin's RPCs or crash.

    gRPC reads this setting when the first channel or server is made, not when it is imported.
    """
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def isolate_children() -> None:
    """Call once, before the event loop takes over the stop signals."""
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}

    def before() -> None:
        # A lock that another thread holds at the fork, such as stderr's, stays locked in the child.
        log.writing.acquire()
        # A pool may send TERM to a new child at once. It must wait until the child has its own handlers.
        _forking_thread.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def resume() -> None:
        log.writing.release()
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking_thread.mask)

    def in_child() -> None:
        # Through the inherited descriptor, a signal to the child would stop the plugin.
        signal.set_wakeup_fd(-1)
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        # In Python 3.11 and early 3.12, the child of an executor's thread tries to join itself at exit,
        # and so ends with status 1. Later versions clear this table themselves.
        cast(Any, concurrent.futures.thread)._threads_queues.clear()
        resume()

    os.register_at_fork(before=before, after_in_parent=resume, after_in_child=in_child)


@contextlib.contextmanager
def children_end_here() -> Iterator[None]:
    """A child that was forked in this block exits when it leaves it, as it would at the end of a script."""
    parent = os.getpid()
    try:
        yield
    except BaseException as error:
        if os.getpid() != parent:
            _exit_child(error)
        raise
    if os.getpid() != parent:
        _exit_child(SystemExit())


def _exit_child(error: BaseException) -> NoReturn:
    status = 1
    try:
        if not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif error.code is None or isinstance(error.code, int):
            status = error.code or 0
        else:
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
