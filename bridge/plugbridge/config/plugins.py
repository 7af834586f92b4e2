"""`[plugins.<id>]`: where a plugin is, and the operator's settings for it."""

import glob
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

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
    Parse,
    Size,
    VariableName,
    between,
    matching,
    resolve_path,
)
from .spending import LlmGrant, Money, Reserve

# Room for a cold interpreter or JVM on a busy machine.
DEFAULT_START_TIMEOUT = 30.0
# MCP clients commonly give up after a minute.
DEFAULT_CALL_TIMEOUT = 60.0
# Room for a build or an export, and still an end for work that hangs.
DEFAULT_BACKGROUND_TIMEOUT = 3600.0
# Below the 100 concurrent streams that HTTP/2 servers commonly allow, which leaves room for Cancel.
DEFAULT_MAX_CONCURRENCY = 64
# A probe is cheap, and a replica that hangs gets calls until it has missed one.
DEFAULT_PROBE_INTERVAL = 5.0
# Each is a process with two descriptors and a thread in the bridge; more is surely a slip of the keyboard.
MAX_REPLICAS = 64
# More than bad luck, and a pause that a person waiting on a model can bear.
DEFAULT_BREAKER_FAILURES = 5
DEFAULT_BREAKER_COOLDOWN = 30.0

# With no underscore in an id, the first "__" always splits a published name.
PLUGIN_ID = r"[a-z0-9]+(-[a-z0-9]+)*"
PLUGIN_ID_RULE = "lower-case letters and digits, with single hyphens between them"

PluginId = Annotated[str, matching(PLUGIN_ID, f'a plugin\'s id is {PLUGIN_ID_RULE}, such as "my-notes"')]
Address = Annotated[str, Check(check_address)]
ToolName = Annotated[str, matching(r"[a-zA-Z0-9_-]{1,64}", 'use 1 to 64 letters, digits, "_" and "-"')]


def _absolute_pattern(pattern: str, folder: Path) -> str:
    return str(resolve_path(pattern, Path(glob.escape(str(folder)))))


Background = bool | Literal["required"]
Approve = Literal["caller", "admin", False]


def _one_of(*choices: str | bool) -> Parse:
    """For a key that takes words and booleans. A variable can give either only as a string."""

    def parse(value: object) -> str | bool:
        for choice in choices:
            if str(choice).lower() == str(value).lower():
                return choice
        raise ValueError("must be " + " or ".join(json.encode(choice).decode() for choice in choices))

    return Parse(parse)


class PromptConfig(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>.prompts.<name>]`."""

    enabled: bool = True
    rename: ToolName | None = None
    description: str | None = None


class ToolConfig(PromptConfig, frozen=True, kw_only=True):
    """`[plugins.<id>.tools.<name>]`: settings for one tool, which win over what the plugin declares."""

    hidden: bool = False
    timeout: Duration | None = None
    background: Annotated[Background, _one_of(True, False, "required")] | None = None
    preview: Size | None = None
    approve: Annotated[Approve, _one_of("caller", "admin", False)] | None = None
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
    """`[plugins.<id>]`: the keys that every plugin has. Each way of reaching a plugin is a subclass."""

    enabled: bool = True
    hidden: bool = False
    start_timeout: Duration = DEFAULT_START_TIMEOUT
    timeout: Duration | None = None
    preview: Size | None = None
    max_concurrency: Count = DEFAULT_MAX_CONCURRENCY
    probe_interval: Duration = DEFAULT_PROBE_INTERVAL
    breaker: BreakerConfig = field(default_factory=BreakerConfig)
    prefix: bool = True
    absolute_uris: bool = False
    unchecked_variables: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By the plugin's own template: the variables that need not be safe as paths."""
    schemas: Literal["portable", "verbatim"] = "portable"
    unknown_arguments: Literal["refuse", "drop"] = "refuse"
    insecure: bool = False
    approve: Annotated[Approve, _one_of("caller", "admin", False)] = False
    llm: LlmGrant | None = None
    scopes: tuple[Scope, ...] = ()
    rate_limit: RateLimit | None = None
    tools: dict[str, ToolConfig] = field(default_factory=dict)
    prompts: dict[str, PromptConfig] = field(default_factory=dict)

    @property
    def call_timeout(self) -> float:
        return self.timeout or DEFAULT_CALL_TIMEOUT

    @property
    def previews(self) -> bool:
        """Whether any of its results may be as large as `limits.stored_result`."""
        return bool(self.preview) or any(tool.preview for tool in self.tools.values())

    def runs_like(self, other: "PluginConfig") -> bool:
        """Whether replicas that were started under the one will do for the other."""
        keys = [*own_keys(type(self)), "max_concurrency", "probe_interval", "start_timeout", "previews"]
        return type(self) is type(other) and all(getattr(self, key) == getattr(other, key) for key in keys)


class LaunchedPlugin(PluginConfig, frozen=True, kw_only=True):
    """One whose process the bridge starts. After `load`, `env` includes the values of `env_file`."""

    cwd: Folder = field(default_factory=Path.cwd)
    env: dict[VariableName, str] = field(default_factory=dict)
    env_file: File | None = None
    pass_env: tuple[VariableName, ...] = ()
    replicas: Annotated[int, between(1, MAX_REPLICAS)] = 1
    transport: Literal["unix", "tcp"] = "unix"
    watch: tuple[Annotated[str, Check(_absolute_pattern)], ...] = ()
    debug: bool = False
    """Not a key: `debugging` sets it."""

    @property
    def launch_command(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def launch_env(self) -> dict[str, str]:
        return self.env


class ScriptPlugin(LaunchedPlugin, frozen=True, kw_only=True):
    python: File

    @property
    def launch_command(self) -> tuple[str, ...]:
        return sys.executable, str(self.python)


class CommandPlugin(LaunchedPlugin, frozen=True, kw_only=True):
    command: Command

    @property
    def launch_command(self) -> tuple[str, ...]:
        return self.command


class RemotePlugin(PluginConfig, frozen=True, kw_only=True):
    """One that is already running."""

    address: Address | tuple[Address, ...]
    tls: TlsConfig | None = None

    def __post_init__(self) -> None:
        if not self.addresses:
            raise KeyRuleError("address", "the list is empty; give at least one address")
        check_encrypted(self, self.tls, "address", self.addresses)

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.address,) if isinstance(self.address, str) else self.address


def own_keys(kind: type[PluginConfig], base: type[PluginConfig] = PluginConfig) -> list[str]:
    """The keys that a type of plugin adds to those of `base`."""
    return [key for key in kind.__struct_fields__ if key not in base.__struct_fields__]


def check_encrypted(
    plugin: PluginConfig, tls: TlsConfig | None, key: str, addresses: Collection[str]
) -> None:
    if not (tls or plugin.insecure or all(map(is_local, addresses))):
        raise KeyRuleError(
            key,
            "is not on this machine, so calls would cross the network unencrypted; "
            "add a tls table, or set insecure = true if you trust the network",
        )
