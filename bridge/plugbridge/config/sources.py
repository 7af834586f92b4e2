"""Reads the operator's files: a TOML source, a Python plugin as a source, and a plugin's `env_file`."""

import io
import os
import re
import tomllib
from pathlib import Path

from .entry import ConfigError, Entry, LackError
from .fields import PLUGIN_ID, PLUGIN_ID_RULE, VARIABLE_NAME

DEFAULT_SOURCE = "plugbridge.toml"


def read_source(file: Path) -> Entry:
    if os.path.isdir(file):  # noqa: PTH112 (Path's raises on a name that is too long)
        raise ConfigError(f"{file}: is a folder; name a file, such as {file / DEFAULT_SOURCE}")
    if not os.path.exists(file):  # noqa: PTH110
        raise ConfigError(f"{file}: no such file; create it, or name a TOML file or a Python plugin file")
    return Entry.of(python_plugin(file) if file.suffix == ".py" else _toml(file), file)


def read_text(file: Path, name: str) -> str:
    """Read a text file, with or without a BOM and CRLF. Errors begin with `name`."""
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{name}: is not UTF-8 text; save it again as UTF-8") from None
    except OSError as error:
        raise ConfigError(f"{name}: cannot be read: {error.strerror}") from None


def python_plugin(file: Path) -> dict[str, object]:
    plugin_id = file.stem.replace("_", "-")
    if not re.fullmatch(PLUGIN_ID, plugin_id):
        raise ConfigError(
            f'{file}: the file\'s name gives the plugin id "{plugin_id}", but an id is {PLUGIN_ID_RULE}; '
            f'rename the file, or put python = "{file.name}" under [plugins.my-plugin] in {DEFAULT_SOURCE}'
        )
    # A file's name is not a template.
    return {"plugins": {plugin_id: {"python": str(file).replace("${", "$${")}}}


def _toml(file: Path) -> dict[str, object]:
    text = read_text(file, str(file))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # The line is named but not shown: it may hold a credential.
        lines = text.rstrip("\n").split("\n")
        match = re.search(r"at line (\d+)", str(error))
        number = min(int(match[1]), len(lines)) if match else len(lines)
        raise ConfigError(
            f"{file}: line {number} is not valid TOML: {error}{_syntax_fix(file, lines[number - 1])}"
        ) from None


def _syntax_fix(file: Path, line: str) -> str:
    if file.suffix != ".toml":
        return "; a source is a TOML file or a .py plugin, and other plugins go in a TOML file's command key"
    if "\0" in line:
        return "; save the file again as UTF-8"
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return '; replace curly quotes with straight ones (")'
    if "\u00a0" in line:
        return "; replace no-break spaces with plain ones"
    if "\\" in line:
        return "; put a value with backslashes in 'single quotes'"
    if re.search(r"=\s*[^\s\"'\[{]", line):
        return '; strings, durations and sizes go in quotes, as in timeout = "30s"'
    return ""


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
                raise LackError(
                    entry,
                    f"line {line} has a ${{NAME}} that is not set; set it, or write ${{NAME:-}}. "
                    'If that is part of the value, move it to `env`, where "$${" is a literal "${"',
                    f"a variable on line {line} of its env_file",
                    quote=True,
                )
        if binding.key:
            known.add(binding.key)
    return {key: value for key, value in dotenv_values(stream=io.StringIO(text)).items() if value is not None}
