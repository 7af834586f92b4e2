"""An operation's parameters: which are the model's, and the target and headers that they make."""

import re
from functools import partial
from typing import Any

from plugbridge.adapters.openapi import styles
from plugbridge.adapters.openapi.fixed import Fixed
from plugbridge.adapters.openapi.keys import check_keys, spreads
from plugbridge.adapters.openapi.operation import Operation, Parameter, Style, Unservable
from plugbridge.adapters.openapi.path_template import CLIMBS, PathTemplate, moves
from plugbridge.adapters.openapi.reserved import METHOD_OVERRIDE, ApiKey, folded, is_own_header
from plugbridge.adapters.openapi.schemas import Schemas
from plugbridge.adapters.openapi.settings import Settings
from plugbridge.adapters.openapi.shapes import Shape
from plugbridge.adapters.openapi.slots import Slot
from plugbridge.adapters.openapi.values import Invalid, is_json, text_as

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_BLANK = "\ufffc"


class ParameterSlots:
    def __init__(
        self, operation: Operation, schemas: Schemas, settings: Settings, fixed: Fixed, keys: list[ApiKey]
    ) -> None:
        self._schemas = schemas
        self._path = PathTemplate(operation.path)
        self._headers = {folded(name) for name in settings.headers}
        self._cookies = _cookie_names(settings.headers)
        self._parameters: dict[Slot, Parameter] = {}
        self._fixed: dict[Slot, Any] = {}
        self.slots: list[Slot] = []
        # A form must not set these either, since services read it and the query as one.
        self.reserved = [*settings.fixed, *settings.headers, *self._cookies, *self._path.query_names]
        self.reserved += [key.name for key in keys]
        self._declared = list(operation.parameters)
        declared = {(each.name, each.location) for each in operation.parameters}
        self._declared += [_key_parameter(key) for key in keys if key.name in fixed and key not in declared]
        for parameter in self._declared:
            self._add(parameter, fixed)

    def is_operators(self, name: str, required: bool) -> bool:
        """A service may prefer a query's or a form's value to the header's of that name, as Gitea does."""
        if name != METHOD_OVERRIDE and folded(name) not in self._headers:
            return False
        if required:
            raise Unservable(f"it needs {name}, which could replace a header or the method; add it to fixed")
        return True

    def write(self, values: dict[Slot, Any]) -> tuple[str, list[tuple[str, str]]]:
        """The target and the headers. Raises Climbs."""
        values = values | self._fixed
        written: dict[str, list[styles.Pair]] = {"path": [], "query": [], "header": [], "cookie": []}
        for slot, parameter in self._parameters.items():
            if slot in values:
                written[parameter.location] += _written(parameter, values[slot])
        headers = written["header"]
        if written["cookie"]:
            headers.append(("Cookie", styles.joined(written["cookie"], "; ")))
        return self._path.target(dict(written["path"]), styles.joined(written["query"])), headers

    def blank_path(self) -> str:
        """The path with the operator's values, and one that is in no route for each of the model's."""
        values = {
            each.name: _written(each, self._fixed[slot])[0][1] if slot in self._fixed else _BLANK
            for slot, each in self._parameters.items()
            if each.location == "path"
        }
        return self._path.target(values, "").partition("?")[0]

    def _add(self, parameter: Parameter, fixed: Fixed) -> None:
        name, location = parameter.name, parameter.location
        if self._is_set_elsewhere(parameter):
            return
        slot = Slot(
            name=name,
            location=location,
            schema=parameter.schema,
            required=parameter.required or location == "path",
            description=parameter.description,
            check=partial(self._check, parameter),
        )
        if name in fixed:
            self._fixed[slot] = fixed.value(name, parameter.schema, partial(_check_alone, parameter))
        elif location in ("query", "cookie") and self.is_operators(name, parameter.required):
            return
        else:
            if spreads(parameter.style) and not parameter.media_type:
                fixed.refuse_among(Shape(self._schemas, parameter.schema).properties, name)
            self.slots.append(slot)
        self._parameters[slot] = parameter

    def _is_set_elsewhere(self, parameter: Parameter) -> bool:
        name = parameter.name
        if parameter.location == "header":
            if not _HEADER_NAME.fullmatch(name):
                if parameter.required:
                    raise Unservable(f"it needs the header {name!r}, which is not a legal name")
                return True
            return is_own_header(name) or folded(name) in self._headers
        if parameter.location == "cookie":
            return name.lower() in self._cookies
        return parameter.location == "query" and name in self._path.query_names

    def _check(self, parameter: Parameter, value: Any) -> None:
        _check_alone(parameter, value)
        if isinstance(value, dict) and not parameter.media_type:
            others = [each.name for each in self._declared if each is not parameter]
            shape = Shape(self._schemas, parameter.schema)
            check_keys(parameter.name, value, parameter.style, shape, [*self.reserved, *others])


def _key_parameter(key: ApiKey) -> Parameter:
    return Parameter(
        name=key.name,
        location=key.location,
        required=True,
        description="",
        schema={"type": "string"},
        style=Style("simple" if key.location == "header" else "form", explode=False),
    )


def _check_alone(parameter: Parameter, value: Any) -> None:
    written = _written(parameter, value)
    if parameter.location == "path" and moves(written[0][1]):
        raise Invalid(CLIMBS)


def _written(parameter: Parameter, value: Any) -> list[styles.Pair]:
    name, style = parameter.name, parameter.style
    if value is None and not parameter.required and parameter.location != "path":
        return []
    if parameter.media_type:
        value = text_as(parameter.media_type, value)
    if parameter.location == "path":
        return [(name, styles.path_text(name, value, style))]
    if parameter.location == "query":
        return styles.query_pairs(name, value, style)
    if parameter.location == "cookie":
        return styles.pairs(name, value, style, styles.escaped_for_cookie)
    if is_json(parameter.media_type):
        value = styles.ascii_json(value)
    return [(name, styles.header_text(value, style))]


def _cookie_names(headers: dict[str, str]) -> list[str]:
    cookies = [
        each for name, value in headers.items() if name.lower() == "cookie" for each in value.split(";")
    ]
    return [each.partition("=")[0].strip().lower() for each in cookies if "=" in each]
