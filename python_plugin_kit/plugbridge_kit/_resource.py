"""A resource: something that a client can read, or a template for many such things."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from plugbridge_proto.v1 import plugin_pb2 as pb

from . import _docstrings, _encoding, _json
from ._arguments import TypedArguments
from ._call import Call
from ._completion import Completers, Sources
from ._handler import Handler

_VARIABLE = re.compile(r"\{(\+?)([A-Za-z_][A-Za-z0-9_]*)\}")


class Resource:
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
    ) -> None:
        self.name = uri
        self._handler = Handler(function, f'resource "{uri}"')
        _check(uri, self._handler)
        self._arguments = TypedArguments(self._handler, {})
        self.completers = Completers(uri, self._handler, complete)
        if description is None:
            description, _ = _docstrings.parse(self._handler.docstring)
        self._described = pb.Resource(
            uri=uri,
            name=name,
            title=title,
            description=_json.clean(description),
            mime_type=mime_type,
            meta_json=_json.dumps(dict(meta)) if meta else "",
            cache_ttl=_encoding.duration(cache_ttl),
        )

    def describe(self, catalog: pb.DescribeResponse) -> None:
        catalog.resources.append(self._described)
        catalog.completions |= bool(self.completers)

    async def run(self, call: Call) -> pb.CallResult:
        arguments = await self._arguments.bind(call, _json.dumps_plain(dict(call.request.resource.variables)))
        return _encoding.resource_result(await self._handler.run(call, arguments), self._described.mime_type)


def match(template: str, uri: str) -> dict[str, str] | None:
    """The template's variables in this URI, percent-decoded; None if it does not fit."""
    pattern, end = "", 0
    for variable in _VARIABLE.finditer(template):
        pattern += re.escape(template[end : variable.start()])
        pattern += f"(?P<{variable[2]}>{'.+' if variable[1] else '[^/]+'})"
        end = variable.end()
    found = re.fullmatch(pattern + re.escape(template[end:]), uri)
    return None if found is None else {name: unquote(value) for name, value in found.groupdict().items()}


def _check(uri: str, handler: Handler) -> None:
    label = handler.label
    if handler.is_generator:
        raise TypeError(f"{label}: a resource cannot stream; return its body")
    found = list(_VARIABLE.finditer(uri))
    if re.search("[{}]", _VARIABLE.sub("", uri)) or any(v[1] and v.end() < len(uri) for v in found):
        raise ValueError(
            f"{label}: a template has {{x}} for one path segment, and a final {{+x}} for the rest"
        )
    variables = [variable[2] for variable in found]
    if len(set(variables)) < len(variables):
        raise ValueError(f"{label}: a variable appears twice; give each its own name")
    if missing := set(variables) - {p.name for p in handler.parameters}:
        raise TypeError(
            f"{label}: the function has no parameter for {{{min(missing)}}}; add one of that name"
        )
    if unfilled := {p.name for p in handler.parameters if p.default is p.empty} - set(variables):
        name = min(unfilled)
        raise TypeError(f"{label}: nothing fills the parameter {name}; add {{{name}}} to the URI")
