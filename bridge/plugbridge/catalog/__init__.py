"""What is published under which name, and what is left out and why."""

from plugbridge.catalog.index import Catalog, owner_of

__all__ = ["Catalog", "owner_of"]
