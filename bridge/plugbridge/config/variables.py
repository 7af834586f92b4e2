"""`${VAR}` and `${VAR:-default}` in strings."""

import os
import re

_REFERENCE = re.compile(
    r"(?P<literal>\$\$\{)"
    r"|\$\{(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\}"
    r"|\$\{"
)


def expand(text: str) -> str:
    """Replace references in one pass, so that a variable's value is never expanded itself."""
    return _REFERENCE.sub(_replace, text)


def _replace(match: re.Match[str]) -> str:
    if match["literal"]:
        return "${"
    name, default = match["name"], match["default"]
    if name is None:
        raise ValueError('write ${NAME} or ${NAME:-default}, not nested; "$${" is a literal "${"')
    value = os.environ.get(name)
    if default is not None:
        return value or default
    if value is None:
        raise ValueError(f"the variable {name} is not set; set it, or give a default: ${{{name}:-default}}")
    return value
