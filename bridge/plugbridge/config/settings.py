"""Every key of plugbridge.toml. To add a key or a table, add a field: the reader follows the annotations."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Struct, field

from .address import check_address, is_local
from .errors import KeyRuleError
from .fields import (
    Check,
    Command,
    Count,
    Duration,
    File,
    Folder,
    Size,
    VariableName,
    between,
    matching,
)

# Room for a cold interpreter or JVM on a busy machine.
DEFAULT_START_TIMEOUT = 30.0
# MCP clients commonly give up after a minute.
DEFAULT_CALL_TIMEOUT = 60.0
# Below the 100 concurrent streams that HTTP/2 servers commonly allow, which leaves room for Cancel.
DEFAULT_MAX_CONCURRENCY = 64
# Room for a document or a few images in base64.
DEFAULT_REQUEST_SIZE = 16 * 2**20
# The TypeScript client closes a stdio connection on a message above 10 MiB.
DEFAULT_RESULT_SIZE = 8 * 2**20
# Deeper than any real document, and the default limit of common JSON parsers.
DEFAULT_JSON_DEPTH = 128
# The MCP SDK's parser and serialiser give up soon after this.
MAX_JSON_DEPTH = 200
# Far more than a model can use: it only stops a runaway plugin from filling the bridge's memory.
DEFAULT_TOOLS_PER_PLUGIN = 10_000
# A queue takes a burst; a longer one would only hold calls until their deadlines pass.
DEFAULT_QUEUE_CALLS = 1024
# Four requests of the largest size.
DEFAULT_QUEUE_SIZE = 64 * 2**20

# The keys that say where a plugin is. A plugin has exactly one.
LOCATION_KEYS = ("python", "command", "address")
# The keys that mean something only when the bridge starts the process.
LAUNCH_KEYS = ("cwd", "env", "env_file", "pass_env", "transport")

# With no underscore in an id, the first "__" always splits a published name.
PLUGIN_ID = r"[a-z0-9]+(-[a-z0-9]+)*"
PLUGIN_ID_RULE = "lower-case letters and digits, with single hyphens between them"

PluginId = Annotated[str, matching(PLUGIN_ID, f'a plugin\'s id is {PLUGIN_ID_RULE}, such as "my-notes"')]
ToolName = Annotated[str, matching(r"[a-zA-Z0-9_-]{1,64}", 'use 1 to 64 letters, digits, "_" and "-"')]


class ToolConfig(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>.tools.<name>]`: the operator's word on one tool, which wins over the plugin's."""

    enabled: bool = True
    rename: ToolName | None = None
    description: str | None = None
    timeout: Duration | None = None


class PluginConfig(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>]`. After `load`, `env` includes the values of `env_file`."""

    python: File | None = None
    command: Command | None = None
    address: Annotated[str, Check(check_address)] | None = None
    cwd: Folder = field(default_factory=Path.cwd)
    env: dict[VariableName, str] = field(default_factory=dict)
    env_file: File | None = None
    pass_env: tuple[VariableName, ...] = ()
    enabled: bool = True
    start_timeout: Duration = DEFAULT_START_TIMEOUT
    timeout: Duration = DEFAULT_CALL_TIMEOUT
    max_concurrency: Count = DEFAULT_MAX_CONCURRENCY
    prefix: bool = True
    absolute_uris: bool = False
    schemas: Literal["portable", "verbatim"] = "portable"
    transport: Literal["unix", "tcp"] = "unix"
    insecure: bool = False
    tools: dict[str, ToolConfig] = field(default_factory=dict)

    def __post_init__(self) -> None:
        given = [key for key in LOCATION_KEYS if getattr(self, key) is not None]
        if not given:
            raise ValueError(
                'says nothing of where the plugin is; add one of python = "plugin.py", '
                'command = ["./plugin"] and address = "127.0.0.1:50051"'
            )
        if len(given) > 1:
            raise KeyRuleError(given[-1], f"a plugin has only one of {' and '.join(given)}; remove the rest")
        if self.address is not None and not self.insecure and not is_local(self.address):
            raise KeyRuleError(
                "address",
                "is not on this machine, so calls would cross the network unencrypted; "
                "use a loopback address, or set insecure = true if you trust the network",
            )


class HttpConfig(Struct, frozen=True, kw_only=True):
    """`[http]`."""

    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    json_response: bool = False


class Limits(Struct, frozen=True, kw_only=True):
    """`[limits]`. Sizes are bytes."""

    request_size: Size = DEFAULT_REQUEST_SIZE
    result_size: Size = DEFAULT_RESULT_SIZE
    json_depth: Annotated[int, between(1, MAX_JSON_DEPTH)] = DEFAULT_JSON_DEPTH
    tools_per_plugin: Count = DEFAULT_TOOLS_PER_PLUGIN
    queue_calls: Count = DEFAULT_QUEUE_CALLS
    queue_size: Size = DEFAULT_QUEUE_SIZE


class Config(Struct, frozen=True, kw_only=True):
    """All sources, merged. `plugins` holds the enabled ones, in the order of their first mention."""

    plugins: dict[PluginId, PluginConfig] = field(default_factory=dict)
    http: HttpConfig = field(default_factory=HttpConfig)
    limits: Limits = field(default_factory=Limits)
    # Set by `load`; not a key.
    sources: tuple[Path, ...] = ()
