"""The files and folders that no sandbox may see, even under a path that it is granted."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from .entry import ConfigError, Entry
from .lock import lock_file
from .package_caches import package_paths
from .reader import files_named_in, read
from .server_folder import private_roots
from .settings import Config

# The keys that name a file of secrets.
_KEYS = re.compile(r"plugins\.[^.]+\.(env_file|tls\.key)|llm\.tls\.key|identity\.signing_key(\[\d+\])?")
_SQLITE_ENDINGS = "", "-wal", "-shm", "-journal"


def private_paths(config: Config, secrets: Iterable[Path]) -> tuple[Path, ...]:
    """`secrets` are those that `files_of_secrets` found."""
    paths = [source for source in config.sources if source.suffix != ".py"]
    paths += lock_file(config), *state_paths(config), *secrets, *package_paths()
    with suppress(OSError):  # With no temporary folder, no plugin is launched.
        paths += private_roots()
    return tuple(dict.fromkeys(path.absolute() for path in paths))


def state_paths(config: Config) -> list[Path]:
    keys = parse_qs(urlsplit(config.state.url or "").query).get("ssl_keyfile", ())
    spending = (f"{config.spending_file}{ending}" for ending in _SQLITE_ENDINGS)
    return [config.state_dir, *map(Path, (*spending, *keys))]


def files_of_secrets(source: Entry) -> list[Path]:
    """All that a source names, even for a disabled plugin or in a key that a later source overrides."""
    return [*files_named_in(source), *_files_in_keys(source)]


def _files_in_keys(entry: Entry) -> Iterator[Path]:
    if _KEYS.fullmatch(entry.key) and isinstance(entry.value, str):
        with suppress(ConfigError):  # A disabled plugin's variables need not be set.
            yield read(Path, entry)
    for item in entry.value if isinstance(entry.value, list) else entry.table.values():
        yield from _files_in_keys(item)
