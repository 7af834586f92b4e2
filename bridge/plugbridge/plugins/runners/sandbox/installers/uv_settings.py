"""Reads, from the settings that uv will read, what its sandbox must have: files, hosts and credentials."""

import netrc
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from plugbridge.plugins.runners.dependencies import folder_settings_files, user_settings_files
from plugbridge.plugins.runners.sandbox.installers.request import Request

# They say where packages come from, and are kept from the plugin.
SOURCES = re.compile(
    r"UV_(INDEX(_\w+)?|DEFAULT_INDEX|EXTRA_INDEX_URL|FIND_LINKS|EXCLUDE_NEWER|PRERELEASE|RESOLUTION|NO_BUILD|"
    r"NO_BINARY|OFFLINE|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|HTTP_\w+|NO_CONFIG|CONFIG_FILE)|SSL_CLIENT_CERT"
)
_PLACES = re.compile(r"HOME|NETRC|XDG_(CONFIG_HOME|CONFIG_DIRS|DATA_HOME)|UV_(CREDENTIALS|TOOL)_DIR")
# The keys that name an index, each with its variable. An option has the key's name.
_INDEXES = {
    "index": "UV_INDEX",
    "default-index": "UV_DEFAULT_INDEX",
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
}
_CONNECTION_KEYS = "offline", "native-tls", "system-certs", "allow-insecure-host"
_NAMED = re.compile(r"(?:([\w.-]+)=)?(.*)", re.DOTALL)


class Index(NamedTuple):
    url: str
    """Or the absolute path of a folder."""
    name: str = ""
    is_flat: bool = False
    is_explicit: bool = False
    """Whether it is only for the packages that name it."""


class UvSettings:
    """uv merges them itself, so an index that one file names and another overrides is still reachable."""

    def __init__(
        self, request: Request, project: Path | None, options: Iterable[tuple[str, str]] = ()
    ) -> None:
        """Settings are looked for in `project` and the folders above it. Those are the author's."""
        self._request = request
        self.places = places = request.variables(_PLACES)
        places.setdefault("XDG_CONFIG_HOME", f"{places.get('HOME', '')}/.config")
        self.variables = request.variables(SOURCES)
        self.variables |= {name: value for name, value in places.items() if name.startswith("XDG_CONFIG")}
        self.files = [Path(each) for each in [self.variables.get("SSL_CLIENT_CERT")] if each]
        self.indexes: list[Index] = []
        """The operator's."""
        self.authors_indexes: list[Index] = []
        """Those that the plugin's own files name. They need a grant."""
        self.connection: dict[str, Any] = {}
        """Those that say how to connect, and not where."""
        self.has_default = False
        """Whether an index takes the place of uv's own."""

        # A package's files are a stranger's. With no sandbox, its installer works in / too.
        self._cwd = cwd = Path("/") if request.config.unpacked else request.config.cwd
        for key, name in _INDEXES.items():
            values = re.split(r"," if key == "find-links" else r"\s+", self.variables.get(name, ""))
            self._add({key: list(filter(None, values))}, project or cwd)
        for name, value in options:
            self._add({name.removeprefix("--"): value or True}, cwd)
            if name == "--config-file":
                self.variables["UV_CONFIG_FILE"] = value
            elif name == "--no-config":
                self.variables["UV_NO_CONFIG"] = "1"
        near = folder_settings_files(project) if project else []
        authors, operators = self._settings_files(near)
        for file in (*authors, *operators):
            if table := _table_in(file):
                request.check_trusted(file)
                self.files.append(file)
                if file in operators:
                    self._add(table, file.parent)
                else:
                    self.add_authors(table, file.parent)

    def add_authors(self, table: Mapping[str, Any], folder: Path) -> None:
        self.authors_indexes += (index for index, _ in _indexes_in(table, folder))

    def _add(self, table: Mapping[str, Any], folder: Path) -> None:
        self.connection = {key: table[key] for key in _CONNECTION_KEYS if key in table} | self.connection
        self.has_default |= bool(table.get("no-index"))
        for index, is_default in _indexes_in(table, folder):
            self.indexes.append(index)
            self.has_default |= is_default

    def data_folder(self, variable: str, name: str) -> Path:
        data = self.places.get("XDG_DATA_HOME") or f"{self.places.get('HOME', '')}/.local/share"
        return Path(self.places.get(variable) or f"{data}/uv/{name}")

    def logins(self, hosts: Iterable[str]) -> str:
        """A netrc file with what the user's, and `uv auth login`, hold for these hosts alone."""
        found = dict(self._stored_logins())
        with suppress(OSError, netrc.NetrcParseError):
            entries = netrc.netrc(self.places.get("NETRC") or f"{self.places.get('HOME', '')}/.netrc").hosts
            found |= {host: (login, password) for host, (login, _, password) in entries.items()}
        return "".join(
            f"machine {host} login {_quoted(found[host][0])} password {_quoted(found[host][1])}\n"
            for host in sorted(found.keys() & hosts)
        )

    def _stored_logins(self) -> Iterator[tuple[str, tuple[str, str]]]:
        file = self.data_folder("UV_CREDENTIALS_DIR", "credentials") / "credentials.toml"
        for each in _table_in(file).get("credential", ()):
            if "password" in each:
                yield urlsplit(each["service"]).hostname or "", (each.get("username", ""), each["password"])

    def _settings_files(self, near: list[Path]) -> tuple[list[Path], list[Path]]:
        """The author's and the operator's."""
        if named := self.variables.get("UV_CONFIG_FILE"):
            self.variables["UV_CONFIG_FILE"] = str(file := self._cwd / named)
            return [], [file]
        if self.variables.get("UV_NO_CONFIG", "").lower() not in ("", "0", "false", "no", "off"):
            return [], []
        return near, user_settings_files(self.places)


def _indexes_in(table: Mapping[str, Any], folder: Path) -> Iterator[tuple[Index, bool]]:
    """Each, and whether it takes the place of uv's own. Paths in the table are relative to the folder."""
    for key in _INDEXES:
        values = table.get(key, [])
        for value in values if isinstance(values, list) else [values]:
            entry = value if isinstance(value, dict) else _entry(str(value))
            url = str(entry.get("url", ""))
            index = Index(
                str(local_path(url, folder) or url),
                entry.get("name") or "",
                is_flat=key == "find-links" or entry.get("format") == "flat",
                is_explicit=bool(entry.get("explicit")),
            )
            yield index, key in ("default-index", "index-url") or bool(entry.get("default"))


def local_path(url: str, folder: Path) -> Path | None:
    if url.startswith("file:"):
        return Path(unquote(urlsplit(url).path))
    return None if "://" in url or not url else Path(os.path.normpath(folder / url))


def _entry(text: str) -> dict[str, Any]:
    match = _NAMED.fullmatch(text)
    assert match
    return {"name": match[1], "url": match[2]}


def _table_in(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}
        return dict(table["tool"]["uv"]) if file.name == "pyproject.toml" else table
    except (OSError, LookupError, TypeError):
        return {}
    except ValueError:
        return {"unreadable": True}  # uv is shown the file, and says what is wrong with it.


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'
