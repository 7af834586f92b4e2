"""Which methods become tools, under what names and with what hints."""

import re
import sys
from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase

from google.api import annotations_pb2
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions

from plugbridge.adapters.grpc.descriptors import Descriptors
from plugbridge.adapters.grpc.settings import Settings
from plugbridge.adapters.settings import MAX_SHOWN, Unusable

# Between a lower-case letter or a digit and a capital, and before the last capital of an acronym.
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|\.")


def path_of(method: MethodDescriptor) -> str:
    return f"{method.containing_service.full_name}/{method.name}"


def choose(descriptors: Descriptors, settings: Settings) -> dict[str, MethodDescriptor]:
    """By the names of their tools. What is left out is reported on stderr, with the reason."""
    offered: dict[str, MethodDescriptor] = {}
    for service in sorted(descriptors.services):
        if any(fnmatchcase(service, each.removeprefix("/").partition("/")[0]) for each in settings.include):
            try:
                offered |= {path_of(method): method for method in descriptors.service(service).methods}
            except Unusable as problem:
                _report(f"{service} is left out: {problem}")
    chosen = []
    for path in _selected(offered, settings):
        if offered[path].client_streaming and not settings.collect:
            _report(f"{path} is left out: it takes a stream of requests; set `collect` to send it one")
        else:
            chosen.append(offered[path])
    if not chosen:
        services = ", ".join(sorted(descriptors.services)[:MAX_SHOWN]) or "none"
        raise Unusable(
            f'no method is left to serve; `include` takes "package.Service/Get*". The services: {services}'
        )
    return _named(chosen)


def hints(method: MethodDescriptor) -> dict[str, bool]:
    # Parsed again, now that the annotation's extension is known.
    options = MethodOptions.FromString(method.GetOptions().SerializeToString())
    if (
        options.idempotency_level == MethodOptions.NO_SIDE_EFFECTS
        or options.Extensions[annotations_pb2.http].get
    ):
        return {"read_only": True}
    return {"idempotent": True} if options.idempotency_level == MethodOptions.IDEMPOTENT else {}


def _selected(paths: Collection[str], settings: Settings) -> list[str]:
    selected: set[str] = set()
    for pattern in settings.include:
        if not (matches := _matching(paths, pattern)):
            _report(f'"{pattern}" in `include` matches no method')
        selected |= matches
    for pattern in settings.exclude if selected else ():
        # A misspelt one would serve what the operator meant to hide.
        if not (matches := _matching(paths, pattern)):
            raise Unusable(
                f'"{pattern}" in `exclude` matches no method; remove it, or write it like "*/Delete*"'
            )
        selected -= matches
    return sorted(selected)


def _matching(paths: Collection[str], pattern: str) -> set[str]:
    pattern = pattern.removeprefix("/")
    return {path for path in paths if fnmatchcase(path, pattern if "/" in pattern else f"{pattern}/*")}


def _named(methods: list[MethodDescriptor]) -> dict[str, MethodDescriptor]:
    """Each gets its shortest name that no other has: alone, with its service, or with its package."""
    choices = [
        [
            _snake_case(name)
            for name in (each.name, f"{each.containing_service.name}.{each.name}", each.full_name)
        ]
        for each in methods
    ]
    uses = Counter(name for names in choices for name in set(names))
    named: dict[str, MethodDescriptor] = {}
    for method, names in zip(methods, choices, strict=True):
        name = next((name for name in names if uses[name] == 1), names[-1])
        if named.setdefault(name, method) is not method:
            _report(f"{path_of(method)} is left out: {path_of(named[name])} has the same name, {name}")
    return named


def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


def _report(line: str) -> None:
    print(line, file=sys.stderr)
