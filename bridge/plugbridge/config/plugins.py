"""`[plugins.<id>]`: where a plugin is, and the operator's word on it."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Struct, field, json

from .access import RateLimit, Scope, TlsConfig
from .address import check_address, is_local
from .errors import KeyRuleError
from .fields import (
    Check,
    Command,
    Count,
    Duration,
    File,
    Folder,
    VariableName,
    between,
    matching,
)
from .spending import LlmGrant, Money, Reserve

# Room for a cold interpreter or JVM on a busy machine.
DEFAULT_START_TIMEOUT = 30.0
# MCP clients commonly give up after a minute.
DEFAULT_CALL_TIMEOUT = 60.0
# Below the 100 concurrent streams that HTTP/2 servers commonly allow, which leaves room for Cancel.
DEFAULT_MAX_CONCURRENCY = 64
# A probe is cheap, and a replica that hangs gets calls until it has missed one.
DEFAULT_PROBE_INTERVAL = 5.0
# Each is a process with two descriptors and a thread in the bridge; more is surely a slip of the keyboard.
MAX_REPLICAS = 64
# More than bad luck, and a pause that a person waiting on a model can bear.
DEFAULT_BREAKER_FAILURES = 5
DEFAULT_BREAKER_COOLDOWN = 30.0

# The keys that say where a plugin is. A plugin has exactly one.
LOCATION_KEYS = ("python", "command", "address", "grpc")
# The keys that mean something only beside `grpc`.
ADAPTER_KEYS = ("include", "exclude", "fixed", "descriptor_set", "metadata", "output_schemas")
# The keys that mean something only when the bridge starts the process.
LAUNCH_KEYS = ("cwd", "env", "env_file", "pass_env", "transport", "replicas")
# A change to one of these takes new replicas. A change to any other key takes only a new catalog.
REPLICA_KEYS = (
    *LOCATION_KEYS,
    *LAUNCH_KEYS,
    *ADAPTER_KEYS,
    "tls",
    "max_concurrency",
    "probe_interval",
    "start_timeout",
)

# With no underscore in an id, the first "__" always splits a published name.
PLUGIN_ID = r"[a-z0-9]+(-[a-z0-9]+)*"
PLUGIN_ID_RULE = "lower-case letters and digits, with single hyphens between them"

PluginId = Annotated[str, matching(PLUGIN_ID, f'a plugin\'s id is {PLUGIN_ID_RULE}, such as "my-notes"')]
Address = Annotated[str, Check(check_address)]
MetadataName = Annotated[
    str,
    matching(
        r"(?i)(?!grpc-)[0-9a-z_.-]+(?<!-bin)",
        'a name has letters, digits, "_", "." and "-", and is neither grpc-* nor *-bin',
    ),
]
ToolName = Annotated[str, matching(r"[a-zA-Z0-9_-]{1,64}", 'use 1 to 64 letters, digits, "_" and "-"')]


class PromptConfig(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>.prompts.<name>]`."""

    enabled: bool = True
    rename: ToolName | None = None
    description: str | None = None


class ToolConfig(PromptConfig, frozen=True, kw_only=True):
    """`[plugins.<id>.tools.<name>]`: the operator's word on one tool, which wins over the plugin's."""

    hidden: bool = False
    timeout: Duration | None = None
    retry: bool | None = None
    cost: Money = 0
    reserve: Reserve = field(default_factory=Reserve)
    scopes: tuple[Scope, ...] = ()
    rate_limit: RateLimit | None = None


class BreakerConfig(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>.breaker]`."""

    failures: Count = DEFAULT_BREAKER_FAILURES
    cooldown: Duration = DEFAULT_BREAKER_COOLDOWN


class PluginConfig(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>]`. After `load`, `env` includes the values of `env_file`."""

    python: File | None = None
    command: Command | None = None
    address: Address | tuple[Address, ...] | None = None
    grpc: Address | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    fixed: dict[str, Any] = field(default_factory=dict)
    descriptor_set: File | None = None
    metadata: dict[MetadataName, str] = field(default_factory=dict)
    output_schemas: bool = False
    cwd: Folder = field(default_factory=Path.cwd)
    env: dict[VariableName, str] = field(default_factory=dict)
    env_file: File | None = None
    pass_env: tuple[VariableName, ...] = ()
    enabled: bool = True
    hidden: bool = False
    start_timeout: Duration = DEFAULT_START_TIMEOUT
    timeout: Duration = DEFAULT_CALL_TIMEOUT
    max_concurrency: Count = DEFAULT_MAX_CONCURRENCY
    replicas: Annotated[int, between(1, MAX_REPLICAS)] = 1
    probe_interval: Duration = DEFAULT_PROBE_INTERVAL
    breaker: BreakerConfig = field(default_factory=BreakerConfig)
    prefix: bool = True
    absolute_uris: bool = False
    schemas: Literal["portable", "verbatim"] = "portable"
    transport: Literal["unix", "tcp"] = "unix"
    insecure: bool = False
    tls: TlsConfig | None = None
    llm: LlmGrant | None = None
    scopes: tuple[Scope, ...] = ()
    rate_limit: RateLimit | None = None
    tools: dict[str, ToolConfig] = field(default_factory=dict)
    prompts: dict[str, PromptConfig] = field(default_factory=dict)

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.address,) if isinstance(self.address, str) else self.address or ()

    @property
    def launch_command(self) -> tuple[str, ...]:
        # With -P, a folder named grpc or google in the working directory cannot hide a library.
        python = ("-P", "-m", "plugbridge.adapter") if self.grpc else (str(self.python),)
        return self.command or (sys.executable, *python)

    @property
    def launch_env(self) -> dict[str, str]:
        """The adapter's settings go here, since anyone may read a command line."""
        if not self.grpc:
            return self.env
        settings = {key: getattr(self, key) for key in ("grpc", "tls", *ADAPTER_KEYS)}
        return self.env | {"PLUGBRIDGE_ADAPTER": json.encode(settings, enc_hook=str).decode()}

    def runs_like(self, other: "PluginConfig") -> bool:
        return all(getattr(self, key) == getattr(other, key) for key in REPLICA_KEYS)

    def __post_init__(self) -> None:
        given = [key for key in LOCATION_KEYS if getattr(self, key) is not None]
        if not given:
            raise ValueError(
                'says nothing of where the plugin is; add one of python = "plugin.py", '
                'command = ["./plugin"], address = "127.0.0.1:50051" and, for an ordinary gRPC service, grpc'
            )
        if len(given) > 1:
            raise KeyRuleError(given[-1], f"a plugin has only one of {' and '.join(given)}; remove the rest")
        if self.address == ():
            raise KeyRuleError("address", "the list is empty; give at least one address")
        if self.grpc and not self.include:
            raise KeyRuleError(
                "grpc",
                'needs a list of the methods to serve; add include = ["package.Service/Get*"], or ["*"]',
            )
        # Checked here, where values are not quoted: they may be credentials.
        if not all(value.isascii() and value.isprintable() for value in self.metadata.values()):
            raise KeyRuleError("metadata", "a value must be one line of ASCII")
        if self.tls and not (self.address or self.grpc):
            raise KeyRuleError("tls", "applies only to a plugin with an address, or to grpc; remove the key")
        remote = not all(map(is_local, [self.grpc] if self.grpc else self.addresses))
        if remote and not self.insecure and not self.tls:
            raise KeyRuleError(
                given[0],
                "is not on this machine, so calls would cross the network unencrypted; "
                "add a tls table, or set insecure = true if you trust the network",
            )
