"""An instance's private folder, and how an MCP server that works in it still finds the operator's files.

Many servers write to whatever relative path a caller names. In the configuration's folder, that would let a
caller overwrite the configuration, its env files and the state.
"""

import errno
import hashlib
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from .placeholders import Owner

_OPTION = re.compile(r"--?[\w.-]+=")


def private_folder(plugin: str, sources: Sequence[Path], owner: Owner | None = None) -> Path:
    """Makes it, in the first place that can be written. The same arguments give the same folder.

    An owner is given where each has an instance. No id becomes part of the path.
    """
    name = private_folder_name(plugin, sources, owner)
    *preferred, last = private_roots()
    for root in preferred:
        with suppress(OSError):
            return make_private(root / name)
    return make_private(last / name)


def unmade_private_folder(plugin: str, sources: Sequence[Path]) -> Path:
    """It stands for `private_folder` while the configuration is only being checked."""
    return Path("/plugbridge", private_folder_name(plugin, sources))


def private_folder_name(plugin: str, sources: Sequence[Path], owner: Owner | None = None) -> str:
    """Within one of `private_roots`."""
    parts = [*map(os.fsencode, sources), *([] if owner is None else [ascii(owner).encode()])]
    digest = hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
    return f"servers/{plugin}-{digest}"


def private_roots() -> list[Path]:
    """The places in which private folders are made, the best first."""
    roots = [Path(tempfile.gettempdir(), f"plugbridge-{os.getuid()}")]
    with suppress(RuntimeError):  # The user has no home.
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state").absolute()
        roots.insert(0, state / "plugbridge")
    return roots


def is_private(folder: Path) -> bool:
    """Whether `private_folder` chose it."""
    return re.search(r"/plugbridge(-\d+)?/servers/[^/]+-[0-9a-f]{16}$", str(folder)) is not None


def make_private(folder: Path) -> Path:
    """Its two parents are the bridge's too. In /tmp another user could have made them first."""
    for each in (folder.parent.parent, folder.parent, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
        if each.lstat().st_uid != os.getuid():
            raise PermissionError(errno.EACCES, "it belongs to another user", str(each))
        each.chmod(0o700)
    return folder


def anchored_command(command: Sequence[str], folder: Path) -> tuple[str, ...]:
    """The command, such that from any working directory it finds what it would find from `folder`."""
    program, *arguments = command
    launcher = Path(program).name
    for number, word in enumerate(arguments):
        # The arguments after uv's --directory are relative to that directory.
        if launcher == "uv" and word.partition("=")[0] == "--directory":
            end = number + (1 if "=" in word else 2)
            return program, *(_anchored(each, folder) for each in arguments[:end]), *arguments[end:]
    project = _project_option(launcher, arguments, folder)
    return program, *project, *(_anchored(word, folder) for word in arguments)


def anchored_env(env: Mapping[str, str], command: Sequence[str], folder: Path) -> dict[str, str]:
    """Likewise for its variables. `python -m` finds a module in `folder` through PYTHONPATH."""
    anchored = {name: _anchored(value, folder) for name, value in env.items()}
    modules = [word.partition(".")[0] for option, word in pairwise(command) if option == "-m"]
    if any(_exists(folder / name) or _exists(folder / f"{name}.py") for name in modules):
        anchored["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), anchored.get("PYTHONPATH")]))
    return anchored


def _project_option(launcher: str, arguments: list[str], folder: Path) -> list[str]:
    """uv and npx look for a project from their working directory upwards, so they must be told of it."""
    if launcher == "uv":
        # The project of a script is looked for from that script's folder.
        if len(arguments) > 1 and arguments[0] == "run" and re.fullmatch(r"[^-].*/.*\.py", arguments[1]):
            return []
        option, signs = "--project", ["pyproject.toml", "uv.toml", ".venv"]
    elif launcher == "npx":
        # Or it would run a public package in place of the project's own. The option also hides npm's global
        # settings, so it is given only for a project that has the package or names a registry.
        names = [re.sub(r"(?<=.)@.*", "", word) for word in arguments if re.match(r"[@\w]", word)]
        installed = [f"node_modules/{place}{name}" for name in names[:1] for place in ("", ".bin/")]
        option, signs = "--prefix", [".npmrc", *installed]
    else:
        return []
    if any(word.partition("=")[0] == option for word in arguments):
        return []
    for each in (folder, *folder.parents):
        # The .npmrc in a home folder is the user's, and npx reads it anyway.
        is_home = str(each) == os.environ.get("HOME")
        if any(_exists(each / sign) for sign in signs if not (is_home and sign == ".npmrc")):
            return [f"{option}={each}"]
    return []


def _anchored(word: str, folder: Path) -> str:
    """A path may follow `--option=`, or stand between colons as in `./data:/data` and `server.py:app`."""
    match = _OPTION.match(word)
    option = match[0] if match else ""
    value = word.removeprefix(option)
    return option + ":".join(_absolute_if_path(part, folder) for part in value.split(":"))


def _absolute_if_path(text: str, folder: Path) -> str:
    """A bare word, such as `run`, is not a path even if a folder has that name."""
    is_plainly_relative = ("/" in text or "." in text) and not text.startswith("/")
    if not is_plainly_relative or not _exists(folder / text):
        return text
    return str(folder / text) + ("/" if text.endswith("/") else "")


# It answers False where Path's method raises, as for a name that is too long.
_exists = os.path.exists
