"""What /status says of a plugin. With a `caller`, nothing in it depends on the instances of others."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from plugbridge.config.placeholders import Owner
from plugbridge.core.call import Caller
from plugbridge.plugins.instance import Instance
from plugbridge.plugins.plugin import Plugin
from plugbridge.plugins.runners.environment import plugin_environment
from plugbridge.plugins.runners.implied import certificates, implied_hosts, own_paths
from plugbridge.plugins.runners.surroundings import Surroundings
from plugbridge.plugins.settings import NEEDS_SETTINGS, PROBLEM

T = TypeVar("T")


def status_of(plugin: Plugin, other_versions: Iterable[Plugin], caller: Caller | None) -> dict[str, Any]:
    """Of its other versions, it includes the replicas."""
    instances = instances_of(plugin, caller)
    replicas = [row for each in instances for row in each.replica_rows()]
    for instance in plugin.superseded:
        if caller is None or caller.belongs_to(instance.owner):
            replicas += instance.replica_rows("draining")
    for version in other_versions:
        for instance in instances_of(version, caller):
            replicas += instance.replica_rows("draining" if version.retired else "waiting")
    if not plugin.has_many_owners:
        caller = None
    owned = [each for each in instances if not each.only_describes]
    places = _of_caller(plugin.fleet.places, caller)
    return {
        "id": plugin.id,
        "package": package_status(plugin),
        "state": _state(plugin, owned),
        "problem": plugin.problem or None,
        "restarts": (0 if caller else plugin.earlier_restarts) + sum(each.restarts for each in instances),
        "in_flight": sum(each.in_flight for each in places),
        "queued": sum(each.queued for each in places),
        "replicas": replicas,
        "instance_per": plugin.config.instance_per,
        "max_instances": plugin.latest.instance_limit if plugin.has_many_owners else None,
        "instance_count": len(owned),
        "failing_instances": sum(each.is_failing for each in owned),
        "cap_refusals": None if caller else plugin.fleet.refusals,
        "cap_evictions": None if caller else plugin.fleet.evictions,
    }


def sandbox_status(plugin: Plugin, surroundings: Surroundings) -> dict[str, Any]:
    """What the version that serves may reach. `sandboxed` is None if the bridge launches nothing for it."""
    launch, sandbox = plugin.config.launch, plugin.config.confinement
    if not (launch and sandbox):
        return {"sandboxed": False if launch else None, "sandbox": None}
    environment = plugin_environment(launch)
    implied: dict[str, Mapping[Any, str]] = {
        "read": certificates(environment) | own_paths(launch),
        "network": implied_hosts(launch, environment, surroundings.gateway),
    }
    return {
        "sandboxed": True,
        "sandbox": {
            "read": list(map(str, sandbox.read)),
            "write": list(map(str, sandbox.write)),
            "network": sandbox.network is True or list(sandbox.hosts) or False,
            "install_network": list(sandbox.install_network),
            "implied": [
                {"grant": grant, "value": str(value), "reason": reason}
                for grant, reasons in implied.items()
                for value, reason in reasons.items()
            ],
            "frozen": list(map(str, surroundings.frozen.get(plugin.id, ()))),
            "read_only": list(map(str, surroundings.read_only.get(plugin.id, ()))),
            "refused": list(surroundings.refused.get(plugin.id, ())),
        },
    }


def instances_of(plugin: Plugin, caller: Caller | None) -> list[Instance]:
    """Those that are the caller's, their tenant's or the bridge's; with None, all."""
    return _of_caller(plugin.instances, caller if plugin.has_many_owners else None)


def package_status(plugin: Plugin) -> dict[str, str] | None:
    """That of the version that serves."""
    if (unpacked := plugin.config.unpacked) is None:
        return None
    return {"name": unpacked.name, "version": unpacked.version, "sha256": unpacked.sha256}


def _state(plugin: Plugin, owned: list[Instance]) -> str:
    if plugin.problem == PROBLEM or (owned and all(each.problem == PROBLEM for each in owned)):
        return NEEDS_SETTINGS
    if plugin.has_many_owners and plugin.manifest:
        return "ready" if any(each.pool.replicas for each in owned) else "idle"
    if plugin.first:
        return plugin.first.state
    if plugin.manifest is None:
        return "starting"
    return "down" if plugin.problem else "idle"


def _of_caller(by_owner: Mapping[Owner, T], caller: Caller | None) -> list[T]:
    if caller is None:
        return list(by_owner.values())
    owners = (), (caller.tenant,), (caller.tenant, caller.user)
    return [each for each in map(by_owner.get, owners) if each is not None]
