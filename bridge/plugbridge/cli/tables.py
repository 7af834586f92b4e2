"""Tables for people to read."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from plugbridge_kit._common.logfmt import one_line

# Output to a pipe keeps each row on one line, for grep.
PIPE_WIDTH = 10_000


def with_name(user: str, name: str | None) -> str:
    """The id comes first, since a user may choose a name that looks like someone else's."""
    return f"{user} ({name})" if name else user


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Prints nothing for no rows. Cells are plain text, whatever markup or escapes a plugin put in them."""
    if not rows:
        return
    # The first column holds what the reader will copy, so it is never broken.
    columns = (Column(heading, no_wrap=not index, overflow="fold") for index, heading in enumerate(headings))
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(one_line(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), "", sep="\n")
