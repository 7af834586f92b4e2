"""How a value is spelt in the file: text stays text, a reference stays one, and a secret goes elsewhere."""

import re
import secrets
from pathlib import Path
from typing import Any

from plugbridge.cli.add.config_file import ConfigFile
from plugbridge.config import ConfigError
from plugbridge.config.entry import Entry
from plugbridge.config.fields import resolve_path
from plugbridge.config.plugin_settings import Settings
from plugbridge.config.reader import read

_REFERENCE = re.compile(r"\$\{(?:[A-Za-z_][A-Za-z0-9_]*|file:(?P<file>[^{}]+))\}")
# Enough to tell which setting a file is for, and well within the limit on a file's name.
MAX_LABEL = 60


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def secrets_folder(file: ConfigFile) -> Path:
    """It is in the state, which no sandbox sees."""
    return file.state_dir / "secrets"


class Values:
    def __init__(self, file: ConfigFile, id: str) -> None:
        self._file = file
        self._id = id
        self._secrets: dict[str, tuple[Path, str]] = {}

    def reference(self, typed: str) -> str:
        """A relative path in it meant the current folder."""
        match = _REFERENCE.fullmatch(typed)
        if not (match and match["file"]) or match["file"].startswith(("/", "~")):
            return typed
        return self._of_file(resolve_path(match["file"], Path.cwd()))

    def secret(self, text: str, label: str) -> str:
        """A reference to a file that is yet to be written. Its name is new, so nothing is overwritten."""
        name = f"{self._id}.{re.sub(r'[^A-Za-z0-9_.-]', '_', label)[:MAX_LABEL]}.{secrets.token_hex(4)}"
        path = secrets_folder(self._file) / name
        self._secrets[self._of_file(path)] = path, text
        return self._of_file(path)

    def is_pending(self, written: str) -> bool:
        return written in self._secrets

    def secret_files(self) -> dict[Path, str]:
        """Those that the file now refers to."""
        text = str(self._file.text)
        return {path: secret for path, secret in self._secrets.values() if path.name in text}

    def meaning(self, written: Any) -> Any:
        """What the bridge would read. None stands for what a variable or a file gives only elsewhere."""
        if isinstance(written, dict):
            return {key: self.meaning(each) for key, each in written.items()}
        if isinstance(written, list):
            return [self.meaning(each) for each in written]
        if written in self._secrets:
            return self._secrets[written][1]
        try:
            return read(Settings, Entry.of({"value": written}, self._file.path)).values["value"]
        except ConfigError:
            return None

    def _of_file(self, path: Path) -> str:
        return f"${{file:{self._file.spelling_of(path)}}}"
