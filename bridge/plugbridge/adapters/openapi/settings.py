"""What the operator has said about the REST service."""

from plugbridge.adapters.settings import ServiceSettings


class Settings(ServiceSettings, kw_only=True):
    openapi: str
    """An absolute path or a URL."""
    base_url: str
    headers: dict[str, str]
    name_length: int = 64
    """How long a tool's name may be, so that the plugin's prefix still fits."""
