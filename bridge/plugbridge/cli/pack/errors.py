"""How `plugbridge pack` gives up."""

import click

from plugbridge_kit._common.logfmt import one_line


class CannotPack(click.ClickException):
    def __init__(self, *lines: str) -> None:
        """They may quote the plugin, or a file's name."""
        super().__init__("\n".join([*map(one_line, lines), "No package was written."]))
