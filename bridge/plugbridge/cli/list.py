"""`plugbridge list`."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from plugbridge.catalog.warnings import find_warnings
from plugbridge.cli.clients import BridgeClient, client_for
from plugbridge.cli.lifecycle import load, run
from plugbridge.cli.plugin_tables import print_packages, print_sandboxes
from plugbridge.cli.tables import print_table
from plugbridge.core import jsontext
from plugbridge.telemetry.log import log


def show(
    sources: Sequence[str], url: str | None, toolset: str | None, assignments: Sequence[str], as_json: bool
) -> None:
    log.disabled = log.level > logging.INFO  # The listing itself says what the warnings would.
    run(_show(client_for(url, lambda: load(sources, assignments), toolset), toolset, as_json))


async def _show(bridge: BridgeClient, toolset: str | None, as_json: bool) -> int:
    listing = await bridge.listing()
    tools = listing.lists["tools"]
    sizes = {tool["name"]: _schema_bytes(tool) for tool in tools}
    totals = Counter[str]()
    for name, size in sizes.items():
        totals[listing.owners[name]] += size
    report: dict[str, Any] = {
        "plugins": [plugin | {"schema_bytes": totals[plugin["id"]]} for plugin in listing.plugins],
        **listing.lists,
        "schema_bytes": sizes,
        "left_out": listing.left_out,
    }
    if toolset is not None:
        # A model pays for the list of tools and for the instructions, in every request.
        size = len(jsontext.encode(tools)) + len(listing.instructions.encode())
        report["toolset"] = {"name": toolset, "bytes": size}
    report["warnings"] = [each._asdict() for each in (*find_warnings(tools), *listing.warnings)]
    if as_json:
        print(json.dumps(report, indent=2, ensure_ascii=False))
    else:
        _print_report(report)
    return int(listing.misconfigured or any(plugin["problem"] for plugin in listing.plugins))


def _print_report(report: dict[str, Any]) -> None:
    print_table(
        ("PLUGIN", "VERSION", "SCHEMA BYTES", "STATE"),
        [
            (each["id"], each["version"] or "", f"{each['schema_bytes']:,}", each["problem"] or "ready")
            for each in report["plugins"]
        ],
    )
    print_packages(report["plugins"])
    print_sandboxes(report["plugins"])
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
    print_table(
        ("WARNING", "WHY"),
        [(f"{each['tool']} {each['path']}".strip(), each["problem"]) for each in report["warnings"]],
    )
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
