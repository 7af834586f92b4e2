"""An MCPB bundle's manifest.json, as a `Package` for this system. Keys that we do not use are ignored."""

import posixpath
import re
import sys
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from plugbridge.packages import templates
from plugbridge.packages.checks import MAX_NAME
from plugbridge.packages.format import FORMAT_VERSION, AskedSandbox, BadPackage, Build, Package
from plugbridge.packages.offer import Entry, Offer
from plugbridge.packages.python_launch import launch_of
from plugbridge.packages.user_config import as_template, settings_schema

FILE_NAME = "manifest.json"
VERSIONS = "0.1", "0.2", "0.3", "0.4"

_RUNTIMES = "node", "python"


class _Header(Struct):
    manifest_version: str = ""
    dxt_version: str = ""


class _Launch(Struct, kw_only=True):
    command: str = ""
    args: list[str] | None = None
    env: dict[str, str] | None = None


class _McpConfig(_Launch, kw_only=True):
    platform_overrides: dict[str, _Launch] = {}


class _Server(Struct, kw_only=True):
    type: Literal["node", "python", "binary", "uv"]
    entry_point: str = ""
    mcp_config: _McpConfig = msgspec.field(default_factory=_McpConfig)


class _Compatibility(Struct, kw_only=True):
    platforms: list[str] = []
    runtimes: dict[str, str] = {}


class _Listed(Struct, kw_only=True):
    name: str
    description: str = ""


class _Manifest(Struct, kw_only=True):
    name: str
    version: str
    description: str = ""
    server: _Server
    compatibility: _Compatibility = msgspec.field(default_factory=_Compatibility)
    user_config: dict[str, Any] = {}
    tools: list[_Listed] = []
    tools_generated: bool = False
    prompts: list[_Listed] = []
    prompts_generated: bool = False


class BundleOffer(Offer, frozen=True, kw_only=True):
    """A bundle lists names, with descriptions that are for people and that its server need not repeat."""

    fixed: tuple[str, ...] = ()
    """The kinds of which it may offer only what it lists."""
    installs: bool = False
    is_unpinned: bool = False
    names_home: bool = False

    def objection(self, kind: str, name: str, entry: Entry) -> str:
        if kind in self.fixed and name not in self.entries(kind):
            return "it is not in its package's manifest"
        return ""

    @property
    def caveat(self) -> str:
        names = " and ".join(f"{kind}s" for kind in self.fixed)
        held = f"only the names of its {names}" if names else "nothing of what it offers"
        sentences = [
            f"An MCPB bundle fixes {held}. Its server decides the rest when it runs, such as descriptions, "
            "schemas, hints, resources and instructions; `plugbridge lock` pins what it then says.",
            "A bundle cannot say which hosts it needs, so it has no network unless you grant it: "
            'put network = ["api.example.com"], or network = true, in its sandbox table.',
        ]
        if self.installs:
            sentences.append("Its Python dependencies are downloaded, and its hash does not cover them.")
        if self.is_unpinned:
            sentences.append(
                "No uv.lock pins them all, so each installation may get other versions, with other code."
            )
        if self.names_home:
            sentences.append("It names a path in your home folder, which it sees only if you grant that.")
        return " ".join(sentences)


def converted(data: bytes) -> Package:
    """Raises BadPackage, also if it is not for this system."""
    manifest = _decoded(data)
    platforms = manifest.compatibility.platforms
    if platforms and sys.platform not in platforms:
        raise BadPackage(f"was built for {', '.join(platforms)}, and this machine is {sys.platform}")
    settings, build = settings_schema(manifest.user_config), _build(manifest)
    return Package(
        format=FORMAT_VERSION,
        name=_plain_name(manifest.name),
        version=manifest.version,
        description=manifest.description,
        protocol="mcp",
        builds={sys.platform: build},
        settings=settings,
        # A folder is mostly one to work in, and a file one to take settings or a key from.
        sandbox=AskedSandbox(read=_settings_of(manifest, "file"), write=_settings_of(manifest, "directory")),
        catalog=_offer(manifest, build),
    )


def with_pinning_noted(bundle: Package, folder: Path) -> Package:
    """For one that has been checked. Raises BadPackage."""
    needs = launch_of(bundle.build_for_here(), folder).python
    if needs and needs.are_unpinned():
        return replace(bundle, catalog=replace(bundle.catalog, is_unpinned=True))
    return bundle


def _decoded(data: bytes) -> _Manifest:
    try:
        header = msgspec.json.decode(data, type=_Header)
        version = header.manifest_version or header.dxt_version
        if not version:
            raise BadPackage(f"has a {FILE_NAME} with no manifest_version, so it is not an MCPB bundle")
        if version not in VERSIONS:
            raise BadPackage(
                f"has MCPB manifest version {version}, and this plugbridge reads {VERSIONS[0]} to "
                f"{VERSIONS[-1]}; upgrade plugbridge"
            )
        return msgspec.json.decode(data, type=_Manifest)
    except ValueError as error:
        raise BadPackage(f"has a {FILE_NAME} that is not valid: {error}") from None


def _plain_name(name: str) -> str:
    """MCPB allows any text, such as "My Extension" or "@acme/server"."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("._-")[:MAX_NAME] or "bundle"


def _build(manifest: _Manifest) -> Build:
    server, usual = manifest.server, manifest.server.mcp_config
    # As in the reference code, an override replaces the whole of `args` or `env`.
    here = usual.platform_overrides.get(sys.platform, _Launch())
    program = as_template(here.command or usual.command)
    arguments = [as_template(word) for word in (usual.args if here.args is None else here.args) or []]
    env = {
        name: as_template(text)
        for name, text in ((usual.env if here.env is None else here.env) or {}).items()
    }
    runtimes = {name: text for name, text in manifest.compatibility.runtimes.items() if name in _RUNTIMES}
    entry_point = _in_package(as_template(server.entry_point))
    if server.type == "uv" and program != "uv":
        # The bridge does what this command says, installing first. It never runs it as it is.
        script = [program, *arguments] if program else [entry_point, *arguments]
        program, arguments = "uv", ["run", "--directory", templates.PACKAGE, *script]
    if not program:
        raise BadPackage("has no server.mcp_config.command, so nothing says how to run it")
    if "/" in program or "\\" in program or _in_package(program) == entry_point:
        program = _in_package(program)
    return Build(command=(program, *arguments), env=env, runtimes=runtimes)


def _in_package(path: str) -> str:
    """An absolute path, or one that begins with another placeholder, stays for the checks to refuse."""
    path = path.replace("\\", "/")
    inside = path.removeprefix(f"{templates.PACKAGE}/")
    if inside.startswith(("/", "${")):
        return path
    return f"{templates.PACKAGE}/{posixpath.normpath(inside)}"


def _settings_of(manifest: _Manifest, type: str) -> tuple[str, ...]:
    names = (name for name, option in manifest.user_config.items() if option["type"] == type)
    return tuple(f"${{{templates.SETTING}{name}}}" for name in names)


def _offer(manifest: _Manifest, build: Build) -> BundleOffer:
    is_fixed = {
        "tool": manifest.tools and not manifest.tools_generated,
        "prompt": manifest.prompts and not manifest.prompts_generated,
    }
    return BundleOffer(
        tools=_entries(manifest.tools),
        prompts=_entries(manifest.prompts),
        fixed=tuple(kind for kind in is_fixed if is_fixed[kind]),
        installs=build.command[0] == "uv",
        names_home=any(templates.HOME in text for text in (*build.command, *build.env.values())),
    )


def _entries(listed: list[_Listed]) -> dict[str, Entry]:
    return {each.name: {"description": each.description} if each.description else {} for each in listed}
