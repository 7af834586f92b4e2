"""Settings shared by every test."""

import pytest


@pytest.fixture(scope="session")
def anyio_backend() -> str:
    """grpc.aio runs on asyncio only. Session scope lets shared fixtures be async."""
    return "asyncio"
