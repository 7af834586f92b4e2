"""The SDK's low-level server, echoing in its own process: on stdio, or given a port and a mode, on HTTP."""

import sys

import mcp_types as types
import uvloop
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


async def list_tools(request, params):
    return types.ListToolsResult(tools=[types.Tool(name="echo", input_schema=SCHEMA)])


async def call_tool(request, params):
    return types.CallToolResult(content=[types.TextContent(text=params.arguments["text"])])


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


server = Server(
    "echo", on_list_tools=list_tools, on_call_tool=call_tool, get_tool_input_schema=lambda name: SCHEMA
)
if len(sys.argv) == 1:
    uvloop.run(serve_stdio())
else:
    import uvicorn

    app = server.streamable_http_app(json_response=sys.argv[2] == "json")
    uvicorn.run(
        app,
        port=int(sys.argv[1]),
        loop="uvloop",
        http="httptools",
        log_level="warning",
        timeout_keep_alive=3600,
    )
