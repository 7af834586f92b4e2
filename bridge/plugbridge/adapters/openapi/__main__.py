"""Reads the document, and serves its operations. If it cannot, it exits, and the bridge tries again."""

import sys
from functools import partial

from msgspec import structs

from plugbridge.adapters.openapi import tools
from plugbridge.adapters.openapi.base_path import without_root_mark
from plugbridge.adapters.openapi.choice import choose, routes_of
from plugbridge.adapters.openapi.document import Document
from plugbridge.adapters.openapi.download import download
from plugbridge.adapters.openapi.operation import Operation, Schema
from plugbridge.adapters.openapi.settings import Settings
from plugbridge.adapters.openapi.sources import Folder, Origin
from plugbridge.adapters.settings import Unusable
from plugbridge_kit import Plugin


def build(settings: Settings) -> Plugin:
    """Apart from `main`, so that what calls do not need is freed."""
    plugin = Plugin("openapi", lifespan=tools.lifespan(settings))
    place = settings.openapi
    document = Document.load(
        Folder(place) if place.startswith("/") else Origin(place, partial(download, settings))
    )
    chosen = choose(document, settings, plugin.leave_out_tool)
    tools.publish(
        plugin,
        chosen,
        document,
        routes_of(document, settings),
        structs.replace(settings, base_url=without_root_mark(settings.base_url)),
    )
    document.keep_only(schema for each in chosen.values() for schema in _request_schemas(each))
    return plugin


def _request_schemas(operation: Operation) -> list[Schema]:
    media = operation.body.content.values() if operation.body else ()
    return [each.schema for each in operation.parameters] + [each.schema for each in media]


def main() -> None:
    try:
        plugin = build(Settings.from_bridge())
    except Unusable as problem:
        sys.exit(str(problem))
    plugin.run()


if __name__ == "__main__":
    main()
