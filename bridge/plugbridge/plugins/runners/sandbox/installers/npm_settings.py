"""Picks out of npm's settings those that say where packages come from. npm never sees the files themselves.

They may hold tokens for other registries, and name a cache, a proxy or a shell that a sandbox does not have.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

from plugbridge.plugins.runners.install_steps import without_credentials
from plugbridge.plugins.runners.sandbox.installers.authors_files import check_links
from plugbridge.plugins.runners.sandbox.installers.request import Request, unsupported
from plugbridge.plugins.runners.sandbox.runtime.looking import home_in, real

# A key that ends in "[]" has several values.
Settings = dict[str, list[str]]

VARIABLES = re.compile(r"(?i)npm_config_.*|NPM_TOKEN|NODE_AUTH_TOKEN")
REGISTRY = re.compile(r"(@[^:]+:)?registry")

_CHOICE = re.compile(rf"{REGISTRY.pattern}|tag|before|min-release-age.*|legacy-peer-deps|engine-strict")
_RULE = re.compile(r"(ignore|strict-allow|dangerously-allow-all)-scripts|allow-(scripts|git|remote)(\[\])?")
_CONNECTION = re.compile(
    r"offline|prefer-(off|on)line|strict-ssl|cafile|ca(\[\])?|replace-registry-host|fetch-.*"
)
_CREDENTIAL = re.compile(r"//.*:(_authToken|_auth|username|_password|certfile|keyfile)")
# Each has the bridge read another file, or show it to the installer.
_NAMES_A_FILE = re.compile(r"(.*:)?(ca|cert|key)file|globalconfig|prefix")
_LINE = re.compile(r"\s*([^;#=\s][^=]*?)\s*(?:=\s*(.*?)\s*)?")
_REFERENCE = re.compile(r"\$\{([^${}?]+)(\?)?\}")


class NpmSettings:
    def __init__(self, request: Request, project: Path | None, from_command: Settings) -> None:
        self._request = request
        given = {
            _key_of(name): [value]
            for name, value in request.variables(VARIABLES).items()
            if value and name.lower().startswith("npm_config_")
        }
        given |= from_command
        home = home_in(request.environment)
        users_file = request.config.cwd / given.get("userconfig", [str(home / ".npmrc")])[0]
        user = self._read(users_file)
        self._all = user | (self._read(project / ".npmrc") if project else {}) | given
        self._users = [self._expanded(user[key][0]) for key in user if REGISTRY.fullmatch(key)]
        self._authors_file: Path | None = None
        self._authors_keys: set[str] = set()
        # One that lies with the configuration, or above it, is the operator's.
        sources = request.surroundings.config.sources
        if project and not any(real(each).is_relative_to(real(project)) for each in sources):
            file = project / ".npmrc"
            if real(project) / file.name != real(users_file.parent) / users_file.name:
                self._authors_file, self._authors_keys = file, self._read(file).keys() - given.keys()

    @property
    def facts(self) -> list[object]:
        """Those whose change calls for another installation."""
        chosen = self._matching(_CHOICE, _RULE)
        return [(key, [without_credentials(each) for each in chosen[key]]) for key in sorted(chosen)]

    @property
    def registries(self) -> list[str]:
        return [values[0] for values in self._matching(REGISTRY).values()]

    @property
    def operators_registries(self) -> list[str]:
        """Those that need no grant."""
        chosen = self._matching(REGISTRY)
        return [values[0] for key, values in chosen.items() if key not in self._authors_keys] + self._users

    def check_authors_file(self) -> None:
        """A project's own may be a stranger's, which must not bring in the user's variables or files."""
        if not (file := self._authors_file):
            return
        check_links([file])
        has_reference = any(map(_REFERENCE.search, chain.from_iterable(_entries(file))))
        if has_reference or any(map(_NAMES_A_FILE.fullmatch, self._authors_keys)):
            raise unsupported(
                f"{file} names a variable or a file; if you trust it, "
                f'add "--userconfig={file}" before the package'
            )

    @property
    def prefix(self) -> Path:
        """Where global packages are."""
        return Path(self._expanded(self._all["prefix"][0])).expanduser()

    def add_defaults(self, defaults: Mapping[str, object]) -> None:
        """Takes what `npm config` says with no user or project, and then the machine's own file."""
        own = {
            key: [str(value)] for key, value in defaults.items() if REGISTRY.fullmatch(key) or key == "prefix"
        }
        file = self.prefix / "etc/npmrc" if "prefix" in self._all else defaults["globalconfig"]
        self._all = own | self._read(Path(self._all.get("globalconfig", [str(file)])[0])) | self._all

    def for_downloads(self) -> Settings:
        hosts = tuple(f"//{urlsplit(without_credentials(each)).netloc}/" for each in self.registries)
        return self._matching(_CHOICE, _RULE, _CONNECTION) | {
            key: list(map(self._expanded, values))
            for key, values in self._all.items()
            if _CREDENTIAL.fullmatch(key) and f"{key.rpartition(':')[0]}/".startswith(hosts)
        }

    def for_scripts(self) -> Settings:
        """With no credential."""
        chosen = self._matching(_CHOICE, _RULE, _CONNECTION)
        return {key: list(map(without_credentials, values)) for key, values in chosen.items()}

    def _matching(self, *patterns: re.Pattern[str]) -> Settings:
        keys = (key for key in self._all if any(each.fullmatch(key) for each in patterns))
        return {key: list(map(self._expanded, self._all[key])) for key in keys}

    def _expanded(self, text: str) -> str:
        def value_of(match: re.Match[str]) -> str:
            found = self._request.variables(re.compile(re.escape(match[1])))
            return found.get(match[1], "" if match[2] else match[0])

        return _REFERENCE.sub(value_of, text)

    def _read(self, file: Path) -> Settings:
        settings: Settings = {}
        for name, value in _entries(file):
            self._request.check_trusted(file)
            key = self._expanded(name)
            settings[key] = [*settings.get(key, ()), value] if key.endswith("[]") else [value]
        return settings


def _entries(file: Path) -> list[tuple[str, str]]:
    try:
        lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines() if file.is_file() else []
    except OSError:
        return []  # As npm does.
    matches = filter(None, map(_LINE.fullmatch, lines))
    return [(_unquoted(each[1]), "true" if each[2] is None else _unquoted(each[2])) for each in matches]


def as_text(settings: Settings) -> str:
    return "".join(f"{key}={json.dumps(value)}\n" for key, values in settings.items() for value in values)


def files_named_in(settings: Settings) -> Iterable[Path]:
    """Certificates and their keys."""
    return [Path(values[0]) for key, values in settings.items() if key.endswith("file")]


def _key_of(variable: str) -> str:
    key = variable[len("npm_config_") :]
    return key if key.startswith("//") else re.sub(r"(?!^)_", "-", key).lower()


def _unquoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] == "'":
        return text[1:-1]
    if text.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text))
    return re.sub(r"\\([;#\\])", r"\1", re.split(r"(?<!\\)[;#]", text)[0]).strip()
