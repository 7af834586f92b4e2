"""FastMCP's `from_openapi`, for a document and a URL: on stdio, or given a port and a mode, on HTTP."""

import json
import sys
from pathlib import Path

import httpx2
import uvloop
from fastmcp import FastMCP


async def main(document, url, port=None, mode=None):
    async with httpx2.AsyncClient(base_url=url, trust_env=False) as client:
        server = FastMCP.from_openapi(json.loads(document), client)
        if port is None:
            await server.run_async(show_banner=False)
        else:
            await server.run_http_async(
                port=int(port),
                json_response=mode == "json",
                show_banner=False,
                log_level="warning",
                uvicorn_config={"http": "httptools", "access_log": False, "timeout_keep_alive": 3600},
            )


uvloop.run(main(Path(sys.argv[1]).read_text(), *sys.argv[2:]))
