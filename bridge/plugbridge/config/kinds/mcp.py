"""`mcp = ["command"]` or `mcp = "https://..."`: an existing MCP server."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from msgspec import field, structs

from plugbridge.config.address import http_host, is_loopback
from plugbridge.config.credentials import ServerCredential, ServerOAuthConfig
from plugbridge.config.entry import Entry
from plugbridge.config.fields import Command, HeaderValue, KeyRuleError, matching
from plugbridge.config.placeholders import CREDENTIAL, Owner, credentials_in, fill, mark
from plugbridge.config.plugins import InstancePer, LaunchedPlugin
from plugbridge.config.server_folder import anchored_command, anchored_env, is_private, unmade_private_folder

HeaderName = Annotated[
    str,
    matching(
        r"(?i)(?!mcp-)[0-9a-z!#$%&'*+.^_`|~-]+",
        "a header's name has no spaces or colons, and Mcp-* belongs to the protocol",
    ),
]

# Widely used servers that by default keep their users' data in a place that several users would share.
# Where each owner has an instance, these variables move it into that instance's folder.
_DATA_VARIABLES = {
    "MEMORY_FILE_PATH": "memory.jsonl",
    # Playwright chooses both places by the client's first root, which two users may have in common.
    "PLAYWRIGHT_MCP_OUTPUT_DIR": ".playwright-mcp",
    # Only this one moves the default profile. With PLAYWRIGHT_MCP_USER_DATA_DIR, --isolated is refused.
    "PWMCP_PROFILES_DIR_FOR_TEST": ".playwright-profiles",
}


class McpPlugin(LaunchedPlugin, frozen=True, kw_only=True):
    protocol: ClassVar[str] = "mcp"
    on_stdio: ClassVar[bool] = True
    searches_path: ClassVar[bool] = True
    links_unlisted_resources: ClassVar[bool] = True
    takes_subscriptions: ClassVar[bool] = True
    remembers_callers: ClassVar[bool] = True
    lenient: ClassVar[bool] = True

    mcp: str | Command
    instance_per: InstancePer = "user"
    headers: dict[HeaderName, HeaderValue] = field(default_factory=dict)
    oauth: bool | ServerOAuthConfig = False
    questions: bool = False
    roots: bool | None = None
    absolute_uris: bool = True
    unknown_arguments: Literal["refuse", "drop", "pass"] = "pass"

    def __post_init__(self) -> None:
        if self.roots and self.instance_per != "user":
            raise KeyRuleError(
                "roots", 'needs instance_per = "user", since a server would keep one user\'s roots for all'
            )
        if self.credentials:
            raise KeyRuleError(
                "credentials", "an MCP server declares none; write ${credential:NAME} in its env or headers"
            )
        if self.oauth and self.instance_per != "user":
            raise KeyRuleError("oauth", 'needs instance_per = "user", since a session belongs to one token')
        if isinstance(self.mcp, str):
            _check_mcp_url(self.mcp, self.insecure)
            if self.env_credentials:
                raise KeyRuleError("env", "a server with a URL takes ${credential:NAME} in headers, not here")
        elif self.oauth:
            raise KeyRuleError(
                "oauth", "applies only to a server with a URL; a launched one takes ${credential:NAME} in env"
            )
        elif self.headers:
            raise KeyRuleError("headers", "applies only to a server with a URL; a launched one takes env")
        elif self.questions and self.instance_per != "user":
            raise KeyRuleError(
                "questions",
                'needs instance_per = "user", since a question on stdio does not say whose call it is for',
            )

    def for_instance(
        self, owner: Owner, folder: Path, is_one_of_many: bool, credentials: Mapping[str, str]
    ) -> Self:
        plugin = super().for_instance(owner, folder, is_one_of_many, credentials)
        moved = {name: str(folder / file) for name, file in _DATA_VARIABLES.items() if is_one_of_many}
        command = tuple(fill(word, owner, str(folder)) for word in self.mcp)
        return structs.replace(plugin, mcp=command, env=moved | plugin.env)

    def completed(self, id: str, entry: Entry, folder: Path, sources: Sequence[Path]) -> Self:
        """Unless `cwd` is stated, a launched server works in a private folder. It still finds its files."""
        plugin = super().completed(id, entry, folder, sources)
        if self.oauth:
            if "authorization" in map(str.lower, self.headers):
                raise entry.table["oauth"].error("sets the Authorization header; remove that from headers")
            bearer = {"Authorization": f"Bearer {mark(CREDENTIAL + id)}"}
            plugin = structs.replace(plugin, headers=self.headers | bearer)
        if "cwd" in entry.table or isinstance(self.mcp, str):
            return plugin
        env = plugin.env
        if "PYTHONPATH" in self.pass_env and "PYTHONPATH" in os.environ:
            env = {"PYTHONPATH": os.environ["PYTHONPATH"]} | env
        return structs.replace(
            plugin,
            mcp=anchored_command(self.mcp, folder),
            env=anchored_env(env, self.mcp, folder),
            cwd=unmade_private_folder(id, sources),
        )

    @property
    def header_credentials(self) -> tuple[str, ...]:
        return credentials_in(self.headers.values())

    @property
    def own_credential(self) -> ServerCredential | None:
        if not self.oauth:
            return None
        oauth = ServerOAuthConfig() if self.oauth is True else self.oauth
        return ServerCredential(url=str(self.mcp), oauth=oauth, insecure=self.insecure)

    def gives_roots(self, has_many_users: bool) -> bool:
        """A launched server takes roots for folders of this machine, which remote users must not choose."""
        if self.roots is None:
            return isinstance(self.mcp, str) or not has_many_users
        return self.roots

    def start_hint(self, exit_code: int | None) -> str:
        if not is_private(self.cwd):
            return ""
        return '; it works in a private folder, so if it must start in another, set cwd, such as cwd = "."'

    @property
    def launch_command(self) -> tuple[str, ...]:
        return () if isinstance(self.mcp, str) else self.mcp


def _check_mcp_url(url: str, insecure: bool) -> None:
    """Its errors do not quote the URL, which may hold a credential."""
    host = http_host(url)
    if not host or " " in url:
        raise KeyRuleError(
            "mcp",
            'is not a URL; write "https://host/mcp", or a command as a list: ["uvx", "mcp-server-git"]',
        )
    if not (url.lower().startswith("https:") or insecure or is_loopback(host)):
        raise KeyRuleError(
            "mcp",
            "is not on this machine, so calls would cross the network unencrypted; "
            "use https, or set insecure = true if you trust the network",
        )
