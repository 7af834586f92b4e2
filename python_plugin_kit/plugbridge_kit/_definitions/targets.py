"""What a call can address: a tool, a resource, a prompt, or the completion of an argument."""

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, cast

from plugbridge_kit._calls.call import Call
from plugbridge_kit._common.uri_template import Template
from plugbridge_kit._definitions.arguments import RawArguments, TypedArguments
from plugbridge_kit._definitions.callables import parameter_names
from plugbridge_kit._definitions.docstrings import parse_docstring
from plugbridge_kit._definitions.handler import Handler
from plugbridge_kit._definitions.schemas import output_of
from plugbridge_kit._validation import unions
from plugbridge_kit._values import encoding, jsontext
from plugbridge_kit._values.content import Annotations, Icon
from plugbridge_proto.v1 import plugin_pb2 as pb

Sources = Mapping[str, Iterable[str] | Callable[..., Any]] | None


class ToolOptions(TypedDict, total=False):
    """The keywords that `Plugin.tool` and `Plugin.add_tool` share."""

    title: str
    description: str
    timeout: float | None
    background: bool
    streaming: bool
    read_only: bool | None
    destructive: bool | None
    idempotent: bool | None
    open_world: bool | None
    input_schema: Mapping[str, Any] | None
    output_schema: Mapping[str, Any] | None
    meta: Mapping[str, Any] | None
    rate_limit: Mapping[str, str] | None
    icons: Sequence[Icon]
    credentials: Sequence[str]


_RATE = re.compile("[1-9][0-9]{0,8}/(second|minute|hour|day)")
_HINTS = ("read_only", "destructive", "idempotent", "open_world")


class Tool:
    """A function that a model can call."""

    kind = "tool"

    def __init__(self, name: str, function: Callable[..., Any], options: ToolOptions) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a tool needs a name, not {name!r}; write plugin.add_tool(name, handler)")
        label = f'tool "{name}"'
        unknown = options.keys() - ToolOptions.__annotations__.keys()
        if unknown:
            known = ", ".join(ToolOptions.__annotations__)
            raise TypeError(f"{label}: unknown option {min(unknown)}; the options are {known}")
        timeout = options.get("timeout")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise ValueError(f"{label}: timeout must be a positive number of seconds, not {timeout!r}")
        background = options.get("background", False)
        if not isinstance(background, bool):
            raise TypeError(f"{label}: background must be True or False, not {background!r}")

        rates = _checked_rates(options.get("rate_limit"), label)

        self.name = name
        self.credentials = _checked_credentials(options.get("credentials", ()), label)
        self._handler = handler = Handler(function, label)
        description, parameters = parse_docstring(handler.docstring, parameter_names(function))
        schema = options.get("input_schema")
        self._arguments = (
            TypedArguments(handler, parameters) if schema is None else RawArguments(handler, schema)
        )
        output_schema = options.get("output_schema")
        self._dump: Callable[[object], str] | None = None
        self._dump_may_be_costly = False
        if output_schema is not None:
            self._dump = jsontext.dumps
        else:
            output = output_of(handler)
            if output:
                output_schema, self._dump, self._dump_may_be_costly = output

        hints: dict[str, Any] = {hint: options.get(hint) for hint in _HINTS if options.get(hint) is not None}
        self._described = pb.Tool(
            name=name,
            title=options.get("title", ""),
            description=jsontext.clean(options.get("description", description)),
            input_schema_json=jsontext.dumps(self._arguments.schema),
            output_schema_json="" if output_schema is None else jsontext.dumps(dict(output_schema)),
            streaming=handler.is_generator or options.get("streaming", bool(handler.injected)),
            timeout=encoding.duration(timeout),
            background=background,
            hints=pb.ToolHints(**hints) if hints else None,
            meta_json=encoding.meta_json(options.get("meta")),
            icons=encoding.icons(options.get("icons", ())),
            rate_limit=pb.RateLimit(**rates) if rates else None,
            credentials=self.credentials,
        )

    def describe(self, catalog: pb.DescribeResponse) -> None:
        catalog.tools.append(self._described)

    async def run(self, call: Call) -> pb.CallResult:
        arguments = await self._arguments.bind(call, call.request.tool.arguments_json)
        returned = await self._handler.run(call, arguments)
        if call.cancelled or (returned is None and self._handler.is_generator):
            return pb.CallResult()
        if not self._dump_may_be_costly:
            return encoding.tool_result(returned, self._dump)
        try:
            return await unions.run(call, lambda: encoding.tool_result(returned, self._dump))
        except unions.TooCostly:  # The call has stopped, and has its outcome already.
            return pb.CallResult()


def _checked_rates(given: Mapping[str, str] | str | None, label: str) -> dict[str, str]:
    if not isinstance(given, str):
        rates = dict(given or {})
        if all(key in ("per_tenant", "per_user") and _RATE.fullmatch(str(rates[key])) for key in rates):
            return rates
    raise ValueError(f'{label}: write rate_limit={{"per_tenant": "60/minute", "per_user": "1/second"}}')


def _checked_credentials(names: Sequence[str], label: str) -> Sequence[str]:
    if isinstance(names, str | Mapping) or not all(isinstance(name, str) and name for name in names):
        raise TypeError(f'{label}: credentials is a list of names, as in credentials=["forge"]')
    return list(dict.fromkeys(names))


class Resource:
    """Something that a client can read, or a template for many such things."""

    kind = "resource"

    def __init__(
        self,
        uri: str,
        function: Callable[..., Any],
        *,
        name: str,
        title: str,
        description: str | None,
        mime_type: str,
        meta: Mapping[str, Any] | None,
        cache_ttl: float | None,
        complete: Sources,
        icons: Sequence[Icon],
        annotations: Annotations | None,
        size: int | None,
        listed: bool,
        unchecked_variables: Sequence[str],
        credentials: Sequence[str],
    ) -> None:
        self.name = uri
        self._handler = Handler(function, f'resource "{uri}"')
        template = _checked_template(uri, self._handler)
        _check_exemptions(unchecked_variables, template, self._handler.label)
        self._exploded = {each.name for each in template.variables if each.exploded}
        self._arguments = TypedArguments(self._handler, {})
        self.credentials = _checked_credentials(credentials, self._handler.label)
        self.completers = Completers(uri, self._handler, complete, self.credentials)
        if description is None:
            description, _ = parse_docstring(self._handler.docstring, parameter_names(function))
        self._described = pb.Resource(
            uri=uri,
            name=name,
            title=title,
            description=jsontext.clean(description),
            mime_type=mime_type,
            meta_json=encoding.meta_json(meta),
            icons=encoding.icons(icons),
            annotations=encoding.annotations(annotations),
            size=size,
            unlisted=not listed,
            unchecked_variables=unchecked_variables,
            cache_ttl=encoding.duration(cache_ttl),
            credentials=self.credentials,
        )

    def describe(self, catalog: pb.DescribeResponse) -> None:
        catalog.resources.append(self._described)
        catalog.completions |= bool(self.completers)

    async def run(self, call: Call) -> pb.CallResult:
        variables = {
            name: jsontext.loads(text) if name in self._exploded else text
            for name, text in call.request.resource.variables.items()
        }
        arguments = await self._arguments.bind(call, jsontext.dumps_plain(variables))
        return encoding.resource_result(await self._handler.run(call, arguments), self._described.mime_type)


def _checked_template(uri: str, handler: Handler) -> Template:
    label = handler.label
    if handler.is_generator:
        raise TypeError(f"{label}: a resource cannot stream; return its body")
    try:
        template = Template(uri)
    except ValueError as error:
        raise ValueError(f"{label}: {error}") from None
    variables = {each.name for each in template.variables}
    missing = variables - {p.name for p in handler.parameters}
    if missing:
        raise TypeError(
            f"{label}: the function has no parameter for {{{min(missing)}}}; add one of that name"
        )
    always_given = {each.name for each in template.variables if not each.optional}
    unfilled = {p.name for p in handler.parameters if p.default is p.empty} - always_given
    if unfilled:
        name = min(unfilled)
        if name in variables:
            raise TypeError(f"{label}: a URI may leave out {name}; give that parameter a default")
        raise TypeError(f"{label}: nothing fills the parameter {name}; add {{{name}}} to the URI")
    return template


def _check_exemptions(names: Sequence[str], template: Template, label: str) -> None:
    if isinstance(names, str):
        raise TypeError(f'{label}: write unchecked_variables=["{names}"], not one string')
    unknown = set(names) - {each.name for each in template.variables}
    if unknown:
        raise ValueError(f"{label}: unchecked_variables names {min(unknown)}, which is not in the URI")


class Prompt:
    """Messages that a person can pick in the client and fill in."""

    kind = "prompt"

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        title: str,
        description: str | None,
        complete: Sources,
        icons: Sequence[Icon],
        meta: Mapping[str, Any] | None,
        credentials: Sequence[str],
    ) -> None:
        if not name:
            raise TypeError("a prompt needs a name; write plugin.prompt(name=...)(handler)")
        self.name = name
        self._handler = handler = Handler(function, f'prompt "{name}"')
        if handler.is_generator:
            raise TypeError(f"{handler.label}: a prompt cannot stream; return its messages")
        summary, described = parse_docstring(handler.docstring, parameter_names(function))
        self._arguments = TypedArguments(handler, described)
        schema = self._arguments.schema
        self._required = set(schema.get("required", ()))
        self._written_as_json = {
            key
            for key, each in schema["properties"].items()
            if not _allows_text(each, schema.get("$defs", {}))
        }
        self.credentials = _checked_credentials(credentials, handler.label)
        self.completers = Completers(name, handler, complete, self.credentials)
        self._described = pb.Prompt(
            name=name,
            title=title,
            description=jsontext.clean(summary if description is None else description),
            arguments=[
                pb.PromptArgument(
                    name=key, description=each.get("description"), required=key in self._required
                )
                for key, each in schema["properties"].items()
            ],
            icons=encoding.icons(icons),
            meta_json=encoding.meta_json(meta),
            credentials=self.credentials,
        )

    def describe(self, catalog: pb.DescribeResponse) -> None:
        catalog.prompts.append(self._described)
        catalog.completions |= bool(self.completers)

    async def run(self, call: Call) -> pb.CallResult:
        # Clients send an empty string for a blank that was left unfilled.
        given: dict[str, Any] = {
            key: text for key, text in call.request.prompt.arguments.items() if text or key in self._required
        }
        # MCP sends every argument as text. What is not JSON is left for the check to convert or refuse.
        for key in self._written_as_json & given.keys():
            with contextlib.suppress(ValueError):
                given[key] = jsontext.loads(given[key])
        arguments = await self._arguments.bind(call, jsontext.dumps_plain(given))
        return encoding.prompt_result(await self._handler.run(call, arguments))


def _allows_text(schema: dict[str, Any], definitions: dict[str, Any]) -> bool:
    if "$ref" in schema:
        # A definition is followed once, since it may refer to itself.
        others = dict(definitions)
        return _allows_text(others.pop(schema["$ref"].rpartition("/")[2], {}), others)
    for keyword in ("anyOf", "oneOf", "allOf"):
        if keyword in schema:
            return any(_allows_text(member, definitions) for member in schema[keyword])
    if "enum" in schema:
        return any(isinstance(choice, str) for choice in schema["enum"])
    return "string" in schema.get("type", "string")


class Completers:
    """Suggestions for a prompt's arguments or a template's variables."""

    kind = "completion"

    def __init__(self, name: str, owner: Handler, sources: Sources, credentials: Sequence[str]) -> None:
        self.name = name
        self.credentials = credentials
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
        return pb.CallResult(value_json=jsontext.dumps([str(value) for value in values]))
