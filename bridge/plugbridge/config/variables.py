"""Values from the environment: `${VAR}` in strings, and a plugin's `env_file`."""

import io
import os
import re
from pathlib import Path

from .entry import Entry
from .errors import ConfigError
from .fields import VARIABLE_NAME
from .sources import read_text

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


def read_env_file(file: Path, entry: Entry) -> dict[str, str]:
    """Return the variables in a dotenv file, which `entry` names. Errors show nothing of its content."""
    # Imported here because it brings in logging and tempfile, and most configurations have no env_file.
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream
    from dotenv.variables import Variable, parse_variables

    name = entry.place(quote=True)
    text = read_text(file, name)
    if "\0" in text:
        raise ConfigError(f"{name}: holds a NUL character; save it again as UTF-8 text")
    # python-dotenv skips a line that it cannot parse, and takes an unset variable to be empty.
    # Either would start the plugin with a credential missing or mangled.
    known = set(os.environ)
    for binding in parse_stream(io.StringIO(text)):
        written = binding.original.string
        line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        if binding.error or (binding.key is not None and not re.fullmatch(VARIABLE_NAME, binding.key)):
            raise ConfigError(f"{name}: line {line} cannot be read; write NAME=value, and close any quotes")
        for part in parse_variables(binding.value or ""):
            if isinstance(part, Variable) and part.default is None and part.name not in known:
                raise ConfigError(
                    f"{name}: line {line} has a ${{NAME}} that is not set; set it, or write ${{NAME:-}}. "
                    'If that is part of the value, move it to `env`, where "$${" is a literal "${"'
                )
        if binding.key:
            known.add(binding.key)
    return {key: value for key, value in dotenv_values(stream=io.StringIO(text)).items() if value is not None}
