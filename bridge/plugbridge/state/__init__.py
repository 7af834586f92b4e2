"""The Redis or Valkey that several bridges share, and their messages to each other."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plugbridge.state.connection import Store


def open_store(url: str | None) -> "Store | None":
    if url is None:
        return None
    from plugbridge.state.connection import Store

    return Store(url)
