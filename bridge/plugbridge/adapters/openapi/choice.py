"""Which operations become tools."""

import re
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase

from plugbridge.adapters.openapi.base_path import base_path
from plugbridge.adapters.openapi.document import Document
from plugbridge.adapters.openapi.listing import Listed, listed
from plugbridge.adapters.openapi.names import named
from plugbridge.adapters.openapi.operation import Operation, Unservable
from plugbridge.adapters.openapi.operations import operation_of
from plugbridge.adapters.openapi.routes import Routes
from plugbridge.adapters.openapi.settings import Settings
from plugbridge.adapters.selection import report, selected
from plugbridge.adapters.settings import MAX_SHOWN, Unusable

_TAG = "tag:"
_ROUTE = re.compile(r"(?:(?P<method>[A-Za-z*]+) +)?(?P<path>[/*].*)")


def choose(
    document: Document, settings: Settings, leave_out: Callable[[str, str], None]
) -> dict[str, Operation]:
    """By the names of their tools. `leave_out` takes a name and a reason. Raises Unusable."""
    offered = named(listed(document), settings.name_length)

    def matching(pattern: str) -> set[str]:
        return {name for name, each in offered.items() if _matches(pattern, name, each)}

    names = selected(settings, matching, "operation", "DELETE /*")
    if not names:
        routes = ", ".join(each.route for each in list(offered.values())[:MAX_SHOWN]) or "none"
        raise Unusable(
            'no operation is left to serve; `include` takes operation ids, "GET /repos/*" and "tag:issue". '
            f"The document's first operations: {routes}"
        )
    chosen, problems, prefixes = {}, {}, set()
    for name in sorted(names):
        try:
            prefix = base_path(document, offered[name], settings.base_url)
            chosen[name] = operation_of(document, offered[name], prefix)
            prefixes.add(prefix)
        except Unservable as problem:
            problems[name] = f"{offered[name].route}: {problem}"
    if not chosen:
        raise Unusable(f"no included operation can be served. The first is {next(iter(problems.values()))}")
    for name, reason in problems.items():
        leave_out(name, reason)
    if added := ", ".join(sorted(prefixes - {""})[:MAX_SHOWN]):
        report(f'base_url has no path, so the document\'s is used: {added}. For none, end base_url with "/."')
    return chosen


def routes_of(document: Document, settings: Settings) -> Routes:
    """Of the operations that were not chosen too."""
    routes = Routes()
    for each in listed(document):
        with suppress(Unservable):  # With no base path, nobody knows where it is.
            routes.add(each.method, base_path(document, each, settings.base_url) + each.path)
    return routes


def _matches(pattern: str, name: str, operation: Listed) -> bool:
    if pattern.startswith(_TAG):
        return any(_is_like(tag, pattern.removeprefix(_TAG).strip()) for tag in operation.tags)
    route = _ROUTE.fullmatch(pattern)
    if route and (route["method"] or pattern.startswith("/")):
        # A path that cannot be read may have any method, and the operator should hear of it.
        has_method = not operation.method or fnmatchcase(operation.method, (route["method"] or "*").upper())
        if has_method and _is_like(operation.path, route["path"]):
            return True
    return _is_like(name, pattern) or bool(operation.id and _is_like(operation.id, pattern))


def _is_like(text: str, pattern: str) -> bool:
    """A name with brackets in it matches itself too."""
    return text == pattern or fnmatchcase(text, pattern)
