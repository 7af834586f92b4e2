"""Carries MCP's messages on stdio and on HTTP."""
