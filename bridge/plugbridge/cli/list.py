"""`plugbridge list`."""

import asyncio
import dataclasses
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from plugbridge.bridge import Bridge
from plugbridge.catalog import owner_of
from plugbridge.catalog.toolsets import unused_patterns
from plugbridge.catalog.warnings import ToolWarning, app_warnings, find_warnings, overlap_warnings
from plugbridge.cli.lifecycle import UNTIL_STARTED, check_toolset, load, run
from plugbridge.cli.remote import Remote
from plugbridge.cli.status import problem_of
from plugbridge.cli.tables import print_table
from plugbridge.config import Config
from plugbridge.core import jsontext
from plugbridge.core.call import Caller, Client
from plugbridge.telemetry.log import log


def show(sources: Sequence[str], url: str | None, toolset: str | None, as_json: bool) -> None:
    if url is not None:
        run(_show_remote(Remote(url, toolset), toolset, as_json))
    log.disabled = log.level > logging.INFO  # The listing itself says what the warnings would.
    config = load(sources)
    check_toolset(config, toolset)
    run(_show(config, toolset, as_json))


async def _show(config: Config, toolset: str | None, as_json: bool) -> int:
    async with Bridge(config, startup_wait=UNTIL_STARTED) as bridge:
        await bridge.registry.started()
        catalog = bridge.catalog
        view = None if toolset is None else bridge.view([toolset], None)
        caller = Caller(correlation_id="", unrestricted=True, view=view)
        tools = bridge.own_tools.tools_for(caller)
        sizes = {name: _schema_bytes(target.listing) for name, target in tools.items()}
        report: dict[str, Any] = {
            "plugins": [
                {
                    "id": plugin.id,
                    "name": plugin.manifest.name if plugin.manifest else None,
                    "version": plugin.manifest.version if plugin.manifest else None,
                    "problem": plugin.diagnosis or None,
                    "schema_bytes": sum(sizes[t.name] for t in tools.values() if t.plugin == plugin.id),
                }
                for plugin in bridge.registry.plugins.values()
            ],
            "tools": [target.listing for target in tools.values()],
            "prompts": [target.listing for target in caller.usable(catalog.prompts).values()],
            "resources": [target.listing for target in caller.usable(catalog.resources).values()],
            "resourceTemplates": [target.listing for target in caller.usable(catalog.templates).values()],
            "schema_bytes": sizes,
            "left_out": [dataclasses.asdict(item) for item in catalog.left_out],
        }
        warnings = [
            *app_warnings(caller.usable(catalog.tools).values()),
            *overlap_warnings(catalog.resources.values(), catalog.templates.values()),
            *_toolset_warnings(bridge, toolset),
        ]
        if toolset is not None:
            report["toolset"] = _toolset_summary(toolset, report["tools"], catalog.instructions(caller))
        is_wrong = catalog.misconfigured or bridge.registry.toolset_mistakes
    _print_report(report, as_json, warnings)
    return int(bool(is_wrong) or any(plugin["problem"] for plugin in report["plugins"]))


def _toolset_warnings(bridge: Bridge, only: str | None) -> Iterator[ToolWarning]:
    mistakes = list(bridge.registry.toolset_mistakes)
    for name in bridge.config.toolsets:
        if only in (None, name):
            mistakes += unused_patterns(name, bridge.config, bridge.catalog)
    for mistake in mistakes:
        yield ToolWarning(f"toolsets.{mistake.toolset}", mistake.pattern, mistake.problem)


def _toolset_summary(name: str, tools: list[dict[str, Any]], instructions: str) -> dict[str, Any]:
    """A model pays for the list of tools and for the instructions, in every request."""
    return {"name": name, "bytes": len(jsontext.encode(tools)) + len(instructions.encode())}


async def _show_remote(remote: Remote, toolset: str | None, as_json: bool) -> int:
    """What the token's holder may see. A running bridge does not tell versions, or what it left out."""
    async with remote.connect(Client()) as bridge:
        lists = {
            key: await bridge.list_all(key) for key in ("tools", "prompts", "resources", "resourceTemplates")
        }
        instructions = await bridge.instructions()
    # The lists come first, since they wait for plugins that are still starting.
    status = await asyncio.to_thread(remote.status)
    sizes = {tool["name"]: _schema_bytes(tool) for tool in lists["tools"]}
    plugins = [
        {
            "id": plugin["id"],
            "name": None,
            "version": None,
            "problem": None if plugin["state"] == "ready" else problem_of(plugin) or plugin["state"],
            "schema_bytes": sum(size for name, size in sizes.items() if owner_of(name) == plugin["id"]),
        }
        for plugin in status["plugins"]
    ]
    report: dict[str, Any] = {"plugins": plugins, **lists, "schema_bytes": sizes, "left_out": []}
    if toolset is not None:
        report["toolset"] = _toolset_summary(toolset, lists["tools"], instructions)
    _print_report(report, as_json)
    return int(any(plugin["problem"] for plugin in plugins))


def _print_report(report: dict[str, Any], as_json: bool, more_warnings: Sequence[ToolWarning] = ()) -> None:
    warnings = [*find_warnings(report["tools"]), *more_warnings]
    report["warnings"] = [each._asdict() for each in warnings]
    if as_json:
        print(json.dumps(report, indent=2, ensure_ascii=False))
        return
    print_table(
        ("PLUGIN", "VERSION", "SCHEMA BYTES", "STATE"),
        [
            (each["id"], each["version"] or "", f"{each['schema_bytes']:,}", each["problem"] or "ready")
            for each in report["plugins"]
        ],
    )
    sizes = report["schema_bytes"]
    print_table(
        ("TOOL", "SCHEMA BYTES", "ARGUMENTS", "DESCRIPTION"),
        [
            (each["name"], f"{sizes[each['name']]:,}", _arguments(each["inputSchema"]), _summary(each))
            for each in report["tools"]
        ],
    )
    print_table(
        ("PROMPT", "ARGUMENTS", "DESCRIPTION"),
        [
            (
                each["name"],
                ", ".join(a["name"] + "?" * (not a["required"]) for a in each.get("arguments", ())),
                _summary(each),
            )
            for each in report["prompts"]
        ],
    )
    resources = report["resources"] + report["resourceTemplates"]
    print_table(
        ("RESOURCE", "DESCRIPTION"),
        [(each.get("uri") or each["uriTemplate"], _summary(each) or each["name"]) for each in resources],
    )
    print_table(
        ("LEFT OUT", "WHY"),
        [(f"{each['plugin']}: {each['kind']} {each['name']}", each["reason"]) for each in report["left_out"]],
    )
    print_table(("WARNING", "WHY"), [(f"{each.tool} {each.path}".strip(), each.problem) for each in warnings])
    if "toolset" in report:
        row = report["toolset"]["name"], f"{len(report['tools']):,}", f"{report['toolset']['bytes']:,}"
        print_table(("TOOLSET", "LISTED TOOLS", "BYTES FOR A MODEL"), [row])


def _schema_bytes(listing: dict[str, Any]) -> int:
    """What a tool's schemas add to every list, and so to a model's context."""
    return sum(
        len(jsontext.encode(listing[key])) for key in ("inputSchema", "outputSchema") if key in listing
    )


def _arguments(schema: dict[str, Any]) -> str:
    required = schema.get("required", ())
    return ", ".join(name if name in required else f"{name}?" for name in schema.get("properties", ()))


def _summary(listing: dict[str, Any]) -> str:
    return " ".join(listing.get("description", "").strip().partition("\n\n")[0].split())
