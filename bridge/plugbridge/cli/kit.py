"""`plugbridge kit update`."""

from pathlib import Path

import click

from plugbridge.scaffold import kit


def main(project: Path) -> None:
    try:
        changed = kit.update(project)
    except kit.UpdateRefused as refusal:
        raise click.ClickException(str(refusal)) from None
    except OSError as error:
        raise click.ClickException(f"{error.filename}: {error.strerror}.") from None
    if changed:
        print(f"Updated {project / kit.FOLDER}; files changed: {changed}. Build the project again.")
    else:
        print(f"{project / kit.FOLDER} is up to date.")
