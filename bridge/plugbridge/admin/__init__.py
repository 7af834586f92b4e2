"""The HTTP routes besides /mcp."""
