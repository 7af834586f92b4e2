"""Starts a bridge in this process for each request, with only the plugins that the request needs."""

import dataclasses
import getpass
import os
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager

from msgspec.structs import replace

from plugbridge.bridge import Bridge
from plugbridge.catalog import owner_of
from plugbridge.catalog.toolsets import unused_patterns
from plugbridge.catalog.warnings import ToolWarning, app_warnings, overlap_warnings
from plugbridge.cli.clients import Failed, Json, Listing, Unknown
from plugbridge.cli.lifecycle import check_toolset
from plugbridge.cli.one_shot import one_shot_bridge
from plugbridge.cli.terminal import CAPABILITIES, Terminal
from plugbridge.config import Config
from plugbridge.core import jsontext
from plugbridge.core.call import Caller, Request
from plugbridge.core.errors import CallError, UnknownName
from plugbridge.core.outcome import Outcome
from plugbridge.core.target import Kind, Target
from plugbridge.mcp_edge.protocol import results
from plugbridge.plugins.status import package_status, sandbox_status


class LocalClient:
    def __init__(self, config: Config, toolset: str | None) -> None:
        check_toolset(config, toolset)
        self._config = config
        self._toolset = toolset
        self._caller = Caller(
            correlation_id=os.urandom(16).hex(), capabilities=CAPABILITIES, unrestricted=True
        )

    async def call_tool(self, name: str, arguments: Json) -> Json:
        async with self._bridge_for(name) as bridge:
            try:
                target, outcome = await self._dispatch(bridge, "tool", name, arguments)
                return results.tool_result(target.plugin, outcome)
            except CallError as error:
                return results.error_result(error, self._caller.correlation_id)

    async def read_resource(self, uri: str) -> Json:
        async with self._bridge_for(uri) as bridge:
            try:
                target, outcome = await self._dispatch(bridge, "resource", uri, {})
                return results.resource_result(target, uri, outcome)
            except CallError as error:
                raise Failed(results.error_object(error, self._caller.correlation_id)) from None

    async def listing(self) -> Listing:
        async with one_shot_bridge(self._config, "list") as bridge:
            await bridge.registry.started()
            catalog = bridge.catalog
            view = None if self._toolset is None else bridge.view([self._toolset], None)
            caller = Caller(correlation_id="", unrestricted=True, view=view)
            targets = {
                "tools": bridge.own_tools.tools_for(caller),
                "prompts": caller.usable(catalog.prompts),
                "resources": caller.usable(catalog.resources),
                "resourceTemplates": caller.usable(catalog.templates),
            }
            return Listing(
                plugins=[
                    {
                        "id": plugin.id,
                        "name": plugin.manifest.name if plugin.manifest else None,
                        "version": plugin.manifest.version if plugin.manifest else None,
                        "problem": plugin.diagnosis or None,
                        "package": package_status(plugin),
                        **sandbox_status(plugin, bridge.registry.surroundings),
                    }
                    for plugin in bridge.registry.plugins.values()
                ],
                lists={key: [each.listing for each in found.values()] for key, found in targets.items()},
                owners={name: tool.plugin for name, tool in targets["tools"].items()},
                instructions=catalog.instructions(caller),
                left_out=[dataclasses.asdict(item) for item in catalog.left_out],
                warnings=list(self._warnings(bridge, caller)),
                misconfigured=catalog.misconfigured or bool(bridge.registry.toolsets.mistakes),
            )

    async def waiting_approvals(self) -> list[Json]:
        async with self._bridge_without_plugins() as bridge:
            return [each.shown() for each in await bridge.approvals.waiting()]

    async def decide(self, id: str, granted: bool) -> Json:
        async with self._bridge_without_plugins() as bridge:
            approval = await bridge.approvals.find(id, lambda tool: True)
            decided = await bridge.approvals.decide(approval, granted, f"{getpass.getuser()} (local)")
            return decided.shown()

    async def _dispatch(
        self, bridge: Bridge, kind: Kind, name: str, arguments: Json
    ) -> tuple[Target, Outcome]:
        request, terminal = Request(kind, name, jsontext.Json(arguments), self._caller), Terminal()
        try:
            return await bridge.dispatcher.dispatch(request, terminal)
        except UnknownName:
            known = bridge.catalog.lists()["tools" if kind == "tool" else "resources"]
            raise Unknown(kind, name, known) from None
        finally:
            terminal.end_line()

    def _bridge_for(self, name: str) -> AbstractAsyncContextManager[Bridge]:
        """Starts only the plugin whose prefix the name has, if it has one and no guardrail needs another."""
        judged = any(rule.kind == "plugin" for rule in self._config.guardrails)
        only = () if judged else {owner_of(name)} & self._config.plugins.keys()
        return one_shot_bridge(self._config, "call", only)

    def _bridge_without_plugins(self) -> Bridge:
        return Bridge(replace(self._config, plugins={}, llm=None, guardrails=()))

    def _warnings(self, bridge: Bridge, caller: Caller) -> Iterator[ToolWarning]:
        catalog = bridge.catalog
        yield from app_warnings(caller.usable(catalog.tools).values())
        yield from overlap_warnings(catalog.resources.values(), catalog.templates.values())
        mistakes = list(bridge.registry.toolsets.mistakes)
        for name in self._config.toolsets:
            if self._toolset in (None, name):
                mistakes += unused_patterns(name, self._config, catalog)
        for mistake in mistakes:
            yield ToolWarning(f"toolsets.{mistake.toolset}", mistake.pattern, mistake.problem)
