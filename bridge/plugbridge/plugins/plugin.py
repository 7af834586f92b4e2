"""One version of a plugin: what the operator configured, with its manifest. A reload makes another."""

from collections.abc import Awaitable, Callable

from plugbridge.core.call import Call
from plugbridge.core.concurrency import InFlight
from plugbridge.core.manifest import Manifest
from plugbridge.core.outcome import Outcome
from plugbridge.plugins.instance import Instance
from plugbridge.plugins.pool import Places
from plugbridge.plugins.replica import Blueprint


class Plugin:
    def __init__(self, blueprint: Blueprint, places: Places, on_manifest: Callable[["Plugin"], None]) -> None:
        """Nothing runs until its instance is started."""
        self.id, self.config, self.limits = blueprint.id, blueprint.config, blueprint.limits
        self.manifest: Manifest | None = None
        self.instance = Instance(blueprint, places, self._described)
        """The one that serves the whole bridge."""
        self.settled = self.instance.settled
        self.calls = InFlight()
        self.retired = False
        """Whether it only finishes the calls that it has."""
        self._on_manifest = on_manifest

    @property
    def problem(self) -> str:
        return self.instance.problem

    @property
    def diagnosis(self) -> str:
        return self.instance.diagnosis

    @property
    def viable(self) -> bool:
        """Whether it serves, or has served and is only restarting."""
        return bool(self.instance.pool.replicas or (self.manifest and self.instance.is_restarting))

    def invoke(self, call: Call) -> Awaitable[Outcome]:
        """Passes the call to the instance that serves its caller."""
        return self.instance.pool.invoke(call)

    def probe(self) -> None:
        for replica in self.instance.pool.replicas:
            replica.probe_soon()

    def _described(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._on_manifest(self)
