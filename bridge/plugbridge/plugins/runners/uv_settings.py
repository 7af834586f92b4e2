"""The settings outside a script that tell uv where its packages come from.

uv finds and merges them itself. They are read here only to notice a change, so more may be read than uv uses.
"""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path

_KEYS = re.compile(r".*index.*|find-links|exclude-newer.*")
_VARIABLES = re.compile(
    r"UV_(INDEX|DEFAULT_INDEX|(EXTRA_)?INDEX_URL|INDEX_STRATEGY|FIND_LINKS|EXCLUDE_NEWER|NO_CONFIG)"
)
# A new password for an index is no reason to install again.
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]*@")


def folder_settings(folder: Path) -> dict[str, str]:
    """Those of a folder and its parents, by file."""
    folders = (folder, *folder.parents)
    return _read(each / name for each in folders for name in ("uv.toml", "pyproject.toml"))


def user_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Those of the user and the system, by file or variable."""
    user = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME', '')}/.config"
    system = (environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    files = [Path(folder, "uv/uv.toml") for folder in (user, *system, "/etc")]
    if "UV_CONFIG_FILE" in environment:
        files.append(Path(environment["UV_CONFIG_FILE"]))
    names = sorted(filter(_VARIABLES.fullmatch, environment))
    return _read(files) | {name: _CREDENTIALS.sub("", environment[name]) for name in names}


def _read(files: Iterable[Path]) -> dict[str, str]:
    found = {}
    for file in files:
        try:
            table = tomllib.loads(file.read_text(encoding="utf-8"))
            if file.name == "pyproject.toml":
                table = table["tool"]["uv"]
            chosen = {key: value for key, value in table.items() if _KEYS.fullmatch(key)}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            continue  # uv reports a file that is wrong.
        if chosen:
            found[str(file)] = _CREDENTIALS.sub("", str(chosen))
    return found
