"""Checks arguments against an explicit schema, without holding up the plugin.

jsonschema-rs holds the GIL and cannot be interrupted. So a check that may be costly runs in a worker
process, which is killed if the call stops.
"""

import graphlib
import re
from functools import cached_property
from typing import Any, cast

from plugbridge_kit._calls.call import Call
from plugbridge_kit._validation import schema_worker
from plugbridge_kit._validation.worker_pool import ask_worker
from plugbridge_kit._values import jsontext
from plugbridge_kit._values.errors import MAX_PROBLEMS, invalid_argument

# Arguments up to this long are checked on the event loop: even quadratic work on them is brief.
SMALL_CHARACTERS = 2048
# For a recursive schema: the most characters that a check on the loop may visit, counting repeats.
MAX_LOOP_VISITS = 50_000

# These search the schema's JSON text. A false match only sends a check to a worker.
_REFERENCE = re.compile(r'"\$(?:ref|dynamicRef|recursiveRef)":"([^"]*)"')
_DEFINITION = re.compile(r"#/(?:\$defs|definitions)/[\w.-]+")
_BACKTRACKING = re.compile(r"\(\?(?:[=!>]|<[=!])|\\\\[1-9k]")
_SLOW_KEYWORD = re.compile(r'"(?:uniqueItems|multipleOf|unevaluatedItems|unevaluatedProperties)":|"regex"')


class SchemaCheck:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._text = jsontext.dumps(schema)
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
        return schema_worker.compile_schema(self._schema)

    async def check(self, call: Call, arguments: dict[str, Any], arguments_json: str) -> None:
        """Raise a ToolError unless the arguments fit the schema."""
        validator = self._validator
        # Valid arguments end here. Listing the problems of large invalid ones is costly with any schema.
        if self._is_linear and validator.is_valid(arguments):
            return
        if self._is_cheap(arguments, len(arguments_json)):
            problems, count = schema_worker.problems(validator, arguments, MAX_PROBLEMS)
        else:
            problems, count = await ask_worker(call, self._text, arguments_json)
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
        f"#/{section}/{name}": _REFERENCE.findall(jsontext.dumps(definition))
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
