"""`plugbridge approvals`: on a running bridge, or on the stored state of one."""

import getpass
import json
import os
import textwrap
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import click
from msgspec.structs import replace

from plugbridge.bridge import Bridge
from plugbridge.cli.lifecycle import load, run
from plugbridge.cli.remote import Remote
from plugbridge.config import Config
from plugbridge.core.errors import CallError
from plugbridge_kit._common.logfmt import one_line


def approvals(places: Sequence[str], id: str | None, granted: bool, as_json: bool) -> None:
    """With an `id` it decides that approval, and without one it lists those that wait."""
    is_source = not places or places[0].endswith((".toml", ".py")) or os.path.isfile(places[0])  # noqa: PTH113
    if is_source:
        run(_on_stored_state(load(places), id, granted, as_json))
    if len(places) > 1:
        raise click.UsageError("Give one URL, or SOURCEs.")
    remote = Remote(places[0])
    if id is None:
        _print_waiting(remote.request("GET", "/admin/approvals", "approvals")["approvals"], as_json)
    else:
        path = f"/admin/approvals/{quote(id, safe='')}/{'grant' if granted else 'deny'}"
        _print_decided(remote.request("POST", path, "state"), as_json)


async def _on_stored_state(config: Config, id: str | None, granted: bool, as_json: bool) -> int:
    async with Bridge(replace(config, plugins={}, llm=None, guardrails=())) as bridge:
        try:
            if id is None:
                _print_waiting([each.shown() for each in await bridge.approvals.waiting()], as_json)
            else:
                approval = await bridge.approvals.find(id, lambda tool: True)
                decided = await bridge.approvals.decide(approval, granted, f"{getpass.getuser()} (local)")
                _print_decided(decided.shown(), as_json)
        except CallError as error:
            raise click.ClickException(error.message) from None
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
