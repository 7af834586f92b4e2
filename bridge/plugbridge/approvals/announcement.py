"""The chat message that announces an approval, in which users' text stays text.

Chat tools share no way to escape text, and link addresses even in code. So such text is JSON, in which any
character has an escape, and what a chat tool would link is broken up.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from plugbridge.approvals import Approval
from plugbridge.config.access import DEFAULT_TENANT
from plugbridge.config.reviewable import reviewable
from plugbridge.config.settings import ApprovalsConfig
from plugbridge.core import secrets
from plugbridge.core.clock import iso

# With these, a message stays under the 2,000 characters that Discord takes.
MAX_NAME_CHARACTERS = 128
MAX_ARGUMENT_CHARACTERS = 900

# What ends a code span; begins a mention, a link, an entity or a date of Teams; or counts as a dot in a host.
_SPECIAL = re.compile(r"[`<>&\u3002\uff0e\uff61]|(?<=\{)\{")
# The colon of a scheme, and a dot of a host's name or address. Those of JSON and of decimals are left alone.
_IN_ADDRESS = re.compile(r"(?<=[a-zA-Z]):(?=\S)|:(?=/)|\.(?=[^\W\d]|\d+\.\d)")


def announcement(approval: Approval, settings: ApprovalsConfig, console: str, note: str) -> dict[str, Any]:
    """The body to post. `console` is its URL, or empty if there is none. `note` is the bridge's own text."""
    link = console and f"{console}#/approvals/{approval.id}"
    if settings.format == "teams":
        return _adaptive_card(_lines(approval, settings, link, note, str), link)
    lines = _lines(approval, settings, link, note, "`{}`".format)
    # Google Chat refuses a key that it does not know, so there is only this one.
    return {"text": "\n".join([*lines, link]).rstrip()}


def _lines(
    approval: Approval, settings: ApprovalsConfig, link: str, note: str, code: Callable[[str], str]
) -> list[str]:
    def name(text: str) -> str:
        return code(_inert(json.dumps(text, ensure_ascii=False), MAX_NAME_CHARACTERS))

    origin = approval.origin
    lines = [
        f"Approval {approval.id} waits for an admin until {iso(approval.expires)}.",
        f"Tool: {name(origin.tool)}",
        f"User: {name(origin.user)}",
    ]
    if origin.user_name:
        lines.append(f"Name: {name(origin.user_name)}")
    if origin.tenant != DEFAULT_TENANT:
        lines.append(f"Tenant: {name(origin.tenant)}")
    if settings.arguments:
        arguments = secrets.redact(approval.compact_arguments, MAX_ARGUMENT_CHARACTERS + secrets.MARGIN)
        lines.append(f"Arguments: {code(_inert(arguments, MAX_ARGUMENT_CHARACTERS))}")
    if note:
        lines.append(note)
    if not link:
        lines.append(f"Decide it with {code('plugbridge approvals')}.")
    return lines


def _inert(json_text: str, most: int) -> str:
    text = _IN_ADDRESS.sub(r"[\g<0>]", json_text).replace("@", "[at]")
    text = _SPECIAL.sub(lambda found: f"\\u{ord(found[0]):04x}", reviewable(text))
    return text if len(text) <= most else f"{text[:most]}... [cut]"


def _adaptive_card(lines: list[str], link: str) -> dict[str, Any]:
    """Teams reads Markdown in a TextBlock, but not in a TextRun."""
    card = {
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]} for line in lines],
        "actions": [{"type": "Action.OpenUrl", "title": "Open the approval", "url": link}] if link else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}
