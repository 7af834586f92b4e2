"""`openapi = "openapi.yaml"`: a REST service. The process that the bridge launches is its adapter."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from msgspec import field

from plugbridge.config.access import TlsConfig
from plugbridge.config.address import http_host
from plugbridge.config.fields import Check, HeaderValue, KeyRuleError, resolve_path
from plugbridge.config.placeholders import credentials_in

from .adapter import AdaptedService, SchemaDepth
from .mcp import HeaderName


def _document(text: str, folder: Path) -> str:
    return text if http_host(text) else str(resolve_path(text, folder))


class RestService(AdaptedService, frozen=True, kw_only=True):
    adapter: ClassVar[str] = "openapi"

    openapi: Annotated[str, Check(_document, secret=True)]
    base_url: str = ""
    tls: TlsConfig | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    fixed: dict[str, Any] = field(default_factory=dict)
    headers: dict[HeaderName, HeaderValue] = field(default_factory=dict)
    output_schemas: bool = False
    schema_depth: SchemaDepth | None = None

    def __post_init__(self) -> None:
        if not self.base_url:
            raise KeyRuleError(
                "openapi",
                "needs the service's URL, since a document must not decide where credentials go; "
                'add base_url = "https://api.example.com/v1"',
            )
        if not self.include:
            raise KeyRuleError(
                "openapi",
                'needs a list of the operations to serve; add include = ["GET /repos/*"], or ["*"]',
            )

    @property
    def header_credentials(self) -> tuple[str, ...]:
        return credentials_in(self.headers.values())
