"""A session's id says enough to open the session again, after every bridge and the store have forgotten it.

The official clients never start a new session by themselves. An id is 32 hex digits, as earlier releases
expect: 8 random bytes, 2 that hold the version and the capabilities, and 6 that check those and the owner.

The check needs no key, and so none can be lost. Whoever makes up an id gets what `initialize` would give
them, a session of their own. Another user's id fails the check.
"""

import os
import re
from typing import Any

from msgspec import Raw

from plugbridge.core import jsontext
from plugbridge.core.shares import User
from plugbridge.state.records import id_from
from plugbridge.state.sessions import Record

# Clients hold ids across upgrades, so these two may only grow at their ends.
VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_CAPABILITIES = (
    ("elicitation", None),
    ("elicitation", "form"),
    ("elicitation", "url"),
    ("sampling", None),
    ("sampling", "tools"),
    ("sampling", "context"),
    ("roots", None),
    ("roots", "listChanged"),
)
_ID = re.compile("[0-9a-f]{32}")
_VERSION_DIGIT, _CAPABILITY_DIGITS, _CHECKED_DIGITS = 16, slice(17, 20), 20


def is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def new_id(record: Record) -> str:
    declared = jsontext.decode(record.capabilities)
    bits = sum(1 << bit for bit, each in enumerate(_CAPABILITIES) if _declares(declared, *each))
    return _with_check(f"{os.urandom(8).hex()}{VERSIONS.index(record.version):x}{bits:03x}", record.owner)


def record_in(id: str, owner: User) -> Record | None:
    """None if the id is another user's, or from a release whose ids were all random."""
    version, bits = int(id[_VERSION_DIGIT], 16), int(id[_CAPABILITY_DIGITS], 16)
    if id != _with_check(id[:_CHECKED_DIGITS], owner) or version >= len(VERSIONS):
        return None
    capabilities: dict[str, dict[str, Any]] = {}
    for bit, (name, part) in enumerate(_CAPABILITIES):
        if bits & 1 << bit:
            parts = capabilities.setdefault(name, {})
            if part:
                parts[part] = True if part == "listChanged" else {}
    return Record(*owner, VERSIONS[version], Raw(jsontext.encode(capabilities)))


def _declares(capabilities: Any, name: str, part: str | None) -> bool:
    parts = capabilities.get(name) if isinstance(capabilities, dict) else None
    return isinstance(parts, dict) and (part is None or parts.get(part) not in (None, False))


def _with_check(start: str, owner: User) -> str:
    return (start + id_from(start, *owner))[:32]
