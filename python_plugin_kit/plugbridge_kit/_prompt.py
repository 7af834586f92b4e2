"""A prompt: messages that a person can pick in the client and fill in."""

from collections.abc import Callable
from typing import Any

from plugbridge_proto.v1 import plugin_pb2 as pb

from . import _docstrings, _encoding, _json
from ._arguments import TypedArguments
from ._call import Call
from ._completion import Completers, Sources
from ._handler import Handler


class Prompt:
    kind = "prompt"

    def __init__(
        self, name: str, function: Callable[..., Any], title: str, description: str | None, complete: Sources
    ) -> None:
        self.name = name
        self._handler = handler = Handler(function, f'prompt "{name}"')
        if handler.is_generator:
            raise TypeError(f"{handler.label}: a prompt cannot stream; return its messages")
        summary, described = _docstrings.parse(handler.docstring)
        self._arguments = TypedArguments(handler, described)
        self._required = {p.name for p in handler.parameters if p.default is p.empty}
        self.completers = Completers(name, handler, complete)
        self._described = pb.Prompt(
            name=name,
            title=title,
            description=_json.clean(summary if description is None else description),
            arguments=[
                pb.PromptArgument(
                    name=key, description=schema.get("description"), required=key in self._required
                )
                for key, schema in self._arguments.schema["properties"].items()
            ],
        )

    def describe(self, catalog: pb.DescribeResponse) -> None:
        catalog.prompts.append(self._described)
        catalog.completions |= bool(self.completers)

    async def run(self, call: Call) -> pb.CallResult:
        # Clients send an empty string for a blank that was left unfilled.
        given = {
            key: text for key, text in call.request.prompt.arguments.items() if text or key in self._required
        }
        arguments = await self._arguments.bind(call, _json.dumps_plain(given))
        return _encoding.prompt_result(await self._handler.run(call, arguments))
