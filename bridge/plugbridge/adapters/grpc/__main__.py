"""Learns what the service offers, and serves it. If it cannot, it exits, and the bridge tries again."""

import os
import sys
from collections.abc import AsyncIterator

from plugbridge.adapters.grpc import methods, tools
from plugbridge.adapters.grpc.connection import Connection
from plugbridge.adapters.grpc.descriptors import Descriptors
from plugbridge.adapters.grpc.reflection import Reflection
from plugbridge.adapters.grpc.settings import Settings
from plugbridge.adapters.settings import Unusable
from plugbridge_kit import Plugin


def main() -> None:
    settings = Settings.from_bridge()

    async def connect() -> AsyncIterator[Connection]:
        connection = Connection(settings)
        try:
            yield connection
        finally:
            await connection.close()

    plugin = Plugin("grpc", lifespan=connect)
    try:
        file = settings.descriptor_set
        descriptors = Descriptors.from_file(file) if file else Descriptors.from_server(Reflection(settings))
        chosen = methods.choose(descriptors, settings, plugin.leave_out_tool)
        tools.publish(plugin, chosen, descriptors, settings)
    except Unusable as problem:
        print(problem, file=sys.stderr, flush=True)
        # Python's own exit can hang. It stops gRPC's threads, one of which may still hold the lock of the
        # reflection call, and then collects that call, which waits for the lock.
        os._exit(1)
    plugin.run()


main()
