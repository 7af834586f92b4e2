"""`plugbridge new` and `plugbridge kit update`."""

from pathlib import Path

import click

from plugbridge import scaffold
from plugbridge.scaffold import kit


def new_plugin(folder: Path, language: str) -> None:
    try:
        steps = scaffold.create(folder, language)
    except FileExistsError as taken:
        raise click.UsageError(
            f"{taken} already exists, so nothing was written. Choose a new folder."
        ) from None
    except OSError as error:
        raise click.UsageError(f"{error.filename}: {error.strerror}. Choose another folder.") from None
    facts = scaffold.LANGUAGES[language]
    print(f"Wrote a plugin that needs {facts.needs}. Its tools are in {facts.source}. Next:\n")
    print(*(f"    {step}" for step in steps), sep="\n")


def update_kit(project: Path) -> None:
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
