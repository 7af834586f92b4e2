"""What the operator has said about the REST service."""

from urllib.parse import quote, urlsplit

from plugbridge.adapters.settings import MAX_RESPONSE_BYTES, ServiceSettings


class Settings(ServiceSettings, kw_only=True):
    openapi: str
    """An absolute path or a URL."""
    base_url: str
    headers: dict[str, str]
    name_length: int = 64
    """How long a tool's name may be, so that the plugin's prefix still fits."""
    response_limit: int = MAX_RESPONSE_BYTES
    """The largest result that the bridge takes from this plugin."""

    @property
    def base_path(self) -> str:
        """What each request's target begins with."""
        return quote(urlsplit(self.base_url).path.rstrip("/"), "/%:@!$&'()*+,;=")
