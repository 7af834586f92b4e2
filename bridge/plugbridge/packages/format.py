"""plugbridge-package.json, the manifest at the root of a package. A stranger may have written it."""

import platform
import sys
from typing import Any, Literal

import msgspec
from msgspec import Struct

from plugbridge.packages.offer import Offer

FILE_NAME = "plugbridge-package.json"
FORMAT_VERSION = 1
ANY_PLATFORM = "any"

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


class BadPackage(Exception):
    """Why a package cannot be used, to follow its source or its name in a sentence."""


class _Part(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Build(_Part, frozen=True, kw_only=True):
    """How to run it on one platform. It has either `command` or `python`."""

    command: tuple[str, ...] = ()
    """Its program is a name on PATH, or a path that begins with ${package}/. See `templates.py`.

    The bridge chooses a Python within `runtimes` for the program "python" or "python3". Only an MCPB bundle
    may have "uv run", whose work the bridge does itself, from the bundle's pyproject.toml and uv.lock.
    """
    python: str = ""
    """The path in the package of a script. Its lock, if it has dependencies, lies beside it."""
    arguments: tuple[str, ...] = ()
    """Those of that script."""
    env: dict[str, str] = {}
    runtimes: dict[str, str] = {}
    """The versions that it needs of "node", "java" or "python", such as ">=20.6"."""


class AskedSandbox(_Part, frozen=True, kw_only=True):
    """What `add` proposes to grant. A path or a host may be ${settings.NAME}."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: bool | tuple[str, ...] = False


class NeededCredential(_Part, frozen=True, kw_only=True):
    name: str
    variable: str = ""
    """Where an MCP server expects it."""


class Package(_Part, frozen=True, kw_only=True):
    format: int
    name: str
    version: str
    description: str = ""
    protocol: Literal["grpc", "mcp"]
    builds: dict[str, Build]
    """By platform: "any", a system such as "linux", or a system and a machine such as "linux-x86_64"."""
    settings: dict[str, Any] | None = None
    """Their JSON Schema."""
    credentials: tuple[NeededCredential, ...] = ()
    sandbox: AskedSandbox = AskedSandbox()
    catalog: Offer

    def build_for_here(self) -> Build:
        """Raises BadPackage."""
        for each in (this_platform(), sys.platform, ANY_PLATFORM):
            if each in self.builds:
                return self.builds[each]
        raise BadPackage(f"was built for {', '.join(self.builds)}, and this machine is {this_platform()}")


class _Header(Struct):
    format: int


def this_platform() -> str:
    machine = platform.machine().lower()
    return f"{sys.platform}-{_MACHINES.get(machine, machine)}"


def decode(data: bytes) -> Package:
    """Raises BadPackage."""
    try:
        version = msgspec.json.decode(data, type=_Header).format
        if version > FORMAT_VERSION:
            raise BadPackage(
                f"has format version {version}, and this plugbridge reads version {FORMAT_VERSION}; "
                "upgrade plugbridge"
            )
        if version < 1:
            raise ValueError(f"there is no format version {version}")
        return msgspec.json.decode(data, type=Package)
    except (ValueError, RecursionError) as error:
        raise BadPackage(f"has a {FILE_NAME} that is not valid: {error}") from None


def encode(package: Package) -> bytes:
    return msgspec.json.format(msgspec.json.encode(package), indent=2) + b"\n"
