"""A tool: a function that a model can call."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from plugbridge_proto.v1 import plugin_pb2 as pb

from . import _docstrings, _encoding, _json, _unions
from ._arguments import RawArguments, TypedArguments
from ._call import Call
from ._handler import Handler
from ._schemas import output_of


class ToolOptions(TypedDict, total=False):
    """The keywords that `Plugin.tool` and `Plugin.add_tool` share."""

    title: str
    description: str
    timeout: float | None
    read_only: bool | None
    destructive: bool | None
    idempotent: bool | None
    open_world: bool | None
    input_schema: Mapping[str, Any] | None
    output_schema: Mapping[str, Any] | None
    meta: Mapping[str, Any] | None
    rate_limit: Mapping[str, str] | None


_RATE = re.compile("[1-9][0-9]{0,8}/(second|minute|hour|day)")
_HINTS = ("read_only", "destructive", "idempotent", "open_world")


class Tool:
    kind = "tool"

    def __init__(self, name: str, function: Callable[..., Any], options: ToolOptions) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a tool needs a name, not {name!r}")
        label = f'tool "{name}"'
        if unknown := options.keys() - ToolOptions.__annotations__.keys():
            known = ", ".join(ToolOptions.__annotations__)
            raise TypeError(f"{label}: unknown option {min(unknown)}; the options are {known}")
        timeout = options.get("timeout")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise ValueError(f"{label}: timeout must be a positive number of seconds, not {timeout!r}")

        rates = _checked_rates(options.get("rate_limit"), label)

        self.name = name
        self._handler = handler = Handler(function, label)
        description, parameters = _docstrings.parse(handler.docstring)
        schema = options.get("input_schema")
        self._arguments = (
            TypedArguments(handler, parameters) if schema is None else RawArguments(handler, schema)
        )
        output_schema = options.get("output_schema")
        self._dump: Callable[[object], str] | None = None
        self._dump_may_be_costly = False
        if output_schema is not None:
            self._dump = _json.dumps
        elif output := output_of(handler):
            output_schema, self._dump, self._dump_may_be_costly = output

        hints: dict[str, Any] = {hint: options.get(hint) for hint in _HINTS if options.get(hint) is not None}
        meta = options.get("meta")
        self._described = pb.Tool(
            name=name,
            title=options.get("title", ""),
            description=_json.clean(options.get("description", description)),
            input_schema_json=_json.dumps(self._arguments.schema),
            output_schema_json="" if output_schema is None else _json.dumps(dict(output_schema)),
            streaming=handler.is_generator or bool(handler.injected),
            timeout=_encoding.duration(timeout),
            hints=pb.ToolHints(**hints) if hints else None,
            meta_json=_json.dumps(dict(meta)) if meta else "",
            rate_limit=pb.RateLimit(**rates) if rates else None,
        )

    def describe(self, catalog: pb.DescribeResponse) -> None:
        catalog.tools.append(self._described)

    async def run(self, call: Call) -> pb.CallResult:
        arguments = await self._arguments.bind(call, call.request.tool.arguments_json)
        returned = await self._handler.run(call, arguments)
        if call.cancelled or (returned is None and self._handler.is_generator):
            return pb.CallResult()
        if not self._dump_may_be_costly:
            return _encoding.tool_result(returned, self._dump)
        try:
            return await _unions.run(call, lambda: _encoding.tool_result(returned, self._dump))
        except _unions.TooCostly:  # The call has stopped, and has its outcome already.
            return pb.CallResult()


def _checked_rates(given: Mapping[str, str] | str | None, label: str) -> dict[str, str]:
    if not isinstance(given, str):
        rates = dict(given or {})
        if all(key in ("per_tenant", "per_user") and _RATE.fullmatch(str(rates[key])) for key in rates):
            return rates
    raise ValueError(f'{label}: write rate_limit={{"per_tenant": "60/minute", "per_user": "1/second"}}')
