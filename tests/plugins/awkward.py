"""Tools whose schemas and results some client or model API would refuse as they are."""

from typing import Annotated

from pydantic import Field

from plugbridge_kit import Audio, Link, Plugin

plugin = Plugin("awkward")


@plugin.tool
def find(
    where: Annotated[str, Field(alias="$filter")], limit: int = 10, page: int | None = 1, rows: list[int] = ()
):
    """Says what it was given."""
    return {"where": where, "limit": limit, "page": page, "rows": len(rows)}


@plugin.tool
def spell(word: Annotated[str, Field(pattern=r"^\w+$")]):
    """Takes a word in any script."""
    return word


@plugin.tool(destructive=True)
def purge(older_than: int = 0):
    """Deletes."""
    return {"older_than": older_than}


@plugin.tool
def routed(region: Annotated[str | None, Field(json_schema_extra={"x-mcp-header": "Region"})] = None):
    """Asks for a header that it cannot have."""


@plugin.tool(name="n" * 52)
def long_named():
    """Its published name has 61 characters."""


@plugin.tool
def media():
    """Content that the oldest clients lack."""
    return [Link("notes/1", name="First note"), Audio(b"RIFF")]


if __name__ == "__main__":
    plugin.run()
