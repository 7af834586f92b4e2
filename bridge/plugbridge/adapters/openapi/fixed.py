"""The values that the operator sets, and the model never sees."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import jsonschema_rs
import msgspec

from plugbridge.adapters.openapi.operation import Operation, Schema, Unservable
from plugbridge.adapters.openapi.reserved import folded
from plugbridge.adapters.openapi.schemas import Schemas
from plugbridge.adapters.openapi.shapes import Shape
from plugbridge.adapters.openapi.values import Invalid, text
from plugbridge.adapters.settings import Unusable


class Fixed:
    """For one operation. Names match in any letter case, since many services read them so."""

    def __init__(self, values: dict[str, Any], operation: Operation, schemas: Schemas) -> None:
        self._values = values
        self._keys = {folded(key): key for key in values}
        self._label = f"{operation.method} {operation.path}"
        self._schemas = schemas
        self.names = list(values)
        self.used: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._keys

    def value(self, name: str, schema: Schema, check: Callable[[Any], object]) -> Any:
        """The value as this schema wants it. `check` raises Invalid if it cannot be written."""
        key = name if name in self._values else self._keys[folded(name)]
        self.used.add(key)
        validator = jsonschema_rs.Draft202012Validator(self._schemas.input_schema({"value": schema}, []))
        # The value may be a secret, so the error does not quote it.
        problem = "check its type, and the values that the document allows"
        for reading in _readings(self._values[key]):
            if validator.is_valid({"value": reading}):
                try:
                    check(reading)
                except Invalid as error:
                    problem = f"it {error}"
                else:
                    return Shape(self._schemas, schema).with_integers(reading)
        raise Unusable(f"fixed.{key} does not fit {name} in {self._label}; {problem}")

    def refuse_among(self, names: Iterable[str], where: str) -> None:
        for name in names:
            if name in self:
                raise Unservable(f"fixed.{self._keys[folded(name)]} cannot be enforced inside {where}")


def _readings(value: Any) -> list[Any]:
    """Variables expand only in strings, and one operation's number may be another's string."""
    readings = [value]
    if isinstance(value, str):
        with suppress(ValueError):
            readings.append(msgspec.json.decode(value))
    elif isinstance(value, int | float):
        readings.append(text(value))
    # A null would leave the value unset.
    return [each for each in readings if each is not None]
