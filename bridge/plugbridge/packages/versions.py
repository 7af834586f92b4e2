"""Ranges of runtimes' versions, and the Python on this machine that is within some."""

import json
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Mapping

from packaging.specifiers import SpecifierSet
from semantic_version import NpmSpec, Version
from uv import find_uv_bin

from plugbridge.packages.format import BadPackage

# Room for a JVM's first start on a busy machine, and still an end for a program that hangs.
ASKING_SECONDS = 30.0
# Far more than any real range, and little enough to parse at each start.
MAX_RANGE_LENGTH = 200

# Takes a version such as "20.6.1".
Accepts = Callable[[str], bool]

# npm allows ">= 18", and the library does not.
_SPACE_AFTER_OPERATOR = re.compile(r"(?<=[<>=~^]) ")


def range_of(runtime: str, text: str) -> Accepts:
    """`text` is in npm's notation, or else in that of PEP 440. Raises BadPackage."""
    if len(text) <= MAX_RANGE_LENGTH:
        for read in (_npm_range, _python_range):
            try:
                return read(" ".join(text.split()) or "*")
            except (ValueError, AttributeError):  # NpmSpec raises either.
                continue
    raise BadPackage(
        f"asks for {runtime} {text[:MAX_RANGE_LENGTH]!a}, which is not a range of versions such as '>=20.6'"
    )


def _npm_range(text: str) -> Accepts:
    allowed = NpmSpec(_SPACE_AFTER_OPERATOR.sub("", text))
    return lambda version: bool(allowed.match(Version.coerce(version).truncate()))


def _python_range(text: str) -> Accepts:
    allowed = SpecifierSet(text)
    return lambda version: allowed.contains(version, prereleases=True)


def find_python(accepts: Accepts, environment: Mapping[str, str]) -> str | None:
    """The bridge's own if that will do, or else one that uv finds. It downloads none."""
    if accepts(platform.python_version()):
        return sys.executable
    command = [find_uv_bin(), "python", "list", "--only-installed", "--output-format=json", "--no-cache"]
    try:
        listed = subprocess.run(
            command,
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=ASKING_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        return None
    # Relative paths are so to the folder in which uv ran.
    found = (f"/{each['path'].lstrip('/')}" for each in json.loads(listed.stdout) if accepts(each["version"]))
    return next(found, None)
