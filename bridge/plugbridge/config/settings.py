"""plugbridge.toml as a whole. To add a key or a table, add a field: the reader follows the annotations."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Struct, field
from msgspec.structs import replace

from .access import ADMIN_SCOPE, BASE_SCOPE, AuthConfig, IdentityConfig, Network, Url
from .address import is_local, is_store_url
from .errors import KeyRuleError
from .fields import (
    Choose,
    Count,
    Duration,
    Size,
    between,
)
from .guardrails import GuardrailConfig
from .history import HistoryConfig
from .kinds import choose_type
from .plugins import PluginConfig, PluginId
from .spending import BudgetConfig, LlmConfig, LlmGrant, ModelConfig
from .toolsets import ToolsetConfig, ToolsetName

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

# With the time that plugins get to exit, well within the 30 s that Kubernetes allows.
DEFAULT_SHUTDOWN_GRACE = 10.0
# Outlasts a person's break from a conversation.
DEFAULT_SESSION_TIMEOUT = 30 * 60.0
# Hosted clients open a session for each call and never end it. This many is hours of one person's work.
DEFAULT_SESSIONS_PER_USER = 1000
# A client sends its headers in one packet, as soon as it has connected.
DEFAULT_HEADER_TIMEOUT = 10.0
# Enough for the largest request at a megabit a second.
DEFAULT_BODY_TIMEOUT = 150.0
# As long as nginx waits for a client that reads nothing.
DEFAULT_SEND_TIMEOUT = 60.0
# One user's half holds eight of the largest requests.
DEFAULT_IN_FLIGHT_SIZE = 256 * 1024 * 1024
# As many calls as a plugin runs at once by default.
DEFAULT_BATCH_SIZE = 64

# More than a person would put up with, and where the official Python client stops too.
DEFAULT_INPUT_ROUNDS = 10
# Well within the minute after which clients and proxies give up on a silent request.
DEFAULT_HEARTBEAT = 10.0
# The least that the SDK's cipher takes.
MIN_KEY_BYTES = 32

# Below the five seconds that the OpenAI Agents SDK gives a call.
DEFAULT_TASK_WAIT = 3.0
# Longer than a conversation stays with one result.
DEFAULT_KEEP = 3600.0
# More than an agent starts at once, and a third of what one replica runs by default.
DEFAULT_RUNNING_PER_USER = 16
DEFAULT_STORED_RESULT = 64 * 2**20
# One user has room for nearly four of the largest results, and the store for about four such users.
DEFAULT_STORE_PER_USER = 256 * 2**20
DEFAULT_STORE_SIZE = 2**30

# Time for an admin to come back from a meeting, and then for the caller to call again.
DEFAULT_APPROVAL_TIMEOUT = 3600.0

FIND_TOOLS, CALL_TOOL = "plugbridge__find_tools", "plugbridge__call_tool"
GET_TASK, CANCEL_TASK = "plugbridge__get_task", "plugbridge__cancel_task"
READ_RESULT = "plugbridge__read_result"


class HttpConfig(Struct, frozen=True, kw_only=True):
    """`[http]`."""

    public_url: Url | None = None
    trusted_proxies: tuple[Network, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    json_response: bool = False
    session_timeout: Duration = DEFAULT_SESSION_TIMEOUT
    sessions_per_user: Count = DEFAULT_SESSIONS_PER_USER
    header_timeout: Duration = DEFAULT_HEADER_TIMEOUT
    body_timeout: Duration = DEFAULT_BODY_TIMEOUT
    send_timeout: Duration = DEFAULT_SEND_TIMEOUT
    in_flight_size: Size = DEFAULT_IN_FLIGHT_SIZE
    batch_size: Count = DEFAULT_BATCH_SIZE

    @property
    def public_origin(self) -> str | None:
        """As a browser writes it, without the usual port."""
        if self.public_url is None:
            return None
        public = urlsplit(self.public_url)
        return f"{public.scheme}://{public.netloc}".removesuffix(
            ":443" if public.scheme == "https" else ":80"
        )


class Limits(Struct, frozen=True, kw_only=True):
    """`[limits]`. Sizes are bytes."""

    request_size: Size = DEFAULT_REQUEST_SIZE
    result_size: Size = DEFAULT_RESULT_SIZE
    stored_result: Size = DEFAULT_STORED_RESULT
    json_depth: Annotated[int, between(1, MAX_JSON_DEPTH)] = DEFAULT_JSON_DEPTH
    tools_per_plugin: Count = DEFAULT_TOOLS_PER_PLUGIN
    queue_calls: Count = DEFAULT_QUEUE_CALLS
    queue_size: Size = DEFAULT_QUEUE_SIZE
    input_rounds: Count = DEFAULT_INPUT_ROUNDS


class TasksConfig(Struct, frozen=True, kw_only=True):
    """`[tasks]`: background calls, and stored results."""

    wait: Duration = DEFAULT_TASK_WAIT
    keep: Duration = DEFAULT_KEEP
    running_per_user: Count = DEFAULT_RUNNING_PER_USER
    store_per_user: Size = DEFAULT_STORE_PER_USER
    store_size: Size = DEFAULT_STORE_SIZE


class StateConfig(Struct, frozen=True, kw_only=True):
    """`[state]`: what several bridges share."""

    url: str | None = None
    file: Path | None = None
    dir: Path | None = None
    seal_keys: tuple[str, ...] = ()
    allow_eviction: bool = False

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

    plugins: dict[PluginId, Annotated[PluginConfig, Choose(choose_type)]] = field(default_factory=dict)
    toolsets: dict[ToolsetName, ToolsetConfig] = field(default_factory=dict)
    http: HttpConfig = field(default_factory=HttpConfig)
    limits: Limits = field(default_factory=Limits)
    auth: AuthConfig | None = None
    identity: IdentityConfig | None = None
    llm: LlmConfig | None = None
    budget: BudgetConfig | None = None
    guardrails: tuple[GuardrailConfig, ...] = ()
    tasks: TasksConfig = field(default_factory=TasksConfig)
    state: StateConfig = field(default_factory=StateConfig)
    locked: bool = False
    history: HistoryConfig | None = None
    approval_timeout: Duration = DEFAULT_APPROVAL_TIMEOUT
    heartbeat: Duration = DEFAULT_HEARTBEAT
    shutdown_grace: Duration = DEFAULT_SHUTDOWN_GRACE
    # Set by `load`; not a key.
    sources: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        for id, plugin in self.plugins.items():
            if plugin.llm:
                self._check_grant(id, plugin, plugin.llm)
        for token in self.auth.tokens if self.auth else ():
            for name in set(token.toolsets or ()) - self.toolsets.keys():
                raise KeyRuleError("auth", f"a token of {token.user} names no known toolset in {name!r}")
        if all(plugin.prefix for plugin in self.plugins.values()):
            for rule in self.guardrails:
                if rule.tool and rule.tool.partition("__")[0] not in self.plugins:
                    raise KeyRuleError(
                        "guardrails", f'no enabled plugin has {rule.tool}; write "<plugin id>__<tool>"'
                    )

    def _check_grant(self, id: str, plugin: PluginConfig, grant: LlmGrant) -> None:
        if self.llm is None:
            raise ValueError(f"plugins.{id}.llm grants models, but there is no [llm]; add it, with base_url")
        is_remote = not all(map(is_local, plugin.addresses))
        if is_remote and not self.llm.listen:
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
    def state_dir(self) -> Path:
        """By default beside the first TOML source, or else the first script."""
        folders = [
            source.parent for source in sorted(self.sources, key=lambda source: source.suffix == ".py")
        ]
        return self.state.dir or (folders[0] if folders else Path.cwd()) / ".plugbridge"

    @property
    def spending_file(self) -> Path:
        beside = next(
            (source for source in self.sources if source.suffix != ".py"), Path.cwd() / "plugbridge.toml"
        )
        return self.state.file or beside.with_name("plugbridge-spending.sqlite")

    @property
    def scopes(self) -> list[str]:
        """All that a client may need, as it must ask for them. Those of what is hidden are not advertised."""
        named = {scope for toolset in self.toolsets.values() for scope in toolset.scopes}
        for plugin in self.plugins.values():
            if not plugin.hidden:
                named.update(
                    plugin.scopes, *(tool.scopes for tool in plugin.tools.values() if not tool.hidden)
                )
        jwt = self.auth.jwt if self.auth else None
        required, prefix = (jwt.required_scope, jwt.scope_prefix) if jwt else (BASE_SCOPE, "")
        return [prefix + scope for scope in (required, *sorted(named - {required, ADMIN_SCOPE})) if scope]


def debugging(config: Config, plugin: str) -> Config:
    """Gives the terminal to one copy of the plugin, and lets it take any time.

    If there is no such plugin, as when names have no prefix, that applies to every launched one.
    """
    plugins = dict(config.plugins)
    for id, each in plugins.items():
        if id == plugin or plugin not in plugins:
            plugins[id] = each.debugged()
    return replace(config, plugins=plugins)
