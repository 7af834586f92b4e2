"""Decides when to reload, on request or when files change, and which plugins an edit has touched."""

import ast
import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from plugbridge.bridge import Bridge
from plugbridge.config import Config, ConfigError, PluginConfig
from plugbridge.config.access import AuthConfig
from plugbridge.log import log
from plugbridge.shared.budget import check_ledger
from plugbridge.tasks import spawn

# A few files are polled, which works for editors that rename, mounted volumes and ConfigMaps alike.
# A change must also hold still for this long, so that a file is not read half written.
POLL_INTERVAL = 0.25
# The rest have no effect until the bridge is restarted.
_FIXED_AT_START: dict[str, Callable[[Config], object]] = {
    "http.json_response": lambda config: config.http.json_response,
    "http.session_timeout": lambda config: config.http.session_timeout,
    "state.url": lambda config: config.state.url,
    "state.file": lambda config: config.state.file,
    "llm.listen": lambda config: (
        config.llm and config.llm.listen and (config.llm.listen, config.llm.advertise, config.llm.tls)
    ),
    "limits.request_size": lambda config: config.limits.request_size,
}

Stamps = dict[Path, tuple[int, int, int] | None]


class Reloader:
    def __init__(self, config: Config, load: Callable[[], Config], *, watch: bool) -> None:
        """Make it before the plugins are launched, so that it misses no edit."""
        self._first = config
        self._load = load
        self._watch = watch
        self._requested = asyncio.Event()
        self._refusal = ""
        self._running = _plugin_stamps(config)
        self._seen = _stamps(_settings_files(config)) | _merged(self._running)

    def request(self) -> None:
        self._requested.set()

    async def run(self, bridge: Bridge) -> None:
        """No reload waits for an earlier one's plugins to start, so a change of access counts at once."""
        while True:
            changed = await self._until_wanted()
            self._requested.clear()
            self._seen = _stamps(self._seen)
            try:
                await self._reload(bridge)
                self._refusal = ""
            except ConfigError as error:
                if changed or str(error) != self._refusal:
                    log.error("not reloaded, and the old configuration goes on serving: %s", error)
                self._refusal = str(error)
            except Exception:
                log.exception("not reloaded, because of a fault in the bridge")

    async def _reload(self, bridge: Bridge) -> None:
        config = self._load()
        await asyncio.to_thread(check_ledger, config)
        if config.auth is None and bridge.config.auth is not None:
            # Revoking the last token must not let everyone on this machine in.
            log.warning("[auth] is gone, so nobody is let in over HTTP; restart to serve without it")
            config = replace(config, auth=AuthConfig())
        for key, read in _FIXED_AT_START.items():
            if read(config) != read(self._first):
                log.warning("the change to %s takes full effect only after a restart", key)
        stamps = _plugin_stamps(config)
        settings = _stamps(_settings_files(config))
        self._seen = {file: self._seen.get(file, now) for file, now in settings.items()} | _merged(stamps)
        replacing = await bridge.reload(config, {id for id in stamps if stamps[id] != self._running.get(id)})
        self._running = stamps

        async def report() -> None:
            await bridge.fleet.replaced(replacing)
            if not bridge.dispatcher.draining:
                log.info("reloaded")

        spawn(report(), "the reload")

    async def _until_wanted(self) -> bool:
        """False if nothing has changed, but a file that a refused configuration names may have come."""
        last = self._seen
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._requested.wait(), POLL_INTERVAL if self._watch else None)
                return True
            if (now := _stamps(self._seen)) == last and (now != self._seen or self._refusal):
                return now != self._seen
            last = now


def _settings_files(config: Config) -> list[Path]:
    return [*config.sources, *(plugin.env_file for plugin in config.plugins.values() if plugin.env_file)]


def _plugin_stamps(config: Config) -> dict[str, Stamps]:
    return {id: _stamps(_source_files(plugin)) for id, plugin in config.plugins.items()}


def _merged(stamps: dict[str, Stamps]) -> Stamps:
    return {file: stamp for each in stamps.values() for file, stamp in each.items()}


def _stamps(files: Iterable[Path]) -> Stamps:
    stamps: Stamps = dict.fromkeys(files)
    for file in stamps:
        with suppress(OSError):
            facts = file.stat()
            stamps[file] = facts.st_mtime_ns, facts.st_size, facts.st_ino
    return stamps


# Other files that a command names, such as a database, change as it runs.
_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".dll", ".rb", ".php", ".sh")


def _source_files(plugin: PluginConfig) -> set[Path]:
    program, *arguments = plugin.command or [str(plugin.python or "")]
    files = {Path(program)} if "/" in program else set()
    files |= {plugin.cwd / word for word in arguments if word.endswith(_CODE)}
    for script in [file for file in files if file.suffix == ".py"]:
        _add_imports(script, script.parent, files)
    return files | {
        file for file in (plugin.descriptor_set, *(plugin.tls.files if plugin.tls else ())) if file
    }


def _add_imports(module: Path, root: Path, files: set[Path]) -> None:
    """Adds what it imports from beside the script, and what it would if the files existed."""
    try:
        nodes = list(ast.walk(ast.parse(module.read_bytes())))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [
        node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level
    ]
    for top in {name.partition(".")[0] for name in names}:
        for file in (root / f"{top}.py", *(root / top).rglob("*.py")):
            if file not in files:
                files.add(file)
                _add_imports(file, root, files)
