"""`package = "git-1.2.0.zip"`: a plugin or an MCP server in a package, pinned by its hash.

Only the package says how it runs. So `packages.opened` makes another kind of it before anything starts.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Self

from msgspec.structs import replace

from plugbridge.config.address import http_host
from plugbridge.config.entry import Entry
from plugbridge.config.fields import Check, matching, resolve_path
from plugbridge.config.sandbox import SandboxConfig

from .with_settings import PluginWithSettings

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def package_source(text: str, folder: Path) -> str:
    """An HTTPS URL or an absolute path. Raises ValueError, which does not quote it."""
    if not _SCHEME.match(text):
        return str(resolve_path(text, folder))
    if not (text.lower().startswith("https://") and http_host(text)):
        raise ValueError("is neither a path nor an https:// URL")
    return text


Sha256 = Annotated[
    str,
    matching(r"[0-9a-fA-F]{64}", "must be 64 hexadecimal digits; `plugbridge add` writes it for you"),
    Check(lambda text, _folder: text.lower()),
]


class PackagePlugin(PluginWithSettings, frozen=True, kw_only=True):
    searches_path: ClassVar[bool] = True

    package: Annotated[str, Check(package_source, secret=True)]
    sha256: Sha256
    sandbox: bool | SandboxConfig = True
    questions: bool = False
    roots: bool | None = None
    """These two are for an MCP server."""
    stated: frozenset[str] = frozenset()
    """Not a key: those that the operator wrote. The defaults of the others depend on what it holds."""

    @property
    def launch_command(self) -> tuple[str, ...]:
        return (self.package,)

    def code_files(self) -> list[Path]:
        return []

    def completed(self, id: str, entry: Entry, folder: Path, sources: Sequence[Path]) -> Self:
        for key in ("cwd", "watch"):
            if key in entry.table:
                raise entry.table[key].error(
                    "does not apply to a package, whose files never change; remove it"
                )
        if self.env_credentials and "instance_per" not in entry.table:
            # No other value can work, and it is an MCP server's default.
            self = replace(self, instance_per="user")
        return replace(super().completed(id, entry, folder, sources), stated=frozenset(entry.table))
