"""Suggestions for a prompt's arguments and a template's variables."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

from plugbridge_proto.v1 import plugin_pb2 as pb

from . import _json
from ._call import Call
from ._handler import Handler

Sources = Mapping[str, Iterable[str] | Callable[..., Any]] | None


class Completers:
    kind = "completion"

    def __init__(self, name: str, owner: Handler, sources: Sources) -> None:
        self.name = name
        self._sources: dict[str, Handler | list[str]] = {}
        for argument, source in (sources or {}).items():
            label = f"{owner.label}, completing {argument}"
            if argument not in {parameter.name for parameter in owner.parameters}:
                raise TypeError(f"{label}: the function has no such parameter")
            if callable(source):
                self._sources[argument] = handler = Handler(source, label)
                if handler.is_generator or not handler.parameters:
                    raise TypeError(f"{label}: the function takes the text typed so far, and returns a list")
            elif isinstance(source, str):
                raise TypeError(f"{label}: give a list of values or a function, not one string")
            else:
                self._sources[argument] = list(map(str, source))

    def __bool__(self) -> bool:
        return bool(self._sources)

    async def run(self, call: Call) -> pb.CallResult:
        query = call.request.completion
        source = self._sources.get(query.argument, [])
        if isinstance(source, Handler):
            typed, *others = source.parameters
            chosen = {
                p.name: query.other_arguments.get(p.name, "" if p.default is p.empty else p.default)
                for p in others
            }
            values = cast(Iterable[object], await source.run(call, {typed.name: query.value, **chosen}) or ())
        else:
            values = [value for value in source if value.casefold().startswith(query.value.casefold())]
        return pb.CallResult(value_json=_json.dumps([str(value) for value in values]))
