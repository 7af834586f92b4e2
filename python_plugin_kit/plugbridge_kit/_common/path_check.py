"""Finds a URI template's variable that would lead out of a folder, if a handler used it as a path."""

import json
import re
from collections.abc import Iterable, Mapping

from plugbridge_kit._common.uri_template import Variable

# Windows' forms count too, since a plugin may run on another machine than the bridge.
_PROBLEMS = {
    'has a ".." segment': re.compile(r"(?:\A|[/\\])\.\.(?:[/\\]|\Z)"),
    "begins with a slash or a backslash": re.compile(r"\A[/\\]"),
    "begins with a drive letter": re.compile(r"\A[A-Za-z]:"),
    "holds a NUL character": re.compile("\0"),
}
# These list values of one name, where the other operators list the segments of a path.
_NAMED_OPERATORS = ("?", "&", ";")


def find_unsafe(variables: Iterable[Variable], values: Mapping[str, str]) -> tuple[str, str] | None:
    """The name of the first such variable, and a sentence that says what is wrong with it."""
    for variable in variables:
        for path in _paths(variable, values.get(variable.name, "")):
            for problem, pattern in _PROBLEMS.items():
                if pattern.search(path):
                    return (
                        variable.name,
                        f"The variable {variable.name} {problem}, so it is unsafe as a path.",
                    )
    return None


def _paths(variable: Variable, value: str) -> list[str]:
    """Each text that a handler may take from the value."""
    if not variable.exploded:
        return [value[: variable.max_length]]
    try:
        items = json.loads(value)
    except (ValueError, RecursionError):
        items = None
    if isinstance(items, dict):
        return [*items, *map(str, items.values())]
    if not isinstance(items, list):  # It is being completed, so it is what someone has typed.
        return [value]
    texts = list(map(str, items))
    if variable.operator in _NAMED_OPERATORS:
        return texts
    return [*texts, "/".join(texts)]  # Joined, ["", "etc"] begins with a slash.
