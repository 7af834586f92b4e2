"""A handler's arguments: their schema, and the check that turns JSON into keyword arguments."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

import pydantic

from . import _json
from ._errors import ToolError, invalid_argument
from ._handler import Handler
from ._schemas import SchemaGenerator, unsupported

# A schema error quotes the offending value, which may be megabytes long.
MAX_PROBLEM_CHARACTERS = 300


class TypedArguments:
    """Arguments described by the handler's type hints."""

    def __init__(self, handler: Handler, descriptions: Mapping[str, str]) -> None:
        # Fields get neutral names, so that a parameter can be called `schema`, `model_x` or `_x`.
        self._names = {f"plugbridge_{index}": p.name for index, p in enumerate(handler.parameters)}
        fields: dict[str, Any] = {
            field: (p.annotation, ... if p.default is p.empty else p.default)
            for field, p in zip(self._names, handler.parameters, strict=True)
        }
        config = pydantic.ConfigDict(
            extra="forbid",
            allow_inf_nan=False,
            # Nested dataclasses inherit this configuration, and keep their own names.
            alias_generator=lambda field: self._names.get(field, field),
        )
        try:
            self._model = pydantic.create_model("Arguments", __config__=config, **fields)
            self.schema = self._model.model_json_schema(schema_generator=SchemaGenerator)
        except (pydantic.PydanticUserError, NameError) as error:
            raise unsupported(handler.label, "a parameter's type", error) from None
        del self.schema["title"]
        for field, name in self._names.items():
            published = self.schema["properties"].get(self._model.model_fields[field].alias)
            if published is not None and name in descriptions:
                published.setdefault("description", descriptions[name])

    def bind(self, arguments_json: str) -> dict[str, Any]:
        # pydantic's own parser takes NaN, but only its JSON mode fills strict models from JSON.
        _parse(arguments_json)
        try:
            values = vars(self._model.model_validate_json(arguments_json or "{}"))
        except pydantic.ValidationError as error:
            problems = error.errors(include_url=False, include_input=False, include_context=False)
            raise invalid_argument([(list(p["loc"]), p["msg"]) for p in problems]) from None
        return {name: values[field] for field, name in self._names.items()}


class RawArguments:
    """Arguments described by an explicit schema, which the handler takes as one dict."""

    def __init__(self, handler: Handler, schema: Mapping[str, Any]) -> None:
        if not handler.parameters or any(p.default is p.empty for p in handler.parameters[1:]):
            raise TypeError(
                f"{handler.label}: with input_schema, the handler takes the argument dict "
                "and, if it wants, a parameter of type Context"
            )
        self.schema = dict(schema)
        self._name = handler.parameters[0].name

    @cached_property
    def _validator(self) -> Any:
        # Made at the first call, so that one bad schema does not take the other tools with it.
        import jsonschema_rs

        return jsonschema_rs.validator_for(self.schema, retriever=_refuse_to_fetch)

    def bind(self, arguments_json: str) -> dict[str, Any]:
        arguments = _parse(arguments_json)
        if not self._validator.is_valid(arguments):
            errors = self._validator.iter_errors(arguments)
            raise invalid_argument([(e.instance_path, e.message[:MAX_PROBLEM_CHARACTERS]) for e in errors])
        return {self._name: arguments}


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError(f"a schema cannot refer to {uri}; put the definition under $defs")


def _parse(arguments_json: str) -> dict[str, Any]:
    try:
        arguments = _json.loads(arguments_json or "{}")
    except ValueError as error:
        raise ToolError(f"The arguments are not valid JSON: {error}", code="invalid_argument") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object.", code="invalid_argument")
    return arguments
