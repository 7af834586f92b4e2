"""plugbridge.toml as a whole. To add a key or a table, add a field: the reader follows the annotations."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from .access import ADMIN_SCOPE, BASE_SCOPE, METRICS_SCOPE, AuthConfig, IdentityConfig, Network, Url
from .address import http_host, is_loopback, is_store_url
from .credentials import Credential, CredentialConfig, CredentialName
from .fields import Choose, Count, Duration, PluginId, Size, between, must
from .guardrails import GuardrailConfig
from .kinds import choose_type
from .plugins import PluginConfig
from .spending import BudgetConfig, LlmConfig
from .toolsets import ToolsetConfig, ToolsetName

# The MCP SDK's parser and serialiser give up soon after this.
MAX_JSON_DEPTH = 200
# The least that the SDK's cipher takes.
MIN_KEY_BYTES = 32
# A smaller history could not hold one batch of writes.
MIN_HISTORY_SIZE = 1_000_000

FIND_TOOLS, CALL_TOOL = "plugbridge__find_tools", "plugbridge__call_tool"
GET_TASK, CANCEL_TASK = "plugbridge__get_task", "plugbridge__cancel_task"
READ_RESULT = "plugbridge__read_result"


def _is_origin(url: str) -> bool:
    return bool(re.fullmatch(r"https?://[A-Za-z0-9_.:\[\]-]+/?", url) and http_host(url))


_PEER_URL_FIX = 'write only a scheme, a host and a port, such as "http://10.0.0.5:8000"'


class HttpConfig(Struct, frozen=True, kw_only=True):
    """`[http]`."""

    public_url: Url | None = None
    peer_url: Annotated[str, must(_is_origin, _PEER_URL_FIX, secret=True)] | None = None
    trusted_proxies: tuple[Network, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    json_response: bool = False
    # Outlasts a person's break from a conversation.
    session_timeout: Duration = 30 * 60.0
    # Hosted clients open a session for each call and never end it. This many is hours of one person's work.
    sessions_per_user: Count = 1000
    # A client sends its headers in one packet, as soon as it has connected.
    header_timeout: Duration = 10.0
    # Enough for the largest request at a megabit a second.
    body_timeout: Duration = 150.0
    # As long as nginx waits for a client that reads nothing.
    send_timeout: Duration = 60.0
    # One user's half holds eight of the largest requests.
    in_flight_size: Size = 256 * 1024 * 1024
    # As many calls as a plugin runs at once by default.
    batch_size: Count = 64

    @property
    def public_base(self) -> str | None:
        """What comes before /mcp and /connect."""
        return self.public_url and self.public_url.rstrip("/").removesuffix("/mcp")

    @property
    def public_origin(self) -> str | None:
        """As a browser writes it, without the usual port."""
        if self.public_url is None:
            return None
        public = urlsplit(self.public_url)
        usual_port = ":443" if public.scheme == "https" else ":80"
        return f"{public.scheme}://{public.netloc}".removesuffix(usual_port)


class Limits(Struct, frozen=True, kw_only=True):
    """`[limits]`. Sizes are bytes."""

    # Room for a document or a few images in base64.
    request_size: Size = 16 * 2**20
    # The TypeScript client closes a stdio connection on a message above 10 MiB.
    result_size: Size = 8 * 2**20
    stored_result: Size = 64 * 2**20
    # Deeper than any real document, and the default limit of common JSON parsers.
    json_depth: Annotated[int, between(1, MAX_JSON_DEPTH)] = 128
    # Far more than a model can use: it only stops a runaway plugin from filling the bridge's memory.
    tools_per_plugin: Count = 10_000
    # A queue takes a burst; a longer one would only hold calls until their deadlines pass.
    queue_calls: Count = 1024
    # Four requests of the largest size.
    queue_size: Size = 64 * 2**20
    # More than a person would put up with, and where the official Python client stops too.
    input_rounds: Count = 10


class TasksConfig(Struct, frozen=True, kw_only=True):
    """`[tasks]`: background calls, and stored results."""

    # Below the five seconds that the OpenAI Agents SDK gives a call.
    wait: Duration = 3.0
    # Longer than a conversation stays with one result.
    keep: Duration = 3600.0
    # More than an agent starts at once, and a third of what one replica runs by default.
    running_per_user: Count = 16
    # Room for nearly four of the largest results.
    store_per_user: Size = 256 * 2**20
    # Room for about four such users.
    store_size: Size = 2**30


class HistoryConfig(Struct, frozen=True, kw_only=True):
    """`[history]`."""

    keep: Duration = 30 * 86_400.0
    size: Annotated[Size, must(lambda size: size >= MIN_HISTORY_SIZE, 'must be at least "1MB"')] = 2**30
    arguments: bool = False


def _is_webhook(url: str) -> bool:
    host = http_host(url)
    return bool(host and " " not in url and (url.startswith("https://") or is_loopback(host)))


def _is_console(url: str) -> bool:
    return url.endswith("/console") and _is_origin(url.removesuffix("console"))


_WEBHOOK_FIX = "write the webhook's whole URL, which must begin with https:// unless it is on loopback"
_CONSOLE_FIX = 'write the address of the console, with no key, such as "http://127.0.0.1:8000/console"'


class ApprovalsConfig(Struct, frozen=True, kw_only=True):
    """`[approvals]`: how a request for an admin's approval is announced."""

    webhook: Annotated[str, must(_is_webhook, _WEBHOOK_FIX, secret=True)] | None = None
    format: Literal["text", "teams"] = "text"
    arguments: bool = False
    console_url: Annotated[str, must(_is_console, _CONSOLE_FIX, secret=True)] | None = None


def _is_seal_key(key: str) -> bool:
    return key.isprintable() and len(key.encode()) >= MIN_KEY_BYTES


_SEAL_KEY_FIX = "a key is 32 characters or more; make one with: openssl rand -hex 32"
_STORE_URL_FIX = (
    'write "redis://:password@host:6379/0", for Valkey too, with the password percent-encoded; '
    "rediss:// is TLS, and its only options are ssl_ca_certs, ssl_certfile and ssl_keyfile"
)


class StateConfig(Struct, frozen=True, kw_only=True):
    """`[state]`: what several bridges share."""

    url: Annotated[str, must(is_store_url, _STORE_URL_FIX, secret=True)] | None = None
    file: Path | None = None
    dir: Path | None = None
    seal_keys: tuple[Annotated[str, must(_is_seal_key, _SEAL_KEY_FIX, secret=True)], ...] = ()
    allow_eviction: bool = False


class Config(Struct, frozen=True, kw_only=True):
    """All sources, merged. `plugins` holds the enabled ones, in the order of their first mention."""

    plugins: dict[PluginId, Annotated[PluginConfig, Choose(choose_type)]] = {}
    toolsets: dict[ToolsetName, ToolsetConfig] = {}
    credentials: dict[CredentialName, CredentialConfig] = {}
    http: HttpConfig = HttpConfig()
    limits: Limits = Limits()
    auth: AuthConfig | None = None
    identity: IdentityConfig | None = None
    llm: LlmConfig | None = None
    budget: BudgetConfig | None = None
    guardrails: tuple[GuardrailConfig, ...] = ()
    tasks: TasksConfig = TasksConfig()
    state: StateConfig = StateConfig()
    locked: bool = False
    history: HistoryConfig | None = None
    approvals: ApprovalsConfig = ApprovalsConfig()
    # Time for an admin to come back from a meeting, and then for the caller to call again.
    approval_timeout: Duration = 3600.0
    # Well within the minute after which clients and proxies give up on a silent request.
    heartbeat: Duration = 10.0
    # With the time that plugins get to exit, well within the 30 s that Kubernetes allows.
    shutdown_grace: Duration = 10.0
    # Set by `load`; not keys.
    sources: tuple[Path, ...] = ()
    named_files: tuple[Path, ...] = ()
    """Those of `${file:PATH}`."""
    private_paths: tuple[Path, ...] = ()
    """What no sandbox may see."""

    def blocks(self, tenant: str, user: str) -> bool:
        return self.auth is not None and self.auth.blocks(tenant, user)

    @property
    def all_credentials(self) -> dict[str, Credential]:
        """Those under `[credentials]`, and those of the MCP servers with `oauth`."""
        own = {id: credential for id, each in self.plugins.items() if (credential := each.own_credential)}
        return {**self.credentials, **own}

    def plugins_granted(self, credential: str) -> list[str]:
        return [id for id, each in self.plugins.items() if credential in each.granted_credentials]

    @property
    def folder(self) -> Path:
        """That of the first TOML source, or else the working directory."""
        return next((source.parent for source in self.sources if source.suffix != ".py"), Path.cwd())

    @property
    def state_dir(self) -> Path:
        """By default beside the first TOML source, or else the first script."""
        first = min(self.sources, key=lambda source: source.suffix == ".py", default=None)
        return self.state.dir or (first.parent if first else Path.cwd()) / ".plugbridge"

    @property
    def spending_file(self) -> Path:
        return self.state.file or self.folder / "plugbridge-spending.sqlite"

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
        named -= {required, ADMIN_SCOPE, METRICS_SCOPE}
        return [prefix + scope for scope in (required, *sorted(named)) if scope]


def debugging(config: Config, plugin: str) -> Config:
    """Gives the terminal to one copy of the plugin, and lets it take any time.

    If there is no such plugin, as when names have no prefix, that applies to every launched one.
    """
    plugins = dict(config.plugins)
    for id, each in plugins.items():
        if id == plugin or plugin not in plugins:
            plugins[id] = each.debugged()
    return replace(config, plugins=plugins)
