"""Checks arguments against an explicit schema, without holding up the plugin.

jsonschema-rs holds the GIL and cannot be interrupted. So a check that may be costly runs in a worker
process, which is killed if the call stops. A worker is a fresh interpreter, never a fork of the author's.
"""

import atexit
import contextlib
import graphlib
import os
import pickle
import re
import subprocess
import sys
from functools import cached_property
from typing import Any, cast

from . import _json, _schema_worker
from ._call import Call
from ._errors import MAX_PROBLEMS, invalid_argument, too_costly
from ._schema_worker import Problems
from ._threads import in_thread

# Even quadratic work, such as `uniqueItems` on integers whose hashes collide, is brief on this much.
SMALL_CHARACTERS = 2048
# For a recursive schema: the most characters that a check on the loop may visit, counting repeats.
MAX_LOOP_VISITS = 50_000
# Enough that a steady stream of large calls starts no new process.
MAX_IDLE_WORKERS = 4
# Bounds a worker whose call has no deadline, or a very distant one.
MAX_WORKER_SECONDS = 3600.0
# The plugin ends a worker at the deadline. The worker's own alarm is only the fallback.
ALARM_SLACK_SECONDS = 1.0

# These search the schema's JSON text. A false match only sends a check to a worker.
_REFERENCE = re.compile(r'"\$(?:ref|dynamicRef|recursiveRef)":"([^"]*)"')
_DEFINITION = re.compile(r"#/(?:\$defs|definitions)/[\w.-]+")
_BACKTRACKING = re.compile(r"\(\?(?:[=!>]|<[=!])|\\\\[1-9k]")
_SLOW_KEYWORD = re.compile(r'"(?:uniqueItems|multipleOf|unevaluatedItems|unevaluatedProperties)":|"regex"')

_idle: list[subprocess.Popen[bytes]] = []


class SchemaCheck:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._text = _json.dumps(schema)
        self._backtracks = bool(_BACKTRACKING.search(self._text))
        # How many times over each level of nesting can be visited. `unevaluated...` checks a level again.
        self._branching = 1
        if _may_recurse(schema, self._text):
            self._branching = len(_REFERENCE.findall(self._text)) + 1
            self._branching *= 1 + self._text.count('"unevaluated')
        self._is_linear = self._branching == 1 and not (self._backtracks or _SLOW_KEYWORD.search(self._text))

    @cached_property
    def _validator(self) -> Any:
        # Made at the first call, so that one bad schema does not take the other tools with it.
        return _schema_worker.compile_schema(self._schema)

    async def check(self, call: Call, arguments: dict[str, Any], arguments_json: str) -> None:
        """Raise a ToolError unless the arguments fit the schema."""
        validator = self._validator
        # Listing the problems of large arguments is costly with any schema, so only a pass ends here.
        if self._is_linear and validator.is_valid(arguments):
            return
        if self._is_cheap(arguments, len(arguments_json)):
            problems, count = _schema_worker.problems(validator, arguments, MAX_PROBLEMS)
        else:
            problems, count = await _ask_worker(call, self._text, arguments_json)
        if count:
            raise invalid_argument(problems, count)

    def _is_cheap(self, arguments: object, characters: int) -> bool:
        if self._backtracks or characters > SMALL_CHARACTERS:
            return False
        return self._branching == 1 or characters * self._branching ** _depth(arguments) <= MAX_LOOP_VISITS


def _may_recurse(schema: dict[str, Any], text: str) -> bool:
    """False only if every reference plainly names a top-level definition, and those form no cycle."""
    references = _REFERENCE.findall(text)
    if not references:
        return False
    if '"$id":' in text or not all(map(_DEFINITION.fullmatch, references)):
        return True
    uses = {
        f"#/{section}/{name}": _REFERENCE.findall(_json.dumps(definition))
        for section in ("$defs", "definitions")
        if isinstance(schema.get(section), dict)
        for name, definition in schema[section].items()
    }
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError:
        return True
    return False


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while level:
        depth += 1
        children = [item.values() if isinstance(item, dict) else item for item in level]
        level = [item for items in children for item in cast(Any, items) if isinstance(item, dict | list)]
    return depth


async def _ask_worker(call: Call, schema_json: str, arguments_json: str) -> tuple[Problems, int]:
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
        # -P keeps the kit's folder off the path, where its `_json` would hide Python's.
        [sys.executable, "-P", _schema_worker.__file__],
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
