"""Every key of plugbridge.toml. To add a key or a table, add a field: the reader follows the annotations."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Struct, field

from .access import BASE_SCOPE, AuthConfig, IdentityConfig, Network, RateLimit, Scope, TlsConfig, Url
from .address import check_address, is_local, is_store_url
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
from .guardrails import GuardrailConfig
from .spending import BudgetConfig, LlmConfig, LlmGrant, ModelConfig, Money, Reserve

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

# A probe is cheap, and a replica that hangs gets calls until it has missed one.
DEFAULT_PROBE_INTERVAL = 5.0
# Each is a process with two descriptors and a thread in the bridge; more is surely a slip of the keyboard.
MAX_REPLICAS = 64
# More than bad luck, and a pause that a person waiting on a model can bear.
DEFAULT_BREAKER_FAILURES = 5
DEFAULT_BREAKER_COOLDOWN = 30.0
# With the time that plugins get to exit, well within the 30 s that Kubernetes allows.
DEFAULT_SHUTDOWN_GRACE = 10.0
# Outlasts a person's break from a conversation.
DEFAULT_SESSION_TIMEOUT = 30 * 60.0

# More than a person would put up with, and where the official Python client stops too.
DEFAULT_INPUT_ROUNDS = 10
# Well within the minute after which clients and proxies give up on a silent request.
DEFAULT_HEARTBEAT = 10.0
# The least that the SDK's cipher takes.
MIN_KEY_BYTES = 32


# The keys that say where a plugin is. A plugin has exactly one.
LOCATION_KEYS = ("python", "command", "address")
# The keys that mean something only when the bridge starts the process.
LAUNCH_KEYS = ("cwd", "env", "env_file", "pass_env", "transport", "replicas")
# A change to one of these takes new replicas. A change to any other key takes only a new catalog.
REPLICA_KEYS = (*LOCATION_KEYS, *LAUNCH_KEYS, "tls", "max_concurrency", "probe_interval", "start_timeout")

# With no underscore in an id, the first "__" always splits a published name.
PLUGIN_ID = r"[a-z0-9]+(-[a-z0-9]+)*"
PLUGIN_ID_RULE = "lower-case letters and digits, with single hyphens between them"

PluginId = Annotated[str, matching(PLUGIN_ID, f'a plugin\'s id is {PLUGIN_ID_RULE}, such as "my-notes"')]
Address = Annotated[str, Check(check_address)]
ToolName = Annotated[str, matching(r"[a-zA-Z0-9_-]{1,64}", 'use 1 to 64 letters, digits, "_" and "-"')]


class PromptConfig(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>.prompts.<name>]`."""

    enabled: bool = True
    rename: ToolName | None = None
    description: str | None = None


class ToolConfig(PromptConfig, frozen=True, kw_only=True):
    """`[plugins.<id>.tools.<name>]`: the operator's word on one tool, which wins over the plugin's."""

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
    cwd: Folder = field(default_factory=Path.cwd)
    env: dict[VariableName, str] = field(default_factory=dict)
    env_file: File | None = None
    pass_env: tuple[VariableName, ...] = ()
    enabled: bool = True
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

    def runs_like(self, other: "PluginConfig") -> bool:
        return all(getattr(self, key) == getattr(other, key) for key in REPLICA_KEYS)

    def __post_init__(self) -> None:
        given = [key for key in LOCATION_KEYS if getattr(self, key) is not None]
        if not given:
            raise ValueError(
                'says nothing of where the plugin is; add one of python = "plugin.py", '
                'command = ["./plugin"] and address = "127.0.0.1:50051"'
            )
        if len(given) > 1:
            raise KeyRuleError(given[-1], f"a plugin has only one of {' and '.join(given)}; remove the rest")
        if self.address == ():
            raise KeyRuleError("address", "the list is empty; give at least one address")
        if self.tls and not self.address:
            raise KeyRuleError("tls", "applies only to a plugin with an address; remove the key")
        if not self.insecure and not self.tls and not all(map(is_local, self.addresses)):
            raise KeyRuleError(
                "address",
                "is not on this machine, so calls would cross the network unencrypted; "
                "add a tls table, or set insecure = true if you trust the network",
            )


class HttpConfig(Struct, frozen=True, kw_only=True):
    """`[http]`."""

    public_url: Url | None = None
    trusted_proxies: tuple[Network, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    json_response: bool = False
    session_timeout: Duration = DEFAULT_SESSION_TIMEOUT


class Limits(Struct, frozen=True, kw_only=True):
    """`[limits]`. Sizes are bytes."""

    request_size: Size = DEFAULT_REQUEST_SIZE
    result_size: Size = DEFAULT_RESULT_SIZE
    json_depth: Annotated[int, between(1, MAX_JSON_DEPTH)] = DEFAULT_JSON_DEPTH
    tools_per_plugin: Count = DEFAULT_TOOLS_PER_PLUGIN
    queue_calls: Count = DEFAULT_QUEUE_CALLS
    queue_size: Size = DEFAULT_QUEUE_SIZE
    input_rounds: Count = DEFAULT_INPUT_ROUNDS


class StateConfig(Struct, frozen=True, kw_only=True):
    """`[state]`: what several bridges share."""

    url: str | None = None
    file: Path | None = None
    seal_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # Checked here, where values are not quoted: both keys hold credentials.
        if self.url is not None and not is_store_url(self.url):
            raise KeyRuleError(
                "url",
                'write "redis://:password@host:6379/0", for Valkey too, with the password percent-encoded; '
                "rediss:// is TLS, and its only options are ssl_ca_certs, ssl_certfile and ssl_keyfile",
            )
        if any(
            len(key.encode(errors="ignore")) < MIN_KEY_BYTES or not key.isprintable()
            for key in self.seal_keys
        ):
            raise KeyRuleError(
                "seal_keys", "a key is 32 characters or more; make one with: openssl rand -hex 32"
            )


class Config(Struct, frozen=True, kw_only=True):
    """All sources, merged. `plugins` holds the enabled ones, in the order of their first mention."""

    plugins: dict[PluginId, PluginConfig] = field(default_factory=dict)
    http: HttpConfig = field(default_factory=HttpConfig)
    limits: Limits = field(default_factory=Limits)
    auth: AuthConfig | None = None
    identity: IdentityConfig | None = None
    llm: LlmConfig | None = None
    budget: BudgetConfig | None = None
    guardrails: tuple[GuardrailConfig, ...] = ()
    state: StateConfig = field(default_factory=StateConfig)
    heartbeat: Duration = DEFAULT_HEARTBEAT
    shutdown_grace: Duration = DEFAULT_SHUTDOWN_GRACE
    # Set by `load`; not a key.
    sources: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        for id, plugin in self.plugins.items():
            if plugin.llm:
                self._check_grant(id, plugin, plugin.llm)

    def _check_grant(self, id: str, plugin: PluginConfig, grant: LlmGrant) -> None:
        if self.llm is None:
            raise ValueError(f"plugins.{id}.llm grants models, but there is no [llm]; add it, with base_url")
        if not self.llm.listen and not all(map(is_local, plugin.addresses)):
            raise KeyRuleError(
                "llm", f"plugin {id} is on another machine; add listen, so that it can connect"
            )
        for name in grant.models if self.budget and self.budget.limits_cost else ():
            model = self.llm.models.get(name) or ModelConfig()
            if model.input_price is None or model.output_price is None:
                raise KeyRuleError(
                    "llm", f"the budget limits cost, so models.{name} needs input_price and output_price"
                )

    @property
    def spending_file(self) -> Path:
        beside = next(
            (source for source in self.sources if source.suffix != ".py"), Path.cwd() / "plugbridge.toml"
        )
        return self.state.file or beside.with_name("plugbridge-spending.sqlite")

    @property
    def scopes(self) -> list[str]:
        """All that anything here asks for."""
        named = {scope for plugin in self.plugins.values() for scope in plugin.scopes}
        named |= {
            scope
            for plugin in self.plugins.values()
            for tool in plugin.tools.values()
            for scope in tool.scopes
        }
        return [BASE_SCOPE, *sorted(named - {BASE_SCOPE})]
