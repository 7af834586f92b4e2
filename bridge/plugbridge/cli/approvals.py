"""`plugbridge approvals`: on a running bridge, or on the stored state of one."""

import json
import os
import textwrap
from collections.abc import Sequence
from typing import Any

import click

from plugbridge.cli.clients import BridgeClient, client_for
from plugbridge.cli.lifecycle import load, run
from plugbridge.cli.tables import with_name
from plugbridge_kit._common.logfmt import one_line


def approvals(places: Sequence[str], grant: str | None, deny: str | None, as_json: bool) -> None:
    if grant is not None and deny is not None:
        raise click.UsageError("Give --grant or --deny, not both.")
    is_source = not places or places[0].endswith((".toml", ".py")) or os.path.isfile(places[0])  # noqa: PTH113
    if not is_source and len(places) > 1:
        raise click.UsageError("Give one URL, or SOURCEs.")
    bridge = client_for(None if is_source else places[0], lambda: load(places))
    id = deny if grant is None else grant
    run(_show(bridge, as_json) if id is None else _decide(bridge, id, grant is not None, as_json))


async def _show(bridge: BridgeClient, as_json: bool) -> int:
    waiting = await bridge.waiting_approvals()
    if as_json:
        print(json.dumps({"approvals": waiting}, indent=2, ensure_ascii=False))
        return 0
    for each in waiting:
        print(one_line(f"{each['id']}  {_summary(each)}, until {each['expires']}"))
        lines = "\n".join(map(one_line, each["arguments"].split("\n")))
        print(textwrap.indent(lines, "    "), end="\n\n")
    if not waiting:
        print("No call is waiting for approval.")
    return 0


async def _decide(bridge: BridgeClient, id: str, granted: bool, as_json: bool) -> int:
    approval = await bridge.decide(id, granted)
    if as_json:
        print(json.dumps(approval, indent=2, ensure_ascii=False))
    else:
        print(one_line(f"{approval['state'].capitalize()}: {_summary(approval)}."))
    return 0


def _summary(approval: dict[str, Any]) -> str:
    user = with_name(approval["user"], approval.get("user_name"))  # An older bridge sends no name.
    return f"{approval['name']} for user {user} of tenant {approval['tenant']}"
