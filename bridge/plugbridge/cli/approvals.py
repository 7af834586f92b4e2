"""`plugbridge approvals`: on a running bridge, or on the stored state of one."""

import json
import os
import textwrap
from collections.abc import Sequence
from typing import Any

import click

from plugbridge.cli.clients import BridgeClient, client_for
from plugbridge.cli.lifecycle import load, run
from plugbridge_kit._common.logfmt import one_line


def approvals(places: Sequence[str], id: str | None, granted: bool, as_json: bool) -> None:
    """With an `id` it decides that approval, and without one it lists those that wait."""
    is_source = not places or places[0].endswith((".toml", ".py")) or os.path.isfile(places[0])  # noqa: PTH113
    if not is_source and len(places) > 1:
        raise click.UsageError("Give one URL, or SOURCEs.")
    run(_approvals(client_for(None if is_source else places[0], lambda: load(places)), id, granted, as_json))


async def _approvals(bridge: BridgeClient, id: str | None, granted: bool, as_json: bool) -> int:
    if id is None:
        _print_waiting(await bridge.waiting_approvals(), as_json)
    else:
        _print_decided(await bridge.decide(id, granted), as_json)
    return 0


def _print_waiting(waiting: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"approvals": waiting}, indent=2, ensure_ascii=False))
        return
    for each in waiting:
        print(one_line(f"{each['id']}  {_summary(each)}, until {each['expires']}"))
        lines = "\n".join(map(one_line, each["arguments"].split("\n")))
        print(textwrap.indent(lines, "    "), end="\n\n")
    if not waiting:
        print("No call is waiting for approval.")


def _print_decided(approval: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(approval, indent=2, ensure_ascii=False))
    else:
        print(one_line(f"{approval['state'].capitalize()}: {_summary(approval)}."))


def _summary(approval: dict[str, Any]) -> str:
    return f"{approval['name']} for user {approval['user']} of tenant {approval['tenant']}"
