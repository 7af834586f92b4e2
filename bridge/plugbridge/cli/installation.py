"""Finds the damage from installing plugbridge and plugbridge-kit together. Both own the kit's files."""

import sys
from importlib.util import find_spec
from pathlib import Path

import click

# Neither name is ours in a package index, so the repair must not suggest installing by name.
_REPAIR = (
    "To repair it, run `pip uninstall plugbridge plugbridge-kit` (or `uv pip uninstall`) in {environment}, "
    "then install only plugbridge again, from the clone, wheel or git URL that you used. It contains the kit."
)


def check_installation() -> None:
    """Refuse to run if the kit's files are gone, and warn if both distributions are installed.

    Every command pays for this, so it reads folder names instead of importing importlib.metadata.
    """
    repair = _REPAIR.format(environment=sys.prefix)
    for package in ("plugbridge_kit", "plugbridge_proto"):
        spec = find_spec(package)
        # A folder that an uninstall left behind is found as a namespace package, which has no origin.
        if spec is None or spec.origin is None:
            raise click.ClickException(
                f"{package} is missing. Uninstalling plugbridge-kit deletes it. {repair}"
            )
    for folder in map(Path, sys.path):
        if any(folder.glob("plugbridge_kit-*.dist-info")) and any(folder.glob("plugbridge-*.dist-info")):
            click.echo(
                "Warning: plugbridge and plugbridge-kit are both installed, and one has overwritten "
                f"the other's files. {repair}",
                err=True,
            )
            return
