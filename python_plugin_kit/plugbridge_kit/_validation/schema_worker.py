"""Checks arguments against a JSON Schema. Run as a script, it does so for the plugin that started it.

Of the kit it imports only `_common`, so that it starts quickly. As a script, it cannot use relative imports.
"""

import contextlib
import functools
import json
import math
import os
import pickle
import signal
import sys
from typing import Any, NoReturn

from plugbridge_kit._common.unique_items import NOT_UNIQUE, UniqueItems

# A schema error quotes the offending value, which may be megabytes long.
MAX_PROBLEM_CHARACTERS = 300
# The errors of a recursive schema can multiply at each level. Past this much memory the worker dies.
BASE_MEMORY_BYTES = 512 * 1024 * 1024
# Parsed JSON takes many times the room of its text.
MEMORY_PER_CHARACTER = 100
# A plugin can make tools for ever, so only the recent schemas stay compiled.
MAX_SCHEMAS = 128

Problems = list[tuple[list[str | int], str]]


def compile_schema(schema: dict[str, Any]) -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for(
        schema, retriever=_refuse_to_fetch, keywords={"uniqueItems": UniqueItems}
    )


def problems(validator: Any, arguments: object, limit: int) -> tuple[Problems, int]:
    """The first `limit` problems, and how many there are in all."""
    if validator.is_valid(arguments):
        return [], 0
    errors = list(validator.iter_errors(arguments))
    return [(e.instance_path, _message(e)[:MAX_PROBLEM_CHARACTERS]) for e in errors[:limit]], len(errors)


def _message(error: Any) -> str:
    """The engine quotes the offending value in the messages of its own keywords, but not of ours."""
    if error.message == NOT_UNIQUE:
        quoted = json.dumps(error.instance, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        return f"{quoted} {NOT_UNIQUE}"
    return str(error.message)


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError(f"a schema cannot refer to {uri}; put the definition under $defs")


@functools.lru_cache(MAX_SCHEMAS)
def _compiled(schema_json: str) -> Any:
    return compile_schema(json.loads(schema_json))


def _limit(memory: int, seconds: float) -> None:
    """Limit this process. The alarm ends a worker that outlives a killed plugin; zero seconds clears it."""
    if sys.platform != "win32":
        import resource

        signal.alarm(math.ceil(seconds))
        for kind, limit in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_CORE, 0)):
            with contextlib.suppress(ValueError, OSError):  # The operator has set a lower one.
                resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the plugin, whose exit closes stdin.
    while True:
        try:
            schema_json, arguments_json, limit, seconds = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        _limit(BASE_MEMORY_BYTES + MEMORY_PER_CHARACTER * len(arguments_json), seconds)
        pickle.dump(problems(_compiled(schema_json), json.loads(arguments_json), limit), sys.stdout.buffer)
        sys.stdout.buffer.flush()
        del arguments_json
        _limit(-1, 0)


if __name__ == "__main__":
    try:
        _serve()
    except MemoryError:
        os.abort()  # As jsonschema-rs does. The plugin reads death by a signal as "too costly".
