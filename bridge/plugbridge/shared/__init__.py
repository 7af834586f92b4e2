"""State that is one bridge's own, or that several share through Redis or Valkey."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plugbridge.shared.store import Store


def open_store(url: str | None) -> "Store | None":
    if url is None:
        return None
    from plugbridge.shared.store import Store

    return Store(url)
