"""`openapi = "openapi.yaml"`: a REST service. The process that the bridge launches is its adapter."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from msgspec import field, structs

from plugbridge.config.access import TlsConfig
from plugbridge.config.address import http_host, is_loopback
from plugbridge.config.entry import Entry
from plugbridge.config.fields import Check, HeaderValue, KeyRuleError, resolve_path
from plugbridge.config.openapi_files import files_of
from plugbridge.config.placeholders import credentials_in

from .adapter import AdaptedService, SchemaDepth
from .mcp import HeaderName

# The catalog's limit on a published name, and what it puts between a plugin's id and a tool's own name.
_MAX_NAME_LENGTH = 64
_SEPARATOR = "__"


def _document(text: str, folder: Path) -> str:
    """A URL may have a query, since many services need one such as ?format=openapi."""
    if "://" in text:
        _check_url(text)
        return text
    path = resolve_path(text, folder)
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on a folder that cannot be read)
        raise ValueError(
            "no such file; give the document's path, from this file's folder, or a URL that begins with https://"
        )
    return str(path)


def _base_url(text: str, _folder: Path) -> str:
    _check_url(text)
    if "?" in text:
        raise ValueError("has a query; remove it, and set such parameters in fixed")
    if "{" in text:
        raise ValueError("has a {variable}; write its value")
    return text


def _check_url(url: str) -> None:
    if not http_host(url) or " " in url:
        raise ValueError('not a URL; write it like "https://api.example.com/v1"')
    if "@" in urlsplit(url).netloc:
        raise ValueError("has a user or a password; remove it, and set Authorization in headers")
    if "#" in url:
        raise ValueError('has a "#", as the address of a page in a browser does; remove it and what follows')


def _address(url: str) -> str:
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if ":" in str(parts.hostname) else parts.hostname
    return f"{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


class RestService(AdaptedService, frozen=True, kw_only=True):
    adapter: ClassVar[str] = "openapi"

    openapi: Annotated[str, Check(_document, secret=True)]
    base_url: Annotated[str, Check(_base_url, secret=True)] = ""
    tls: TlsConfig | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    fixed: dict[str, Any] = field(default_factory=dict)
    headers: dict[HeaderName, HeaderValue] = field(default_factory=dict)
    output_schemas: bool = False
    schema_depth: SchemaDepth | None = None
    name_length: int = _MAX_NAME_LENGTH
    response_limit: int = 0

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
        if self.credentials:
            raise KeyRuleError(
                "credentials", "a REST service declares none; write ${credential:NAME} in its headers"
            )
        for key, url in self._urls.items():
            if urlsplit(url).scheme == "http" and not (self.insecure or is_loopback(http_host(url) or "")):
                raise KeyRuleError(
                    key,
                    "is not on this machine, so requests would cross the network unencrypted; "
                    "use https, or set insecure = true if you trust the network",
                )
        if self.tls and all(urlsplit(url).scheme == "http" for url in self._urls.values()):
            raise KeyRuleError(
                "tls", "has no effect on an http URL; use https in base_url, or remove the table"
            )

    def completed(self, id: str, entry: Entry, folder: Path, sources: Sequence[Path]) -> Self:
        prefix = id + _SEPARATOR if self.prefix else ""
        plugin = super().completed(id, entry, folder, sources)
        return structs.replace(plugin, name_length=_MAX_NAME_LENGTH - len(prefix))

    def with_result_limit(self, size: int) -> Self:
        return structs.replace(self, response_limit=size)

    @property
    def _urls(self) -> dict[str, str]:
        return {"base_url": self.base_url} | ({"openapi": self.openapi} if http_host(self.openapi) else {})

    @property
    def services(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(_address, self._urls.values())))

    @property
    def own_files(self) -> list[Path]:
        return self.files()

    def files(self) -> list[Path]:
        documents = () if http_host(self.openapi) else files_of(Path(self.openapi))
        return [file for file in (*(self.tls.files if self.tls else ()), *documents) if file]

    @property
    def header_credentials(self) -> tuple[str, ...]:
        return credentials_in(self.headers.values())
