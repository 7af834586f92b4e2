"""The Redis or Valkey that several bridges share, and their messages to each other."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plugbridge.store.connection import Store


def open_store(url: str | None) -> "Store | None":
    if url is None:
        return None
    from plugbridge.store.connection import Store

    return Store(url)
