"""A compiled schema, and the check of a call's value: one form for the event loop, and one for a worker."""

import functools
import json
import re
from collections.abc import Sequence
from time import thread_time
from typing import Any

import msgspec

from . import cost
from .document import Document, Schema, SchemaError, shorten
from .engine import BACKTRACK_LIMITS, Engine, backtrack_limit, prepare_references
from .problems import SEARCH_TIME, Problem, find_problems
from .repairs import Locate, Repairs, repair

# Enough for a model to mend its call in one go, without filling its context.
MAX_PROBLEMS = 20
# Microseconds that one check may take on the event loop, by the prices in cost.py.
ALLOWANCE = 10_000.0
# Seconds for which it may search for problems there. The first search in a schema also compiles its parts.
BRIEF_SEARCH_TIME = 0.03
# Characters of JSON text that a repair may parse there.
BRIEF_REPAIR_SIZE = 64 * 1024
# The schemas that a worker keeps compiled.
KEPT_SCHEMAS = 64

# A value's problems; or no problems, and the repaired value if it needed repair.
Verdict = tuple[list[str], dict[str, Any] | None]

_SURROGATE = re.compile("[\ud800-\udfff]")


class Validator:
    """Validates by draft 2020-12, unless `$schema` names another. Formats are not asserted.

    Raises SchemaError for a schema that is invalid, refers outside itself or could never finish.
    """

    def __init__(self, schema: Schema) -> None:
        # The engine would take a string for JSON text.
        if not isinstance(schema, dict | bool):
            raise SchemaError("a schema must be an object or a boolean")
        self._source = schema
        try:
            self._schema = prepare_references(Document(schema))
        except RecursionError:
            raise SchemaError("the schema is nested too deeply") from None
        except UnicodeEncodeError:
            raise SchemaError("the schema holds a lone surrogate") from None
        self._engines: dict[int | None, Engine] = {}
        self._backtracks = False
        # Compiled here only to be judged. It takes many times the schema's size, and most tools go uncalled.
        try:
            Engine(self._schema, None)
        except SchemaError:
            self._backtracks = True
            Engine(self._schema, BACKTRACK_LIMITS[0])

    @functools.cached_property
    def _document(self) -> Document:
        return Document(self._source)

    @functools.cached_property
    def price(self) -> cost.Price:
        return cost.price_of(self._document, self._backtracks)

    @functools.cached_property
    def text(self) -> str:
        """The schema as JSON, from which another process can compile it."""
        return msgspec.json.encode(self._schema).decode()

    def problems(self, value: object) -> list[str]:
        """Nothing if `value` is valid, else one short line for each bad path. No line quotes a value."""
        return _check(self.locate, value, None)[0]

    def locate(self, value: object, limit: int, seconds: float = SEARCH_TIME) -> list[Problem]:
        """At most `limit` problems, with their paths as data. A limit of 0 finds one without searching."""
        try:
            try:
                return self._locate(value, limit, seconds)
            except UnicodeEncodeError:
                return self._locate(_without_surrogates(value), limit, seconds)
        except (ValueError, RecursionError) as error:
            return [Problem((), f"cannot be checked: {shorten(str(error))}")]

    def _locate(self, value: object, limit: int, seconds: float) -> list[Problem]:
        engine = self._engine(backtrack_limit(len(msgspec.json.encode(value))) if self._backtracks else None)
        if engine.root.is_valid(value):
            return []
        return find_problems(self._document, engine, value, limit, seconds)

    def _engine(self, backtracks: int | None) -> Engine:
        if backtracks not in self._engines:
            self._engines[backtracks] = Engine(self._schema, backtracks)
        return self._engines[backtracks]


def _without_surrogates(value: object) -> object:
    """The engine takes only valid Unicode. One replacement character for each keeps the lengths right."""
    return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))


class _TooCostly(Exception):
    pass


def check_briefly(validator: Validator, value: Any, repairs: Repairs | None) -> Verdict | None:
    """None if the check could hold up other calls."""
    if cost.remaining(ALLOWANCE, validator.price, value) < 0:
        return None
    if not validator.locate(value, 0):
        return [], None
    # The engine's report on a keyword holds a copy of the value.
    if cost.remaining(ALLOWANCE, cost.WHOLE_VALUE, value) < 0:
        return None
    if repairs and sum(map(_nested_json_size, value.values())) > BRIEF_REPAIR_SIZE:
        return None
    allowance, deadline = ALLOWANCE, thread_time() + BRIEF_SEARCH_TIME

    def locate(value: object, limit: int) -> list[Problem]:
        """The search and every attempt at a repair share one allowance."""
        nonlocal allowance
        allowance = cost.remaining(allowance, validator.price, value)
        if allowance < 0:
            raise _TooCostly
        problems = validator.locate(value, limit, deadline - thread_time())
        if thread_time() > deadline:
            raise _TooCostly
        return problems

    try:
        return _check(locate, value, repairs)
    except _TooCostly:
        return None


def check_fully(schema: str, value: Any, repairs: Sequence[Any] | None) -> Verdict:
    """`schema` is a validator's `text`, and `repairs` has come through JSON. This can take any time."""
    return _check(_compiled(schema).locate, value, Repairs(*repairs) if repairs else None)


def _check(locate: Locate, value: Any, repairs: Repairs | None) -> Verdict:
    problems = locate(value, MAX_PROBLEMS + 1)
    if problems and repairs and (repaired := repair(locate, value, repairs)) is not None:
        return [], repaired
    lines = list(map(str, problems[:MAX_PROBLEMS]))
    if len(problems) > MAX_PROBLEMS:
        lines.append("(and more)")
    return lines, None


@functools.lru_cache(KEPT_SCHEMAS)
def _compiled(schema: str) -> Validator:
    return Validator(msgspec.json.decode(schema))


def _nested_json_size(value: object) -> int:
    """Parsing any other value is quick, or fails at once."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        return len(value)
    return 0
