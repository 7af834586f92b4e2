"""A tool's arguments: their schema, and the request that they make."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from plugbridge.adapters.openapi.body_slots import body_slots
from plugbridge.adapters.openapi.fixed import Fixed
from plugbridge.adapters.openapi.operation import Operation, Request, Schema
from plugbridge.adapters.openapi.parameter_slots import ParameterSlots
from plugbridge.adapters.openapi.path_template import CLIMBS, Climbs
from plugbridge.adapters.openapi.reserved import ApiKey
from plugbridge.adapters.openapi.routes import Routes
from plugbridge.adapters.openapi.schemas import Schemas
from plugbridge.adapters.openapi.settings import Settings
from plugbridge.adapters.openapi.shapes import Shape, has_whole_float
from plugbridge.adapters.openapi.slots import Slot, by_argument
from plugbridge.adapters.openapi.values import Invalid
from plugbridge_kit import ToolError

# A refusal may quote a key that is megabytes long.
MAX_PROBLEM_CHARACTERS = 500


class Arguments:
    """Raises Unservable if the operation cannot be a tool, and Unusable if a fixed value does not fit it."""

    def __init__(
        self,
        operation: Operation,
        schemas: Schemas,
        settings: Settings,
        keys: Sequence[ApiKey],
        routes: Routes,
    ) -> None:
        self._method = operation.method
        self._routes = routes
        self._schemas = schemas
        fixed = Fixed(settings.fixed, operation, schemas)
        self._parameters = ParameterSlots(operation, schemas, settings, fixed, list(keys))
        self._body = body_slots(operation, schemas, fixed, self._parameters)
        self._slots = by_argument([*self._parameters.slots, *self._body.slots])
        self.fixed_names = fixed.used
        self.schema = self._input_schema()

    def request(self, arguments: dict[str, Any]) -> Request:
        """The arguments have passed the schema. Raises ToolError for those that still cannot be sent."""
        values: dict[Slot, Any] = {}
        others: dict[str, Any] = {}
        for name, value in arguments.items():
            with _refusing(name):
                if slot := self._slots.get(name):
                    values[slot] = self._checked(slot, value)
                elif self._body.is_open:
                    others[name] = value
                else:
                    raise Invalid("is not an argument of this tool")
        needed = self._body.missing(values, others)
        for name, slot in self._slots.items():
            if slot in needed or (slot.required and slot not in values):
                raise _refusal(name, "is required")
        try:
            target, headers = self._parameters.write(values)
        except Climbs as error:
            raise _refusal(", ".join(error.variables), CLIMBS) from None
        self._check_route(target.partition("?")[0])
        with _refusing("body"):
            body = self._body.write(values, others)
        if body is None:
            return Request(target, headers, None)
        return Request(target, [*headers, ("Content-Type", body.media_type)], body.content)

    def _check_route(self, path: str) -> None:
        """The operator may have excluded the other operation, or have put rules on it."""
        names = [name for name, slot in self._slots.items() if slot.location == "path"]
        if names and self._routes.strays(self._method, path, self._parameters.blank_path()):
            raise _refusal(" or ".join(names), "would make the path that of another operation")

    def _checked(self, slot: Slot, value: Any) -> Any:
        if has_whole_float(value):
            value = Shape(self._schemas, slot.schema).with_integers(value)
        slot.check(value)
        return value

    def _input_schema(self) -> Schema:
        schema = self._schemas.input_schema(
            {name: slot.schema for name, slot in self._slots.items()},
            [name for name, slot in self._slots.items() if slot.required],
        )
        properties = dict(schema.get("properties", {}))
        for name, slot in self._slots.items():
            if isinstance(properties.get(name), dict):
                properties[name] = _described(properties[name], name, slot)
        return schema | {"properties": properties, "additionalProperties": self._body.is_open}


def _described(schema: Schema, name: str, slot: Slot) -> Schema:
    # The document's own descriptions speak of it by its real name.
    origin = f"Sent as {slot.name} in the {slot.location}." if name != slot.name else ""
    said = dict.fromkeys([slot.description, schema.get("description", ""), origin, slot.note])
    description = "\n".join(filter(None, said))
    return schema | {"description": description} if description else schema


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise _refusal(name, str(error)) from None
    except UnicodeEncodeError:
        raise _refusal(name, "holds half of a surrogate pair") from None
    except RecursionError:
        raise _refusal(name, "is nested too deeply") from None


def _refusal(name: str, problem: str) -> ToolError:
    message = f"Invalid arguments: {name} {problem}."[:MAX_PROBLEM_CHARACTERS]
    return ToolError(message, code="invalid_argument", may_have_run=False)
