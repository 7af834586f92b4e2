"""The files that never go in a package, whatever names them."""

import os
import re
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from plugbridge.config import ConfigError
from plugbridge.config.package_caches import package_paths
from plugbridge.config.private_paths import files_of_secrets
from plugbridge.config.reader import read
from plugbridge.config.server_folder import private_roots
from plugbridge.config.sources import DEFAULT_SOURCE, read_source
from plugbridge.packages.format import FILE_NAME
from plugbridge.scaffold import RECIPE

_STATE = "the bridge's state"
# Any part of a path may match, in any case. These are also looked for in an archive, such as a jar.
_SECRETS = {
    "an env file": (".env", ".env[._-]*", ".envrc", "*.env"),
    "a key": (
        *("*.key", "*.ppk", ".ssh", ".gnupg"),
        *("id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"),
    ),
    "version control's": (".git", ".hg", ".svn", ".jj"),
    "a file of credentials": (".npmrc", ".netrc", "_netrc", ".pypirc", ".git-credentials", ".aws"),
    _STATE: (".plugbridge", "plugbridge-spending.sqlite*"),
}
_BY_NAME = _SECRETS | {
    # In a jar, these are often a library's public certificates, which the author cannot remove.
    "a key store": ("*.p12", "*.pfx", "*.jks", "*.keystore"),
    "a lock or settings that name your package index": (
        *("*.py.lock", "uv.lock", "uv.toml"),
        *("package-lock.json", ".package-lock.json", "yarn.lock", ".yarn-integrity", ".modules.yaml"),
    ),
    "configuration": (DEFAULT_SOURCE, "plugbridge.lock", RECIPE),
    "what pack writes": (FILE_NAME, ".plugbridge-pack-*"),
}
# What people and editors call a copy. The one group that matches is the name of the original.
_COPY = re.compile(r"(.+?)(?:~|\.bak|\.backup|\.old|\.orig|\.save)+|\.(.+)\.sw[op]|#(.+)#")
_ARCHIVES = ".zip", ".jar", ".war", ".whl", ".pyz"
# The body tells a key from a library that only parses them. In JSON or code, its line ends are escaped.
_PEM_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
    rb"(?:[\s\"'+,]|\\[rn]){1,64}(?:Proc-Type: |Version: |Comment: |[A-Za-z0-9+/]{40})"
)


class PrivateFiles:
    def __init__(self, project: Path) -> None:
        self._project = project
        self._places: dict[Path, str] = {}
        self._folders_read: set[Path] = set()
        self._learn(dict.fromkeys((*private_roots(), *package_paths()), _STATE))

    def by_path(self, path: Path) -> str:
        """What a file or folder in the project is, if it is private. A link counts as its target too."""
        real = Path(os.path.realpath(path))
        for folder in {self._project, *real.parents} - self._folders_read:
            self._folders_read.add(folder)
            if folder.is_relative_to(self._project):
                self._learn(_configured(folder))
        for place, what in self._places.items():
            if real.is_relative_to(place):
                return what
        inside = [each for each in (path, real) if each.is_relative_to(self._project)]
        return _kind_of({part for each in inside for part in each.relative_to(self._project).parts}, _BY_NAME)

    def by_content(self, file: Path) -> str:
        if _PEM_KEY.search(file.read_bytes()):
            return "a file with a private key in it"
        names = _names_in(file) if file.suffix.lower() in _ARCHIVES else []
        if FILE_NAME in names:
            return "a package"
        for name in names:
            if what := _kind_of(name.split("/"), _SECRETS):
                return f"an archive that holds {name!a}, {what}"
        return ""

    def _learn(self, places: dict[Path, str]) -> None:
        real = {Path(os.path.realpath(path)): what for path, what in places.items()}
        self._places |= {path: what for path, what in real.items() if not self._project.is_relative_to(path)}


def _kind_of(parts: Iterable[str], kinds: Mapping[str, tuple[str, ...]]) -> str:
    names = [_original(part.lower()) for part in parts]
    for what, patterns in kinds.items():
        if any(fnmatchcase(name, pattern) for name in names for pattern in patterns):
            return what
    return ""


def _original(name: str) -> str:
    copy = _COPY.fullmatch(name)
    return "".join(copy.groups("")) if copy else name


def _names_in(archive: Path) -> list[str]:
    try:
        with zipfile.ZipFile(archive) as opened:
            return opened.namelist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        return []


def _configured(folder: Path) -> dict[Path, str]:
    """What a folder's configuration calls secret. It need not load: a variable may be unset."""
    file = folder / DEFAULT_SOURCE
    if not file.exists():
        return {}
    source = read_source(file)
    places = dict.fromkeys(files_of_secrets(source), f"a secret that {DEFAULT_SOURCE} names")
    for key in source.under("state").keys() & {"dir", "file"}:
        with suppress(ConfigError):
            path = read(Path, source.under("state")[key])
            places |= {Path(f"{path}{ending}"): _STATE for ending in ("", "-wal", "-shm", "-journal")}
    return places
