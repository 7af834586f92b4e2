"""Which methods become tools, under what names and with what hints."""

from collections import Counter
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from functools import partial

from google.api import annotations_pb2
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions

from plugbridge.adapters.grpc.descriptors import Descriptors
from plugbridge.adapters.grpc.settings import Settings
from plugbridge.adapters.selection import report, selected, snake_case
from plugbridge.adapters.settings import MAX_SHOWN, Unusable


def path_of(method: MethodDescriptor) -> str:
    return f"{method.containing_service.full_name}/{method.name}"


def choose(
    descriptors: Descriptors, settings: Settings, leave_out: Callable[[str, str], None]
) -> dict[str, MethodDescriptor]:
    """By the names of their tools. `leave_out` takes a method's or a service's full name, and a reason."""
    offered: dict[str, MethodDescriptor] = {}
    problems: dict[str, str] = {}
    for service in sorted(descriptors.services):
        if any(fnmatchcase(service, each.removeprefix("/").partition("/")[0]) for each in settings.include):
            try:
                offered |= {path_of(method): method for method in descriptors.service(service).methods}
            except Unusable as problem:
                problems[service] = str(problem)
    chosen = []
    for path in sorted(selected(settings, partial(_matching, offered), "method", "*/Delete*")):
        if offered[path].client_streaming and not settings.collect:
            problems[path] = "it takes a stream of requests; set `collect` to send it one"
        else:
            chosen.append(offered[path])
    if not chosen:
        # No manifest will carry them.
        for name, reason in problems.items():
            report(f"{name} is left out: {reason}")
        services = ", ".join(sorted(descriptors.services)[:MAX_SHOWN]) or "none"
        raise Unusable(
            f'no method is left to serve; `include` takes "package.Service/Get*". The services: {services}'
        )
    for name, reason in problems.items():
        leave_out(name, reason)
    return _named(chosen, leave_out)


def hints(method: MethodDescriptor) -> dict[str, bool]:
    # Parsed again, now that the annotation's extension is known.
    options = MethodOptions.FromString(method.GetOptions().SerializeToString())
    if (
        options.idempotency_level == MethodOptions.NO_SIDE_EFFECTS
        or options.Extensions[annotations_pb2.http].get
    ):
        return {"read_only": True}
    return {"idempotent": True} if options.idempotency_level == MethodOptions.IDEMPOTENT else {}


def _matching(paths: Collection[str], pattern: str) -> set[str]:
    pattern = pattern.removeprefix("/")
    return {path for path in paths if fnmatchcase(path, pattern if "/" in pattern else f"{pattern}/*")}


def _named(
    methods: list[MethodDescriptor], leave_out: Callable[[str, str], None]
) -> dict[str, MethodDescriptor]:
    """Each gets its shortest name that no other has: alone, with its service, or with its package."""
    choices = [
        [
            snake_case(name)
            for name in (each.name, f"{each.containing_service.name}.{each.name}", each.full_name)
        ]
        for each in methods
    ]
    uses = Counter(name for names in choices for name in set(names))
    named: dict[str, MethodDescriptor] = {}
    for method, names in zip(methods, choices, strict=True):
        name = next((name for name in names if uses[name] == 1), names[-1])
        if named.setdefault(name, method) is not method:
            leave_out(path_of(method), f"{path_of(named[name])} has the same name, {name}")
    return named
