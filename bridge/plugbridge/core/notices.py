"""Changes that clients may want to hear of."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

ListKind = Literal["tools", "prompts", "resources"]


class ListChanged(Struct, frozen=True):
    kind: ListKind
    audiences: frozenset[frozenset[str]]
    """The scopes of each entry that changed. A caller who has none of these sets saw no change."""


class ResourceUpdated(Struct, frozen=True):
    uri: str
    tenant: str
    scopes: frozenset[str]


Notice = ListChanged | ResourceUpdated


class Notices:
    def __init__(self) -> None:
        self._listeners: dict[object, Callable[[Notice], None]] = {}

    def subscribe(self, listener: Callable[[Notice], None]) -> Callable[[], None]:
        """Returns the function that ends the subscription. A listener must not block or raise."""
        key = object()
        self._listeners[key] = listener

        def unsubscribe() -> None:
            self._listeners.pop(key, None)

        return unsubscribe

    def publish(self, notice: Notice) -> None:
        for listener in list(self._listeners.values()):
            listener(notice)
