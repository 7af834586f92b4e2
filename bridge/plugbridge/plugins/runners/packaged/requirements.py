"""Requirements as a package may state them: by name, with nothing that says where they come from."""

import re
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from plugbridge.config.unpacked import LOCK_NAME
from plugbridge.packages.format import BadPackage
from plugbridge.plugins.runners.install_steps import without_credentials
from plugbridge.plugins.runners.script_metadata import OWN_NAMES

FILE_NAME = LOCK_NAME
"""A script's lock, which lies beside it in the package."""

EXPORT = "export", "--frozen", "--format=requirements.txt", "--no-header", "--no-annotate"
# Room to resolve something large on a slow index, and still an end.
UV_SECONDS = 600.0
# Enough to recognise a line by.
MAX_QUOTED = 120

_HASH = re.compile(r"(sha256|sha384|sha512):[0-9a-f]{64,128}")
# uv reads more into a line than PEP 508 does: options, comments, variables, and the names of archives.
_PLAIN = re.compile(r"(?!.*(^|\s)-)[\w .,;()\[\]<>=!~*+'\"-]+", re.ASCII)
_ARCHIVE = re.compile(r".*\.(whl|zip|tar|t[gbxl]z|tar\.\w+)", re.IGNORECASE)


def by_name(lines: Iterable[str]) -> list[str]:
    """Each, written anew, and without those that the bridge supplies. Raises BadPackage."""
    return [str(each) for each in map(_parsed, lines) if canonicalize_name(each.name) not in OWN_NAMES]


def pinned(text: str) -> str:
    """A lock, written anew, so that uv reads only what was checked. Raises BadPackage."""
    entries = []
    for line in map(str.strip, text.replace("\\\n", " ").splitlines()):
        if not line or line.startswith("#"):
            continue
        first, *hashes = map(str.strip, line.split(" --hash="))
        requirement = _parsed(first)
        is_exact = [each.operator for each in requirement.specifier] == ["=="]
        if not (is_exact and "*" not in str(requirement.specifier) and hashes):
            raise BadPackage(
                f"depends on {_quoted(first)}, which is not locked to one version with its hashes; "
                "lock it against an index that publishes hashes"
            )
        if not all(map(_HASH.fullmatch, hashes)):
            raise BadPackage(f"has a hash for {_quoted(first)} that is not SHA-256, SHA-384 or SHA-512")
        if canonicalize_name(requirement.name) not in OWN_NAMES:
            entries.append(" \\\n    --hash=".join([str(requirement), *sorted(hashes)]) + "\n")
    return "".join(entries)


def _parsed(line: str) -> Requirement:
    try:
        requirement = Requirement(line)
        if _PLAIN.fullmatch(str(requirement)) and not _ARCHIVE.fullmatch(requirement.name):
            return requirement
    except (InvalidRequirement, RecursionError):
        pass
    raise not_on_an_index(line)


def not_on_an_index(line: str) -> BadPackage:
    return BadPackage(
        f"depends on {_quoted(line)}, but a package's dependencies can come only by name, from the "
        "operator's index; publish it there, or copy its modules into the package"
    )


def _quoted(line: str) -> str:
    return ascii(without_credentials(line)[:MAX_QUOTED])


def ask_uv(failure: str, folder: Path, environment: Mapping[str, str], *arguments: object) -> str:
    """What uv prints. Raises BadPackage, with `failure` and uv's own words."""
    try:
        done = subprocess.run(
            [find_uv_bin(), *map(str, arguments), "--color=never"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=UV_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise BadPackage(f"{failure}: uv took more than {UV_SECONDS / 60:g} minutes") from None
    if done.returncode:
        said = ascii(without_credentials(" ".join(done.stderr.split())))[1:-1]
        raise BadPackage(f"{failure} (uv said: {said})")
    return done.stdout
