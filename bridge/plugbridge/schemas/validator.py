"""A compiled schema."""

import functools
import json
import re

import msgspec

from .cost import Price, price_of
from .document import Document, Schema
from .engine import BACKTRACK_LIMITS, Engine, backtrack_limit
from .errors import SchemaError, shorten
from .problems import SEARCH_TIME, Problem, find_problems
from .references import prepare_references

# Enough for a model to mend its call in one go, without filling its context.
MAX_PROBLEMS = 20

_SURROGATE = re.compile("[\ud800-\udfff]")


class Validator:
    """Validates by draft 2020-12, unless `$schema` names another. Formats are not asserted.

    Raises SchemaError for a schema that is invalid, refers outside itself or could never finish.
    """

    def __init__(self, schema: Schema) -> None:
        # The engine would take a string for JSON text.
        if not isinstance(schema, dict | bool):
            raise SchemaError("a schema must be an object or a boolean")
        self._document = Document(schema)
        try:
            self._schema = prepare_references(self._document)
        except RecursionError:
            raise SchemaError("the schema is nested too deeply") from None
        except UnicodeEncodeError:
            raise SchemaError("the schema holds a lone surrogate") from None
        self._linear: Engine | None = None
        self._backtracking: dict[int, Engine] = {}
        try:
            self._linear = Engine(self._schema, None)
        except SchemaError:
            self._backtracking[BACKTRACK_LIMITS[0]] = Engine(self._schema, BACKTRACK_LIMITS[0])

    @functools.cached_property
    def price(self) -> Price:
        return price_of(self._document, backtracks=self._linear is None)

    @functools.cached_property
    def text(self) -> str:
        """The schema as JSON, from which another process can compile it."""
        return msgspec.json.encode(self._schema).decode()

    def problems(self, value: object) -> list[str]:
        """Nothing if `value` is valid, else one short line for each bad path. No line quotes a value."""
        return describe(self.locate(value, MAX_PROBLEMS + 1))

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
        engine = self._linear or self._backtracking_engine(value)
        if engine.root.is_valid(value):
            return []
        return find_problems(self._document, engine, value, limit, seconds)

    def _backtracking_engine(self, value: object) -> Engine:
        limit = backtrack_limit(len(msgspec.json.encode(value)))
        if limit not in self._backtracking:
            self._backtracking[limit] = Engine(self._schema, limit)
        return self._backtracking[limit]


def describe(problems: list[Problem]) -> list[str]:
    lines = list(map(str, problems[:MAX_PROBLEMS]))
    if len(problems) > MAX_PROBLEMS:
        lines.append("(and more)")
    return lines


def _without_surrogates(value: object) -> object:
    """The engine takes only valid Unicode. One replacement character for each keeps the lengths right."""
    return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
