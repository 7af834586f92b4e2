"""jsonschema-rs, set up to fetch nothing and to bound the work of patterns and of uniqueItems."""

from typing import Any

import jsonschema_rs as rs

from plugbridge_kit._common.unique_items import UniqueItems

from .document import Path, Schema, pointer
from .errors import SchemaError, shorten

# Patterns run in linear time, unless one needs lookaround or backreferences. Then each backtrack can rescan
# its string, so the limit on backtracks falls as the value grows, keeping their product near this: a second.
PATTERN_WORK = 500_000_000
# A few fixed limits, since each needs its own compiled copy. Ordinary patterns stay below the lowest.
BACKTRACK_LIMITS = (100_000, 10_000, 1_000, 100)

_ROOT_URI = "json-schema:///root"
_MASK = "the value"


def backtrack_limit(size: int) -> int:
    """The limit for a value whose JSON takes `size` bytes."""
    return next((limit for limit in BACKTRACK_LIMITS if limit * size <= PATTERN_WORK), BACKTRACK_LIMITS[-1])


class Engine:
    """One schema, compiled. With no `backtracks`, a pattern that needs them is a SchemaError."""

    def __init__(self, schema: Schema, backtracks: int | None) -> None:
        self._schema = schema
        self._backtracks = backtracks
        self._registry: rs.Registry | None = None
        self.root = self._compile(schema)
        self._subschemas: dict[Path, rs.Validator] = {(): self.root}
        self._fragments: dict[tuple[Path, str], rs.Validator] = {}

    def subschema(self, path: Path) -> rs.Validator:
        """The subschema at `path`, compiled when first needed."""
        if path not in self._subschemas:
            if self._registry is None:
                self._registry = rs.Registry([(_ROOT_URI, self._schema)], retriever=_refuse)
            reference = {"$ref": f"{_ROOT_URI}#{pointer(path)}"}
            self._subschemas[path] = self._compile(self._in_dialect(reference), self._registry)
        return self._subschemas[path]

    def fragment(self, path: Path, name: str, keywords: dict[str, Any]) -> rs.Validator:
        """Some keywords from the subschema at `path`, compiled alone and kept under `name`."""
        if (path, name) not in self._fragments:
            self._fragments[path, name] = self._compile(self._in_dialect(keywords))
        return self._fragments[path, name]

    def _in_dialect(self, keywords: dict[str, Any]) -> dict[str, Any]:
        if isinstance(self._schema, dict) and "$schema" in self._schema:
            return {"$schema": self._schema["$schema"], **keywords}
        return keywords

    def _compile(self, schema: Schema, registry: rs.Registry | None = None) -> rs.Validator:
        limit = self._backtracks
        try:
            return rs.validator_for(
                schema,
                validate_formats=False,
                retriever=_refuse,
                registry=registry,
                mask=_MASK,
                keywords={"uniqueItems": UniqueItems},
                pattern_options=rs.FancyRegexOptions(backtrack_limit=limit) if limit else rs.RegexOptions(),
            )
        except rs.ValidationError as error:
            where = (
                f"{shorten('#' + pointer(tuple(error.instance_path)), 80)}: " if error.instance_path else ""
            )
            raise SchemaError(shorten(where + _reason(error))) from None
        except (ValueError, rs.ReferencingError) as error:
            raise SchemaError(shorten(str(error))) from None


def _reason(error: rs.ValidationError) -> str:
    if "retrieving it failed" in error.message:
        resource = error.message.removeprefix("Resource ").partition(" is not present")[0]
        return f"a $ref leads outside the schema, to {resource}; move that schema under $defs"
    if error.kind.name == "anyOf":
        # The engine's words would be about the meta-schema, which the author never sees.
        return "not a valid value for this keyword"
    return error.message


def _refuse(uri: str) -> Any:
    raise ValueError("only references within the schema are followed")
