"""The files that a configuration and its plugins are made of, and how to tell that one has changed."""

import ast
import glob
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from plugbridge.config import Config, PluginConfig
from plugbridge.config.adapters import GrpcService
from plugbridge.config.lock import lock_file
from plugbridge.config.plugins import CommandPlugin, LaunchedPlugin, RemotePlugin, ScriptPlugin

# The endings of a command's arguments that name code. Other files, such as a database, change as it runs.
_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".dll", ".rb", ".php", ".sh")

# Programs that run a plugin's code, and are not that code.
_INTERPRETER = re.compile(r"python[\d.]*|uv|node|npm|npx|deno|bun|java|ruby|php|dotnet|go|cargo|env")

# For each file: when it was modified, its size and its inode; or None if it is missing.
Stamps = dict[Path, tuple[int, int, int] | None]


def stamps_of(files: Iterable[Path]) -> Stamps:
    stamps: Stamps = dict.fromkeys(files)
    for file in stamps:
        with suppress(OSError):
            facts = file.stat()
            stamps[file] = facts.st_mtime_ns, facts.st_size, facts.st_ino
    return stamps


def settings_files(config: Config) -> list[Path]:
    launched = [plugin for plugin in config.plugins.values() if isinstance(plugin, LaunchedPlugin)]
    files = [*config.sources, *(plugin.env_file for plugin in launched if plugin.env_file)]
    if config.locked:
        files.append(lock_file(config))
    return files


def plugin_files(plugin: PluginConfig) -> set[Path]:
    """Those whose change calls for a new version of the plugin."""
    files: set[Path] = set()
    if isinstance(plugin, ScriptPlugin):
        script = plugin.python
        files.update((script, script.with_name(f"{script.name}.lock"), script.with_name("uv.toml")))
    if isinstance(plugin, CommandPlugin):
        program, *arguments = plugin.command
        if "/" in program:
            files.add(Path(program))
        files.update(plugin.cwd / word for word in arguments if word.endswith(_CODE))
    for script in [file for file in files if file.suffix == ".py"]:
        _add_imports(script, script.parent, files)
    if isinstance(plugin, LaunchedPlugin):
        files.update(matching(plugin.watch))
    if isinstance(plugin, GrpcService | RemotePlugin) and plugin.tls:
        files.update(file for file in plugin.tls.files if file)
    if isinstance(plugin, GrpcService) and plugin.descriptor_set:
        files.add(plugin.descriptor_set)
    return files


def watch_patterns(config: Config) -> list[str]:
    launched = [plugin for plugin in config.plugins.values() if isinstance(plugin, LaunchedPlugin)]
    return [pattern for plugin in launched for pattern in plugin.watch]


def matching(patterns: Iterable[str]) -> set[Path]:
    """Python's caches are left out, since starting the plugin writes them."""
    found = (Path(name) for pattern in patterns for name in glob.iglob(pattern, recursive=True))  # noqa: PTH207
    return {file for file in found if "__pycache__" not in file.parts and file.is_file()}


def blind_spots(id: str, plugin: PluginConfig) -> list[str]:
    """Warnings of edits that watching would miss."""
    if not isinstance(plugin, LaunchedPlugin):
        return []
    if plugin.watch:
        empty = [pattern for pattern in plugin.watch if not matching([pattern])]
        return [f"plugin {id}: the `watch` pattern {pattern} matches no file" for pattern in empty]
    if not isinstance(plugin, CommandPlugin):
        return []
    if not all(map(_only_launches, plugin_files(plugin))):
        return []
    fix = f'add watch = ["src/**/*.py"], or the like, under [plugins.{id}]'
    return [f"plugin {id}: its command names none of its source files, so no edit reloads it; {fix}"]


def _only_launches(file: Path) -> bool:
    """Whether it is an interpreter, or the launcher that pip writes for a package's command."""
    if _INTERPRETER.fullmatch(file.name):
        return True
    return not file.suffix and (file.parent.parent / "pyvenv.cfg").exists()


def _add_imports(module: Path, root: Path, files: set[Path]) -> None:
    """Adds what it imports from `root`. A missing file is added too, so that its arrival is noticed."""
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
