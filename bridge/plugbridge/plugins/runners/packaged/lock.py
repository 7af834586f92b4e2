"""Locks a script's dependencies, for `plugbridge pack`."""

import os
import sys
from pathlib import Path

from packaging.utils import canonicalize_name

from plugbridge.packages.format import BadPackage
from plugbridge.plugins.runners.dependencies import KIT_PYTHON, lock_of
from plugbridge.plugins.runners.packaged.requirements import EXPORT, ask_uv, by_name, not_on_an_index, pinned
from plugbridge.plugins.runners.script_metadata import Needs, read_needs

# With these, uv would not write a missing lock, or would not check one.
_LOCK_VARIABLES = "UV_LOCKED", "UV_FROZEN"


def locked_requirements(script: Path) -> bytes | None:
    """The versions and hashes of what a script depends on, for every platform. None if it needs nothing.

    They go in the package beside the script, as `requirements.FILE_NAME`. They come from the script's uv
    lock, which this writes if it is missing. That lock names the author's index, so it must stay out of
    the package. Raises BadPackage, to follow the script's name.
    """
    script = script.absolute()
    try:
        needs = read_needs(script)
    except ValueError as error:
        raise BadPackage(f"has a `# /// script` block that cannot be read: {error}") from None
    if not (needs and needs.requirements):
        return None
    _check_lockable(needs)
    environment = {name: value for name, value in os.environ.items() if name not in _LOCK_VARIABLES}
    options = ["--script", str(script), *(["--python", sys.executable] if needs.suit_this_python() else [])]

    def uv(failure: str, *arguments: str) -> str:
        return ask_uv(failure, script.parent, environment, *arguments, *options)

    if lock_of(script).exists():
        fix = f"run `uv lock --script {script.name}`"
        uv(f"has a lock that is out of date, or that could not be checked; {fix}", "lock", "--check")
    else:
        uv("has dependencies that could not be locked", "lock")
    return pinned(uv("has a lock that cannot be read", *EXPORT)).encode()


def _check_lockable(needs: Needs) -> None:
    """Before uv fetches or builds anything."""
    by_name(map(str, needs.requirements))
    check_sources(needs.uv_settings, [each.name for each in needs.requirements])
    if not needs.python:
        raise BadPackage(
            "does not say which Pythons it runs on, so its lock would hold only from this machine's on; "
            f'add the line `# requires-python = "{KIT_PYTHON}"` to its block'
        )
    for own in needs.own_requirements:
        if not own.marker or own.marker.evaluate():
            raise BadPackage(
                f"lists {own.name}, which uv would look for on an index; remove it, since the bridge adds "
                f"the kit, or ask for an extra as \"{own.name}[jwt]; python_version < '3'\""
            )


def check_sources(uv_settings: dict[str, object], names: list[str]) -> None:
    """An index's package of the same name would be a stranger's. Raises BadPackage."""
    sources = uv_settings.get("sources")
    for name, entry in sources.items() if isinstance(sources, dict) else ():
        choices = entry if isinstance(entry, list) else [entry]
        is_indexed = all(isinstance(each, dict) and "index" in each for each in choices)
        if not is_indexed and canonicalize_name(name) in map(canonicalize_name, names):
            raise not_on_an_index(f"{name} from tool.uv.sources")
