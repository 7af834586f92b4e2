"""`[plugins.<id>]`: where a plugin is, and the operator's settings for it."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from . import placeholders
from .access import RateLimit, Scope, TlsConfig
from .address import is_local
from .credentials import CredentialName, ServerCredential
from .entry import Entry
from .fields import (
    Count,
    Duration,
    Folder,
    Glob,
    KeyRuleError,
    SecretFile,
    Size,
    VariableName,
    VariableValue,
    between,
    matching,
)
from .placeholders import Owner
from .plugin_settings import SettingsTable
from .sandbox import SandboxConfig
from .server_folder import is_private
from .sources import read_env_file
from .spending import LlmGrant, Money, Reserve
from .units import MAX_DURATION
from .unpacked import Unpacked

# MCP clients commonly give up after a minute.
DEFAULT_CALL_TIMEOUT = 60.0
# Room for a build or an export, and still an end for work that hangs.
DEFAULT_BACKGROUND_TIMEOUT = 3600.0
# Below the 100 concurrent streams that HTTP/2 servers commonly allow, which leaves room for Cancel.
DEFAULT_MAX_CONCURRENCY = 64
# Each is a process with two descriptors and a thread in the bridge; more is surely a slip of the keyboard.
MAX_REPLICAS = 64
# A working day, so that a browser's tabs outlast lunch.
DEFAULT_IDLE_TIMEOUT = 8 * 3600.0
# Processes of 50 to 100 MiB, which a small server can hold.
DEFAULT_MAX_INSTANCES = 50
# With no process, an instance is only a session.
DEFAULT_MAX_REMOTE_INSTANCES = 5000
DATA_DIR = "PLUGBRIDGE_DATA_DIR"
# The endings of a command's arguments that name code. Other files, such as a database, change as it runs.
_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".dll", ".rb", ".php", ".sh")
# As a name under `tools`, with `enabled` alone: whether the tools that have no entry are on.
OTHER_TOOLS = "*"

ToolName = Annotated[str, matching(r"[a-zA-Z0-9_-]{1,64}", 'use 1 to 64 letters, digits, "_" and "-"')]
Background = Literal[True, False, "required"]
Approve = Literal["caller", "admin", False]
InstancePer = Literal["bridge", "tenant", "user"]


class PromptConfig(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>.prompts.<name>]`."""

    enabled: bool = True
    rename: ToolName | None = None
    description: str | None = None


class ToolConfig(PromptConfig, frozen=True, kw_only=True):
    """`[plugins.<id>.tools.<name>]`: settings for one tool, which win over what the plugin declares."""

    hidden: bool = False
    timeout: Duration | None = None
    background: Background | None = None
    preview: Size | None = None
    approve: Approve | None = None
    retry: bool | None = None
    cost: Money = 0
    reserve: Reserve = Reserve()
    scopes: tuple[Scope, ...] = ()
    rate_limit: RateLimit | None = None


class BreakerConfig(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>.breaker]`."""

    # More than bad luck.
    failures: Count = 5
    # A pause that a person waiting on a model can bear.
    cooldown: Duration = 30.0


class PluginConfig(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>]`: the keys that every plugin has.

    Each kind of plugin is a subclass in kinds/, which overrides what differs for it. So the rest of the
    bridge never asks which kind it has.
    """

    protocol: ClassVar[str] = "grpc"
    """Its row in the table of connections."""
    searches_path: ClassVar[bool] = False
    """Whether its program may have to be found on PATH."""
    links_unlisted_resources: ClassVar[bool] = False
    """Whether a link in a result may lead to a resource that its manifest does not list."""
    takes_subscriptions: ClassVar[bool] = False
    """Whether it reports a change to a resource only if it is asked to, and also outside calls."""
    remembers_callers: ClassVar[bool] = False
    """Whether a replica may keep state between calls, so that a user's calls must stay with one."""
    lenient: ClassVar[bool] = False
    """Whether it was written for other clients, so that the bridge bears with what those accept."""

    enabled: bool = True
    hidden: bool = False
    instance_per: InstancePer = "bridge"
    on_demand: bool = False
    idle_timeout: Duration | None = None
    max_instances: Count | None = None
    # Room for a cold interpreter or JVM on a busy machine.
    start_timeout: Duration = 30.0
    timeout: Duration | None = None
    preview: Size | None = None
    max_concurrency: Count = DEFAULT_MAX_CONCURRENCY
    # A probe is cheap, and a replica that hangs gets calls until it has missed one.
    probe_interval: Duration = 5.0
    breaker: BreakerConfig = BreakerConfig()
    prefix: bool = True
    absolute_uris: bool = False
    unchecked_variables: dict[str, tuple[str, ...]] = {}
    """By the plugin's own template: the variables that need not be safe as paths."""
    schemas: Literal["portable", "verbatim"] = "portable"
    unknown_arguments: Literal["refuse", "drop", "pass"] = "refuse"
    insecure: bool = False
    approve: Approve = False
    llm: LlmGrant | None = None
    credentials: tuple[CredentialName, ...] = ()
    """Those that its tools, resources and prompts may declare."""
    scopes: tuple[Scope, ...] = ()
    rate_limit: RateLimit | None = None
    tools: dict[str, ToolConfig] = {}
    prompts: dict[str, PromptConfig] = {}
    debug: bool = False
    """Not a key: `debugged` sets it."""
    obstacle: str = ""
    """Not a key: why it cannot start under this configuration. It is for the operator alone."""

    @property
    def obstacle_for_callers(self) -> str:
        """As much of `obstacle` as anyone may be told."""
        return "cannot start"

    @property
    def has_known_policy(self) -> bool:
        """If not, nobody can say what an old version may still do, so none goes on serving."""
        return True

    @property
    def call_timeout(self) -> float:
        return self.timeout or DEFAULT_CALL_TIMEOUT

    @property
    def idle_limit(self) -> float:
        return self.idle_timeout or (math.inf if self.instance_per == "bridge" else DEFAULT_IDLE_TIMEOUT)

    @property
    def instance_limit(self) -> int:
        return self.max_instances or (DEFAULT_MAX_INSTANCES if self.launch else DEFAULT_MAX_REMOTE_INSTANCES)

    def owner_of(self, tenant: str, user: str) -> Owner:
        """Whose instance serves this user."""
        if self.instance_per == "user":
            return tenant, user
        return (tenant,) if self.instance_per == "tenant" else ()

    @property
    def env_credentials(self) -> tuple[str, ...]:
        """Those that its process is started with."""
        return ()

    @property
    def header_credentials(self) -> tuple[str, ...]:
        """Those that are sent on with each request."""
        return ()

    @property
    def needed_credentials(self) -> tuple[str, ...]:
        """Those that every call needs, whatever its target declares."""
        return tuple(dict.fromkeys(self.env_credentials + self.header_credentials))

    @property
    def granted_credentials(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.needed_credentials + self.credentials))

    @property
    def own_credential(self) -> ServerCredential | None:
        """Set if it has an authorization server of its own."""
        return None

    @property
    def given_settings(self) -> SettingsTable | None:
        """None if the bridge has no way to give it any."""
        return None

    def with_settings(self, settings: SettingsTable) -> Self:
        return self

    @property
    def previews(self) -> bool:
        """Whether any of its results may be as large as `limits.stored_result`."""
        return bool(self.preview) or any(tool.preview for tool in self.tools.values())

    def runs_like(self, other: "PluginConfig") -> bool:
        """Whether replicas that were started under the one will do for the other."""
        return type(self) is type(other) and self.run_settings() == other.run_settings()

    def run_settings(self) -> dict[str, object]:
        """All that decides how it runs."""
        shared = "instance_per", "on_demand", "max_concurrency", "probe_interval", "start_timeout", "previews"
        return {key: getattr(self, key) for key in (*own_keys(type(self)), *shared, "obstacle")}

    @property
    def unpacked(self) -> Unpacked | None:
        """The package that it runs from."""
        return None

    @property
    def launch(self) -> "LaunchedPlugin | None":
        """How its process is launched; None if the bridge launches none."""
        return None

    @property
    def confinement(self) -> SandboxConfig | None:
        """Its sandbox, if it has one."""
        return None

    @property
    def addresses(self) -> tuple[str, ...]:
        """Where its replicas already run. Without any, the bridge keeps `replica_count` of its own."""
        return ()

    @property
    def replica_count(self) -> int:
        return 1

    @property
    def channel_tls(self) -> TlsConfig | None:
        """How the bridge's own connection to its addresses is encrypted."""
        return None

    @property
    def watch_patterns(self) -> tuple[str, ...]:
        return ()

    def files(self) -> list[Path]:
        """Those whose change calls for a new version of the plugin, besides `watch_patterns`."""
        return []

    def settings_files(self) -> list[Path]:
        """Those whose change calls for reading the configuration again."""
        return []

    def needs_watch_patterns(self) -> bool:
        """Whether it has source files, and `files` finds none of them."""
        return False

    def start_hint(self, exit_code: int | None) -> str:
        """What may have gone wrong, to follow the report of a failed start. None means that it still runs."""
        return ""

    def completed(self, id: str, entry: Entry, folder: Path, sources: Sequence[Path]) -> Self:
        """Fills in the defaults that depend on files. `folder` holds the source that says where it is."""
        return self

    def with_result_limit(self, size: int) -> Self:
        """Given its largest result, for a plugin that can refuse a larger one before it has read it."""
        return self

    def debugged(self) -> Self:
        """Gives the terminal to one copy of it, and lets that take any time."""
        return self


class LaunchedPlugin(PluginConfig, frozen=True, kw_only=True):
    """One whose process the bridge starts. After `load`, `env` includes the values of `env_file`."""

    on_stdio: ClassVar[bool] = False
    """Whether it is reached through its stdin and stdout, and not at a socket."""

    cwd: Folder = field(default_factory=Path.cwd)
    env: dict[VariableName, VariableValue] = {}
    env_file: SecretFile | None = None
    pass_env: tuple[VariableName, ...] = ()
    replicas: Annotated[int, between(1, MAX_REPLICAS)] = 1
    transport: Literal["unix", "tcp"] = "unix"
    watch: tuple[Glob, ...] = ()
    sandbox: bool | SandboxConfig = False

    @property
    def confinement(self) -> SandboxConfig | None:
        return SandboxConfig() if self.sandbox is True else self.sandbox or None

    @property
    def services(self) -> tuple[str, ...]:
        """The addresses that it exists to call, which its sandbox therefore reaches with no grant."""
        return ()

    @property
    def own_files(self) -> list[Path]:
        """Those that its other keys name for it to read, which likewise need no grant."""
        return []

    def run_settings(self) -> dict[str, object]:
        """A sandbox gets its way to the LLM gateway as it starts."""
        return super().run_settings() | ({"llm": bool(self.llm)} if self.sandbox else {})

    @property
    def launch(self) -> "LaunchedPlugin | None":
        return self if self.launch_command else None

    @property
    def launch_command(self) -> tuple[str, ...]:
        """Empty if this one needs no process after all."""
        raise NotImplementedError

    @property
    def launch_env(self) -> dict[str, str]:
        return self.env

    @property
    def env_credentials(self) -> tuple[str, ...]:
        return placeholders.credentials_in(self.env.values())

    @property
    def script(self) -> Path | None:
        """The Python script that the command runs, whose declared dependencies are installed first."""
        return None

    @property
    def replica_count(self) -> int:
        return 1 if self.instance_per == "user" else self.replicas

    @property
    def watch_patterns(self) -> tuple[str, ...]:
        return self.watch

    def code_files(self) -> list[Path]:
        """Those that its command names."""
        program, *arguments = self.launch_command
        words = (word for word in arguments if word.endswith(_CODE) and not placeholders.named_in([word]))
        code = [self.cwd / word for word in words]
        return [Path(program), *code] if "/" in program else code

    def for_instance(
        self, owner: Owner, folder: Path, is_one_of_many: bool, credentials: Mapping[str, str]
    ) -> Self:
        """The settings that one instance is launched with."""
        env = {
            name: placeholders.fill(value, owner, str(folder), credentials)
            for name, value in self.env.items()
        }
        cwd = folder if is_private(self.cwd) else self.cwd
        own = {DATA_DIR: str(folder)}
        # A reload beside a mistake may add a sandbox to a plugin whose `env` names another folder.
        return replace(self, env=env | own if self.confinement else own | env, cwd=cwd)

    def settings_files(self) -> list[Path]:
        return [self.env_file] if self.env_file else []

    def completed(self, id: str, entry: Entry, folder: Path, sources: Sequence[Path]) -> Self:
        for name in sorted(placeholders.named_in(self.env.values()) - {placeholders.FOLDER}):
            needed = ["tenant", "user"] if name == placeholders.TENANT else ["user"]
            if self.instance_per not in needed:
                raise entry.table["env"].error(
                    f'has ${{{name}}}, but one process serves several; set instance_per = "{needed[0]}"'
                )
        if (sandbox := self.confinement) and not self.launch_command:
            raise entry.table["sandbox"].error(
                "applies only to a process that the bridge launches; remove it, or set sandbox = false"
            )
        if sandbox and self.transport == "tcp" and sandbox.network is not True and not self.on_stdio:
            raise entry.table["transport"].error(
                "the bridge cannot reach a port inside a sandbox; remove this, or set sandbox.network = true"
            )
        from_file = read_env_file(self.env_file, entry.table["env_file"]) if self.env_file else {}
        if sandbox and DATA_DIR in from_file | self.env:  # It would be a grant to write that nothing shows.
            raise entry.table["env" if DATA_DIR in self.env else "env_file"].error(
                f"a sandboxed plugin cannot set {DATA_DIR}; remove it, and name that folder in sandbox.write"
            )
        return replace(self, cwd=self.cwd if "cwd" in entry.table else folder, env=from_file | self.env)

    def debugged(self) -> Self:
        waits = dict.fromkeys(("timeout", "start_timeout", "probe_interval"), MAX_DURATION)
        return replace(self, debug=True, replicas=1, **waits)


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
