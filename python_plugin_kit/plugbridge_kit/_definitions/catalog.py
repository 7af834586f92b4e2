"""All that a plugin offers, as Describe lists it and as calls look it up."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from typing import Protocol, cast

from plugbridge_kit._calls.call import Call
from plugbridge_kit._definitions.targets import Prompt, Resource
from plugbridge_kit._definitions.unservable import Unservable
from plugbridge_kit._values.jsontext import clean
from plugbridge_proto.v1 import plugin_pb2 as pb

# For each kind of target in InvokeRequest, the field of its message that names it.
_NAME_FIELDS = {"tool": "name", "resource": "uri", "prompt": "name"}


class Target(Protocol):
    """Something that a call can address."""

    kind: str
    name: str
    credentials: Sequence[str]

    async def run(self, call: Call) -> pb.CallResult: ...


class Listed(Target, Protocol):
    def describe(self, catalog: pb.DescribeResponse) -> None: ...


class UnknownTarget(LookupError):
    """The request names something that this plugin does not have."""


class _LeftOut:
    """Keeps the place of a definition that cannot be served."""

    def __init__(self, kind: str, name: str, reason: str) -> None:
        self.kind, self.name, self.reason = kind, name, reason

    def describe(self, catalog: pb.DescribeResponse) -> None:
        catalog.left_out.add(kind=self.kind, name=self.name, reason=self.reason)


class Catalog:
    def __init__(self, header: pb.DescribeResponse) -> None:
        self.header = header
        self._targets: dict[tuple[str, str], Listed | _LeftOut] = {}
        # Handlers may change the catalog from their threads while the loop describes it.
        self._lock = threading.Lock()
        self._described: pb.DescribeResponse | None = None
        self.changed = False
        """Whether the next Describe will differ from one that was sent."""

    def add(self, kind: str, name: str, define: Callable[[], Listed]) -> None:
        target: Listed | _LeftOut
        try:
            target = define()
        except Unservable as reason:
            target = _LeftOut(kind, name, str(reason))
        self._keep(target)

    def leave_out(self, kind: str, name: str, reason: str) -> None:
        self._keep(_LeftOut(kind, clean(name), clean(reason)))

    def _keep(self, target: Listed | _LeftOut) -> None:
        with self._lock:
            if self._targets.setdefault((target.kind, target.name), target) is not target:
                raise ValueError(f'{target.kind} "{target.name}" is defined twice; rename one of the two')
            self._forget_description()

    def remove(self, kind: str, name: str) -> None:
        with self._lock:
            if self._targets.pop((kind, name), None) is None:
                raise LookupError(f'there is no {kind} "{name}" to remove')
            self._forget_description()

    def left_out(self) -> list[str]:
        """A sentence for each."""
        with self._lock:
            found = [each for each in self._targets.values() if isinstance(each, _LeftOut)]
        return [f'{each.kind} "{each.name}" is left out: {each.reason}' for each in found]

    def report(self, problems: Sequence[pb.SettingsProblem]) -> None:
        with self._lock:
            if list(problems) != list(self.header.settings_problems):
                del self.header.settings_problems[:]
                self.header.settings_problems.extend(problems)
                self._forget_description()

    def _forget_description(self) -> None:
        self.changed |= self._described is not None
        self._described = None

    def find(self, request: pb.InvokeRequest) -> Target:
        kind = request.WhichOneof("target")
        if kind == "completion":
            query = request.completion
            if query.prompt_name:
                owner = self._named("prompt", query.prompt_name)
            else:
                owner = self._named("resource", query.resource_uri)
            return cast(Prompt | Resource, owner).completers
        if kind is None or kind not in _NAME_FIELDS:
            raise UnknownTarget(f'plugin "{self.header.name}" does not serve this kind of target')
        return self._named(kind, getattr(getattr(request, kind), _NAME_FIELDS[kind]))

    def _named(self, kind: str, name: str) -> Listed:
        target = self._targets.get((kind, name))
        if target is None or isinstance(target, _LeftOut):
            raise UnknownTarget(f'plugin "{self.header.name}" has no {kind} {name!r}')
        return target

    def describe(self, known_revision: str = "") -> pb.DescribeResponse:
        with self._lock:
            described = self._described
            if described is None:
                described = pb.DescribeResponse()
                described.CopyFrom(self.header)
                for target in self._targets.values():
                    target.describe(described)
                described.revision = hashlib.sha256(
                    described.SerializeToString(deterministic=True)
                ).hexdigest()
                self._described, self.changed = described, False
        if known_revision == described.revision:
            return pb.DescribeResponse(revision=known_revision)
        return described
