"""Streamable HTTP, as a plain ASGI application. The SDK keeps the protocol: types, methods and validation."""
