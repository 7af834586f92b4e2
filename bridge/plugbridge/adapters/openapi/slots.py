"""The places in a request that a value can fill, and the name of each one's argument."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from plugbridge.adapters.openapi.operation import Schema

# What the strictest model APIs allow for the name of an argument.
MAX_NAME_LENGTH = 64
_ILLEGAL = re.compile("[^A-Za-z0-9_.-]+")
# Who keeps a name that several share.
_PRECEDENCE = ("path", "query", "header", "cookie", "body")


@dataclass(eq=False, kw_only=True)
class Slot:
    """A parameter, a field of the body, or the whole body."""

    name: str
    location: str
    schema: Schema
    required: bool
    description: str = ""
    note: str = ""
    """What the model must know besides the document's description."""
    check: Callable[[Any], object]
    """Raises Invalid for a value that the model may not send here."""


def by_argument(slots: list[Slot]) -> dict[str, Slot]:
    """The names do not depend on the document's order, and one that is legal is kept before any is made."""
    names: dict[Slot, str] = {}
    used: set[str] = set()

    def rank(slot: Slot) -> tuple[bool, int, str]:
        return _legal(slot.name) != slot.name, _PRECEDENCE.index(slot.location), slot.name

    ordered = sorted(slots, key=rank)
    for slot in ordered:
        if (name := _legal(slot.name)) and name not in used:
            names[slot] = name
            used.add(name)
    for slot in ordered:
        if slot in names:
            continue
        name = stem = _legal(f"{slot.location}_{_legal(slot.name)}")
        count = 1
        while name in used:
            count += 1
            name = f"{stem[: MAX_NAME_LENGTH - len(str(count)) - 1]}_{count}"
        names[slot] = name
        used.add(name)
    return {names[slot]: slot for slot in slots}


def _legal(name: str) -> str:
    return "_".join(filter(None, _ILLEGAL.split(name)))[:MAX_NAME_LENGTH]
