"""The MCP side: transports, request handlers, and outcomes in the shapes that clients expect."""
