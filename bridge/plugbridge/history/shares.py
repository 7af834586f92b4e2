"""Whose records go when there is no room for all: the oldest of whoever has most."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

Owner = TypeVar("Owner")

# Making room takes a pass over all the records, so it goes on until this share of the room is in use.
TRIM_TO = 0.9


def excess_of(sizes: Mapping[Owner, int], room: float) -> dict[Owner, float]:
    """How much each owner must give up so that all fit. Those who give are left with equal amounts."""
    for remaining, size in zip(range(len(sizes), 0, -1), sorted(sizes.values()), strict=True):
        share = room / remaining
        if size > share:
            return {owner: held - share for owner, held in sizes.items() if held > share}
        room -= size
    return {}


def choose(records: Iterable[tuple[Owner, int]], excess: dict[Owner, float]) -> list[bool]:
    """Whether each record goes, given its owner and size, the oldest first. Takes those from `excess`."""
    goes = []
    for owner, size in records:
        goes.append(owner in excess)
        if owner in excess:
            excess[owner] -= size
            if excess[owner] <= 0:
                del excess[owner]
    return goes
