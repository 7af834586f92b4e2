"""`plugbridge new`."""

from pathlib import Path

import click

from plugbridge import scaffold


def main(folder: Path, language: str) -> None:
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
