"""The handlers of MCP's methods, whatever the transport."""
