"""The fields that the operator sets, and the model never sees."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from google.protobuf.descriptor import Descriptor

from plugbridge.adapter.messages import fit_problems
from plugbridge.adapter.schemas import has_own_form
from plugbridge.adapter.settings import Unusable


def fixed_values(fixed: dict[str, Any], requests: Iterable[Descriptor]) -> dict[Descriptor, dict[str, Any]]:
    """For each request, those that it has a field for."""
    values = {
        request: {
            name: _typed(name, value, request)
            for name, value in fixed.items()
            if name in request.fields_by_name and not has_own_form(request)
        }
        for request in requests
    }
    # A misspelt name would leave the real field to the model.
    if unused := set(fixed).difference(*values.values()):
        raise Unusable(f"fixed.{min(unused)} is a field of no included request; name it as the proto does")
    return values


def _typed(name: str, value: Any, request: Descriptor) -> Any:
    """Variables expand only in strings, so a string may stand for a number or a boolean."""
    readings = [value]
    with suppress(TypeError, ValueError):
        readings.append(json.loads(value))
    for reading in readings:
        if not any(path[:1] == [name] for path, _ in fit_problems({name: reading}, request)):
            return reading
    raise Unusable(
        f"fixed.{name} does not fit that field of {request.full_name}; write it as protobuf's JSON does"
    )
