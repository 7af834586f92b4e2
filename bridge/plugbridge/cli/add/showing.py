"""Prints a stranger's text as text: on one line each, indented under our own headings, and bounded."""

import json
import re
from collections.abc import Iterable

import click

from plugbridge.plugins.settings.mistakes import TYPE_WORDS
from plugbridge.schemas.document import shorten
from plugbridge.schemas.settings import Shape
from plugbridge_kit._common.logfmt import one_line

# A few sentences.
MAX_PROSE = 400
# Longer than any real path or command.
MAX_LINE = 5000
# More than anyone reads through.
MAX_LINES = 200


def prose(text: object, limit: int = MAX_PROSE) -> str:
    return shorten(one_line(" ".join(str(text).split())[: limit + 1]), limit)


def say(line: str = "") -> None:
    # A run of spaces could wrap, and make what follows it look like a line of ours.
    text = re.sub(r"(?<=\S) {4,}", lambda run: f" [{len(run[0])} spaces] ", one_line(line[: MAX_LINE + 1]))
    click.echo(shorten(text, MAX_LINE))


def warn(line: str) -> None:
    click.echo(prose(line, MAX_LINE), err=True)


def section(heading: str, lines: Iterable[str], *, whole: bool = False) -> None:
    """Prints nothing for no lines. What is granted must be shown `whole`."""
    lines = list(lines)
    shown = lines if whole else lines[:MAX_LINES]
    if lines:
        say()
        say(heading)
    for line in shown:
        say(f"  {line.strip()}")
    if len(shown) < len(lines):
        say(f"  and {len(lines) - len(shown):,} more")


def setting_facts(shape: Shape, *, is_required: bool) -> str:
    facts = ["required" if is_required else "optional"]
    facts.append(" or ".join(TYPE_WORDS.get(name, name) for name in shape.types) or "any value")
    if shape.is_secret:
        facts.append("a secret")
    else:
        if shape.choices:
            facts.append(" or ".join(json.dumps(each, ensure_ascii=False) for each in shape.choices))
        if shape.default is not None:
            facts.append(f"by default {json.dumps(shape.default, ensure_ascii=False)}")
    return f"({prose(', '.join(facts))}) {prose(shape.description)}".rstrip()
