"""FastMCP's proxy, with one session to the SDK's echo: on stdio, or given a port and a mode, on HTTP."""

import sys
from pathlib import Path

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main():
    backend = StdioTransport(sys.executable, [str(Path(__file__).with_name("sdk.py"))])
    # A client that is already connected is reused; any other makes a session for each request.
    async with Client(backend) as client:
        proxy = create_proxy(client)
        if len(sys.argv) == 1:
            await proxy.run_async(show_banner=False)
        else:
            await proxy.run_http_async(
                port=int(sys.argv[1]),
                json_response=sys.argv[2] == "json",
                show_banner=False,
                log_level="warning",
                uvicorn_config={"http": "httptools", "access_log": False, "timeout_keep_alive": 3600},
            )


uvloop.run(main())
