"""The plugins that an adapter serves: `grpc =` and `mcp =`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from msgspec import Struct, field, json, structs

from .access import TlsConfig
from .address import is_loopback
from .errors import KeyRuleError
from .fields import (
    Command,
    Count,
    Duration,
    File,
    between,
    matching,
)
from .plugins import Address, LaunchedPlugin, check_encrypted, own_keys
from .server_folder import anchored_command, anchored_env, is_private, private_folder

# As much of a stream as a model can read, and a wait that a person can bear.
DEFAULT_COLLECT_MESSAGES = 100
DEFAULT_COLLECT_DURATION = 5.0
# A message is written once for each depth that it occurs at, so a deeper limit would enlarge schemas.
MAX_SCHEMA_DEPTH = 10

MetadataName = Annotated[
    str,
    matching(
        r"(?i)(?!grpc-)[0-9a-z_.-]+(?<!-bin)",
        'a name has letters, digits, "_", "." and "-", and is neither grpc-* nor *-bin',
    ),
]
HeaderName = Annotated[
    str,
    matching(
        r"(?i)(?!mcp-)[0-9a-z!#$%&'*+.^_`|~-]+",
        "a header's name has no spaces or colons, and Mcp-* belongs to the protocol",
    ),
]


class CollectConfig(Struct, frozen=True, kw_only=True):
    """Where a service's stream is cut."""

    messages: Count = DEFAULT_COLLECT_MESSAGES
    duration: Duration = DEFAULT_COLLECT_DURATION


class GrpcService(LaunchedPlugin, frozen=True, kw_only=True):
    """An ordinary gRPC service. The process that the bridge starts is the adapter."""

    grpc: Address
    tls: TlsConfig | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    fixed: dict[str, Any] = field(default_factory=dict)
    descriptor_set: File | None = None
    metadata: dict[MetadataName, str] = field(default_factory=dict)
    output_schemas: bool = False
    text_fields: tuple[str, ...] = ()
    collect: CollectConfig | None = None
    schema_depth: Annotated[int, between(1, MAX_SCHEMA_DEPTH)] | None = None

    def __post_init__(self) -> None:
        if not self.include:
            raise KeyRuleError(
                "grpc",
                'needs a list of the methods to serve; add include = ["package.Service/Get*"], or ["*"]',
            )
        _check_header_values("metadata", self.metadata)
        check_encrypted(self, self.tls, "grpc", [self.grpc])

    @property
    def launch_command(self) -> tuple[str, ...]:
        # With -P, a folder named grpc or google in the working directory cannot hide a library.
        return sys.executable, "-P", "-m", "plugbridge.adapters.grpc"

    @property
    def launch_env(self) -> dict[str, str]:
        """The adapter's settings go here, since anyone may read a command line."""
        settings = {key: getattr(self, key) for key in own_keys(GrpcService, LaunchedPlugin)}
        return self.env | {"PLUGBRIDGE_ADAPTER": json.encode(settings, enc_hook=str).decode()}


class McpPlugin(LaunchedPlugin, frozen=True, kw_only=True):
    """An MCP server: a command to launch on stdio, or a URL. The bridge starts the adapter."""

    mcp: str | Command
    headers: dict[HeaderName, str] = field(default_factory=dict)
    questions: bool = False
    absolute_uris: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.mcp, str):
            _check_mcp_url(self.mcp, self.insecure)
        elif self.headers:
            raise KeyRuleError("headers", "applies only to a server with a URL; a launched one takes env")
        _check_header_values("headers", self.headers)

    def in_private_folder(self, plugin: str, sources: Sequence[Path]) -> Self:
        """Moves a launched server out of `cwd`, whose files it can still name. Raises OSError."""
        if isinstance(self.mcp, str):
            return self
        env = self.env
        if "PYTHONPATH" in self.pass_env and "PYTHONPATH" in os.environ:
            env = {"PYTHONPATH": os.environ["PYTHONPATH"]} | env
        return structs.replace(
            self,
            mcp=anchored_command(self.mcp, self.cwd),
            env=anchored_env(env, self.mcp, self.cwd),
            cwd=private_folder(plugin, sources),
        )

    @property
    def start_hint(self) -> str:
        """To follow the report of a failed start."""
        if not is_private(self.cwd):
            return ""
        return '; it works in a private folder, so if it must start in another, set cwd, such as cwd = "."'

    @property
    def launch_command(self) -> tuple[str, ...]:
        return sys.executable, "-P", "-m", "plugbridge.adapters.mcp"

    @property
    def launch_env(self) -> dict[str, str]:
        """A launched server's `env` is for it alone: its PYTHONPATH, say, could break the adapter."""
        settings = {key: getattr(self, key) for key in ("mcp", "headers", "questions", "env")}
        own = {"PLUGBRIDGE_ADAPTER": json.encode(settings).decode()}
        if isinstance(self.mcp, str):
            return self.env | own
        return own


# These two run where values are not quoted in errors, since a header or a URL may hold a credential.
def _check_header_values(key: str, headers: dict[str, str]) -> None:
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise KeyRuleError(key, "a value must be one line of ASCII")


def _check_mcp_url(url: str, insecure: bool) -> None:
    try:
        parts = urlsplit(url)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url or not url.isprintable() or " " in url:
        raise KeyRuleError(
            "mcp",
            'is not a URL; write "https://host/mcp", or a command as a list: ["uvx", "mcp-server-git"]',
        )
    if parts.scheme == "http" and not (insecure or is_loopback(parts.hostname or "")):
        raise KeyRuleError(
            "mcp",
            "is not on this machine, so calls would cross the network unencrypted; "
            "use https, or set insecure = true if you trust the network",
        )
