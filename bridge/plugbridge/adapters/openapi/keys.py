"""An exploded object's keys become names of their own, so the document decides which it may have."""

from collections.abc import Iterable
from typing import Any

from plugbridge.adapters.openapi.operation import Style
from plugbridge.adapters.openapi.reserved import refuse_taken
from plugbridge.adapters.openapi.shapes import Shape
from plugbridge.adapters.openapi.styles import pairs
from plugbridge.adapters.openapi.values import Invalid


def spreads(style: Style) -> bool:
    return style.explode and style.name not in ("simple", "label", "deepObject")


def check_keys(name: str, value: Any, style: Style, shape: Shape, taken: Iterable[str]) -> None:
    """`taken` has the names of the other parameters, and those that the operator sets."""
    if not isinstance(value, dict):
        return
    if style.name == "deepObject":
        # Only a name such as filter[owner] can be reached from inside `filter`.
        inside = [each for each in taken if "[" in each]
        refuse_taken((key for key, _ in pairs(name, value, style, str)), inside)
    elif spreads(style):
        if not shape.is_object:
            raise Invalid("must not be an object")
        named = shape.properties
        is_open = not named or shape.says("additionalProperties")
        for key in value:
            if not key or not (is_open or key in named):
                raise Invalid(f"has no field {key!r}")
        refuse_taken(value, taken)
