"""What a caller's toolsets and scopes let them learn of the bridge's state."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from plugbridge.config import Config
from plugbridge.config.access import ADMIN_SCOPE, METRICS_SCOPE
from plugbridge.config.lock import Key
from plugbridge.core.call import Caller
from plugbridge.plugins.instance import Instance
from plugbridge.plugins.registry import Registry
from plugbridge.plugins.status import instances_of
from plugbridge.telemetry.records import PRIVATE

# In place of why a load failed, which names files, plugins and their settings.
IN_THE_LOG = "the bridge's log says why"


class Sight:
    """A caller sees what they may use. An operator needs no scopes for that, but is held to toolsets.

    An operator's figures count every instance, and anyone else's only their own. Whose the other instances
    are is shown only to an admin or a monitor who is not confined.
    """

    def __init__(
        self,
        caller: Caller,
        config: Config,
        registry: Registry,
        status: Callable[[Caller | None], list[dict[str, Any]]],
    ) -> None:
        """`status` gives every plugin's, for one caller's instances or for all."""
        has_scope = ADMIN_SCOPE in caller.scopes or METRICS_SCOPE in caller.scopes
        self.is_operator = config.auth is None or has_scope
        self.sees_all = self.is_operator and caller.view is None
        self._sees_owners = self.sees_all and has_scope
        self._config = config
        self._registry = registry
        self._catalog = catalog = registry.catalog
        self._status = status
        self._caller = replace(caller, unrestricted=self.is_operator)
        usable = [each for each in catalog.published if self._caller.may_use(each)]
        self._names = {each.name for each in usable}
        self._plugins = {each.plugin for each in usable}

    def has_name(self, name: str) -> bool:
        return self.sees_all or name in self._names

    def has_plugin(self, id: str) -> bool:
        if self.sees_all or id in self._plugins:
            return True
        # One that has never started has published nothing, and its users need to learn why.
        config = self._config.plugins.get(id)
        if config is None or self._caller.view or self._catalog.has_heard_from(id):
            return False
        return self._caller.has(config.scopes) and not config.hidden

    def instances(self, id: str) -> list[Instance]:
        """Those of a plugin that may be listed, with their owners."""
        instances = instances_of(self._registry.plugins[id], None if self._sees_owners else self._caller)
        return [each for each in instances if not each.only_describes]

    def status(self) -> list[dict[str, Any]]:
        plugins = self._status(None if self.is_operator else self._caller)
        for plugin in plugins:
            if not self.sees_all:
                plugin["sandbox"] = None  # A refused host may come from anyone's call.
                plugin["package"] = None
            plugin["open_breakers"] = [
                each for each in plugin["open_breakers"] if self.has_name(each["name"])
            ]
            for breaker in plugin["open_breakers"]:
                if plugin["max_instances"] and breaker["name"] not in self._names:
                    breaker["name"] = PRIVATE  # Only some owner's instance offers it.
            plugin["withheld"] = [
                each
                for each in plugin["withheld"]
                if self._catalog.is_withheld_from(self._caller, Key(plugin["id"], each["kind"], each["name"]))
            ]
        return [plugin for plugin in plugins if self.has_plugin(plugin["id"]) or plugin["withheld"]]


SightOf = Callable[[Caller], Sight]
