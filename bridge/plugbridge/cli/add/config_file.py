"""The file that `add` and `remove` change: all at once, or not at all."""

import fcntl
import os
import secrets
import signal
import stat
import tomllib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from plugbridge.cli.add.toml_text import TomlText
from plugbridge.config import Config, ConfigError
from plugbridge.config.entry import Entry
from plugbridge.config.fields import resolve_path
from plugbridge.config.loader import load_documents
from plugbridge.config.reader import read
from plugbridge.config.sources import read_source

_ENDING_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


class ConfigFile:
    def __init__(self, name: str) -> None:
        """A missing file is empty. Raises ConfigError."""
        self.path = resolve_path(name or ".", Path.cwd())
        if self.path.suffix == ".py":
            raise ConfigError(f"{self.path}: is a Python file; name a TOML file")
        if self.path.exists():
            read_source(self.path)  # For what it says of a mistake.
        self._original = self._bytes()
        self.text = TomlText((self._original or b"").decode())
        self.before = self.text.tables
        if not isinstance(self.before.get("plugins", {}), dict):
            raise ConfigError(f"{self.path}: plugins: must be a table")

    @property
    def is_changed(self) -> bool:
        return str(self.text).encode() != (self._original or b"")

    @property
    def state_dir(self) -> Path:
        if (written := self.text.get(("state", "dir"))) is None:
            return Config(sources=(self.path,)).state_dir
        folder: Path = read(Path, Entry.of(written, self.path, "state.dir"))
        return folder

    def spelling_of(self, path: Path) -> str:
        """Relative if it is within this file's folder, so that the two can move together."""
        if not path.is_relative_to(self.path.parent):
            return str(path)
        text = str(path.relative_to(self.path.parent))
        return f"./{text}" if text.startswith("~") else text

    def load(self, tables: dict[str, Any]) -> Config:
        """As if the file held these. Raises ConfigError."""
        return load_documents([Entry.of(tables, self.path)], with_lock=False)

    def problem_with(self, tables: dict[str, Any]) -> str:
        try:
            self.load(tables)
        except ConfigError as error:
            return str(error)
        return ""

    def save(self, secret_files: dict[Path, str], before_replacing: Callable[[], None]) -> None:
        """Raises OSError, or ClickException if the file has changed since it was read."""
        tomllib.loads(str(self.text).removeprefix("\ufeff"))
        target = self.path.resolve()
        if self._original is not None and not os.access(target, os.W_OK):
            raise click.ClickException(f"{self.path} is read-only. Nothing has changed.")
        # The rest takes a moment, and must end one way or the other. `tidy_endings` restores the handlers.
        _handle_signals(signal.SIG_IGN)
        with _locked(target.parent), ExitStack() as undo:
            for file, text in secret_files.items():
                _make_ignored_folder(file.parent, undo)
                # ${file:...} takes one line end off.
                _write_new(file, (text + ("\r\n" if text.endswith("\r") else "\n")).encode(), 0o600, undo)
            draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
            _write_new(draft, str(self.text).encode(), 0o666 if self._original is None else 0o600, undo)
            if self._original is not None:
                _copy_access(target, draft)
            self._check_unchanged()
            before_replacing()
            self._check_unchanged()  # An editor takes no lock.
            draft.replace(target)
            undo.pop_all()

    def _check_unchanged(self) -> None:
        if self._bytes() != self._original:
            raise click.ClickException(
                f"{self.path} was edited meanwhile, and is left as it now is. Run the command again."
            )

    def _bytes(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return None


@contextmanager
def tidy_endings() -> Iterator[None]:
    """TERM and HUP unwind as Ctrl-C does, and a failure of the disk is told in one line."""
    earlier = _handle_signals(signal.default_int_handler)
    try:
        yield
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise click.ClickException(f"{where}{error.strerror or error}. Nothing has changed.") from None
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _handle_signals(handler: Any) -> dict[int, Any]:
    return {number: signal.signal(number, handler) for number in _ENDING_SIGNALS}


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Against another `add`. The file itself is replaced, so it cannot hold the lock."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems lock no folder, and a held lock must not hang.
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise click.ClickException(
                    f"another command is changing a file in {folder}. Nothing has changed; run this again."
                ) from None
        yield
    finally:
        os.close(descriptor)


def _write_new(file: Path, data: bytes, mode: int, undo: ExitStack) -> None:
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    undo.callback(file.unlink)
    with os.fdopen(descriptor, "wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(descriptor)


def _make_ignored_folder(folder: Path, undo: ExitStack) -> None:
    for each in reversed([folder, *folder.parents]):
        if not each.is_dir():
            each.mkdir(0o700)
            undo.callback(each.rmdir)
            # The bridge adds this to a state folder only as it makes one.
            _write_new(each / ".gitignore", b"*\n", 0o600, undo)
    if not (folder / ".gitignore").exists():
        _write_new(folder / ".gitignore", b"*\n", 0o600, undo)


def _copy_access(old: Path, new: Path) -> None:
    facts = old.stat()
    with suppress(PermissionError):
        os.chown(new, -1, facts.st_gid)
        os.chown(new, facts.st_uid, -1)
    new.chmod(stat.S_IMODE(facts.st_mode))
