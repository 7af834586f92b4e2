"""A worker process, which runs the bridge's costly checks one at a time. `pool.py` starts and ends it.

A request is a line of JSON: a module, a function in it, its arguments, and the seconds that it may take.
The answer is a line too: the text of a ValueError or null, and what the function returned.
"""

import ctypes
import gc
import importlib
import os
import signal
import sys

from plugbridge.core import jsontext

# The bridge gets the processor first.
NICENESS = 5
# The bridge kills a worker at the call's deadline. If it has not this many seconds later, it is gone.
GRACE = 1.0

_PR_SET_PDEATHSIG = 1


def main(bridge_pid: int) -> None:
    # Native code holds the GIL, so no thread or signal handler could end a busy worker. The kernel must.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != bridge_pid:
        return
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    os.nice(NICENESS)
    # Parsing makes many objects and no cycles, so the collector runs only between requests.
    gc.disable()
    for request in sys.stdin.buffer:
        sys.stdout.buffer.write(_answer(request) + b"\n")
        sys.stdout.buffer.flush()
        gc.collect(0)


def _answer(request: bytes) -> bytes:
    module, name, arguments, seconds = jsontext.decode(request)
    function = getattr(importlib.import_module(module), name)
    signal.setitimer(signal.ITIMER_REAL, seconds + GRACE)
    try:
        return jsontext.encode([None, function(*arguments)])
    except ValueError as error:
        return jsontext.encode([str(error), None])
    except RecursionError:
        return jsontext.encode(["the value is nested too deeply", None])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
