"""Makes a plugin that can run of each `package` entry whose package is on this machine."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from plugbridge.config import Config, PluginConfig
from plugbridge.config.fields import KeyRuleError
from plugbridge.config.kinds.package import PackagePlugin
from plugbridge.config.server_folder import private_folder
from plugbridge.config.unpacked import Unpacked
from plugbridge.packages import store
from plugbridge.packages.format import BadPackage

NOT_FETCHED = "its package is not on this machine yet"
_NOT_PASSED_ON = {"package", "sha256", "stated", "obstacle"}


def packages_in(config: Config) -> dict[str, PackagePlugin]:
    """The entries that have not been opened."""
    return {id: each for id, each in config.plugins.items() if isinstance(each, PackagePlugin)}


def opened(config: Config) -> Config:
    """An entry that cannot be opened stays, with its `obstacle`. It fetches nothing."""
    packages = {id: _opened(id, entry, config.sources) for id, entry in packages_in(config).items()}
    return replace(config, plugins=config.plugins | packages) if packages else config


def _opened(id: str, entry: PackagePlugin, sources: Sequence[Path]) -> PluginConfig:
    try:
        folder = store.folder_of(entry.sha256)
        if not folder.exists():
            return replace(entry, obstacle=entry.obstacle or NOT_FETCHED)
        return runnable(id, entry, folder, sources)
    except BadPackage as problem:
        return replace(entry, obstacle=f"its package {problem}")
    except KeyRuleError as problem:
        return replace(entry, obstacle=f"plugins.{id}.{problem.key} {problem}")
    except OSError as error:
        return replace(entry, obstacle=f"its package cannot be opened: {error}")


def _amended(entry: PackagePlugin) -> set[str]:
    """The keys without their defaults. `call --debug` sets some, as does a reload beside a mistake."""
    plain = PackagePlugin(package=entry.package, sha256=entry.sha256, cwd=entry.cwd)
    return {key for key in entry.__struct_fields__ if getattr(entry, key) != getattr(plain, key)}


def runnable(id: str, entry: PackagePlugin, folder: Path, sources: Sequence[Path]) -> PluginConfig:
    # Most bridges have no package, and should start without importing these.
    from plugbridge.packages.kinds import PackagedPlugin, PackagedServer
    from plugbridge.packages.python_launch import launch_of
    from plugbridge.packages.reading import read_package
    from plugbridge.packages.runtimes import check_programs

    package = read_package(folder)
    build = package.build_for_here()
    check_programs(package, entry.env.get("PATH"))
    command, env, needs = launch_of(build, folder)
    origin = Unpacked(
        name=package.name, version=package.version, sha256=entry.sha256, folder=folder, env=env, python=needs
    )
    # `env` has the values of `env_file` by now, and the defaults of the other two are the package's own.
    keys = (entry.stated | _amended(entry) | {"env", "sandbox", "settings"}) - _NOT_PASSED_ON
    given = {key: getattr(entry, key) for key in keys}
    if package.protocol == "mcp":
        return PackagedServer(**given, origin=origin, mcp=command, cwd=private_folder(id, sources))
    for key in sorted(keys - set(PackagedPlugin.__struct_fields__)):
        raise KeyRuleError(key, "applies only to an MCP server, and this package holds none; remove it")
    python = folder / build.python if build.python else None
    return PackagedPlugin(**given, origin=origin, command=command, python=python, cwd=folder)
