"""The connection to an MCP server, on stdio or Streamable HTTP, in either protocol era.

It does not use the SDK's client, which parses each whole message on the event loop and rounds its numbers.
"""
