"""Changes that clients may want to hear of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class ListChanged:
    kind: Literal["tools", "prompts", "resources"]


@dataclass(frozen=True, slots=True)
class ResourceUpdated:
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
