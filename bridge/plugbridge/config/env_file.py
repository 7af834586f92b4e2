"""A plugin's `env_file`."""

import io
import re
from pathlib import Path

from .entry import Entry
from .errors import ConfigError
from .fields import VARIABLE_NAME
from .sources import read_text


def read_env_file(file: Path, entry: Entry) -> dict[str, str]:
    """Return the variables in a dotenv file, which `entry` names. Errors show nothing of its content."""
    # Imported here because it brings in logging and tempfile, and most configurations have no env_file.
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    name = entry.place(quote=True)
    text = read_text(file, name)
    if "\0" in text:
        raise ConfigError(f"{name}: holds a NUL character; save it again as UTF-8 text")
    # python-dotenv skips a line it cannot parse, which would start the plugin without a credential.
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key is not None and not re.fullmatch(VARIABLE_NAME, binding.key)):
            written = binding.original.string
            line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
            raise ConfigError(f"{name}: line {line} cannot be read; write NAME=value, and close any quotes")
    return {key: value for key, value in dotenv_values(stream=io.StringIO(text)).items() if value is not None}
