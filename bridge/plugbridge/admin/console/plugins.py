"""What the console shows of plugins, and of those that failed to load."""

import dataclasses
import heapq
from itertools import islice
from typing import Any

from starlette.requests import Request

from plugbridge.admin.confined import IN_THE_LOG, Sight, SightOf
from plugbridge.admin.console.activity import MAX_ROWS, Activity
from plugbridge.admin.guard import AdminRoute
from plugbridge.config.placeholders import Owner
from plugbridge.core.call import Caller
from plugbridge.core.errors import CallError
from plugbridge.credentials.vault import Vault
from plugbridge.plugins.instance import Instance
from plugbridge.plugins.plugin import Plugin
from plugbridge.plugins.registry import Registry
from plugbridge.plugins.settings.listing import listed


@dataclasses.dataclass
class PluginRoutes:
    sight_of: SightOf
    registry: Registry
    vault: Vault
    activity: Activity

    def routes(self) -> list[AdminRoute]:
        return [("GET", "plugins", self._plugins), ("GET", "credentials", self._credentials)]

    async def _plugins(self, request: Request, caller: Caller) -> Any:
        sight = self.sight_of(caller)
        plugins = sight.status()
        for status in plugins:
            plugin = self.registry.plugins[status["id"]]
            failed = self.registry.failed_reloads.get(plugin.id)
            status["name"] = plugin.manifest.name if plugin.manifest else None
            status["version"] = plugin.manifest.version if plugin.manifest else None
            status["has_prefix"] = plugin.config.prefix
            status["is_outdated"] = failed is not None
            status["credentials"] = plugin.latest.granted_credentials
            instances = heapq.nsmallest(MAX_ROWS, sight.instances(plugin.id), key=_need_of_attention)
            status["instances"] = [each.status() for each in instances]
            status["can_stop"] = caller.view is None and not plugin.config.addresses
            if plugin.has_many_owners:
                status["replicas"] = []  # They may be thousands, and each instance lists its own.
            status["left_out"], status["output"], status["settings"] = [], [], []
            if caller.view is None:  # These may name or quote what lies outside a toolset.
                left_out = (each for each in self.registry.catalog.left_out if each.plugin == plugin.id)
                status["left_out"] = list(map(dataclasses.asdict, islice(left_out, MAX_ROWS)))
                status["output"] = list(self.activity.output.get(plugin.id, ()))
                status["problem"] = plugin.diagnosis or None
                # The settings to mend are those of the version that failed.
                review = failed.review if failed else plugin.review
                status["settings"] = listed(review, MAX_ROWS)
        return {"plugins": plugins}

    async def _credentials(self, request: Request, caller: Caller) -> Any:
        """Who has connected each. It reads every stored one, so the page asks only while it shows them."""
        if caller.view:  # A credential also serves the tools outside them.
            message = "A token that is confined to toolsets cannot see who has connected a credential."
            raise CallError("permission_denied", message)
        users = await self.vault.users_by_name()
        return {
            "credentials": [
                {
                    "name": name,
                    "total": len(owners),
                    "users": [
                        {"tenant": each[0], "user": each[1]} for each in heapq.nsmallest(MAX_ROWS, owners)
                    ],
                }
                for name, owners in users.items()
            ]
        }


def load_failures(sight: Sight, registry: Registry, reload_error: str) -> list[dict[str, Any]]:
    """That of the configuration has no plugin."""
    failures: list[tuple[str | None, str, bool]] = [(None, reload_error, True)] if reload_error else []
    for id, plugin in registry.plugins.items():
        if failed := registry.failed_reloads.get(id):
            # An old version that is stopped, or crashes, starts again from the broken code.
            failures.append((id, failed.report, not plugin.problem))
        elif _has_never_loaded(plugin):
            failures.append((id, plugin.failure_report, False))
    return [
        {"plugin": id, "reason": reason if sight.sees_all else IN_THE_LOG, "old_version_serves": old_serves}
        for id, reason, old_serves in failures
        if id is None or sight.has_plugin(id)
    ]


def _has_never_loaded(plugin: Plugin) -> bool:
    return plugin.settled.is_set() and plugin.manifest is None and bool(plugin.problem)


def _need_of_attention(instance: Instance) -> tuple[bool, Owner]:
    """Failing ones come first. The rest are in the order of their names, so that rows keep their places."""
    return not instance.is_failing, instance.owner
