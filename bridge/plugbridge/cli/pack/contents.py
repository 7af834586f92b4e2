"""Copies what a recipe names into the folder that becomes the package."""

import os
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from .errors import CannotPack
from .private import PrivateFiles


class Contents:
    def __init__(self, project: Path, folder: Path) -> None:
        """`project` has no link in its path."""
        self.project = project
        self.folder = folder
        self.names: set[str] = set()
        self.left_out: dict[str, str] = {}
        """What a pattern matched in vain, and what each is."""
        self._private = PrivateFiles(project)

    def add(self, name: str) -> set[str]:
        """A file that is named outright, or all that a folder holds. Returns the names that went in."""
        path = self.project / name
        self._check_inside(path)
        if not path.exists():
            raise CannotPack(f"{name}: no such file; correct the path, or have `build` make it")
        if what := self._private.by_path(path) or (path.is_file() and self._private.by_content(path)):
            raise CannotPack(f"{name} is {what}, which never goes in a package; leave that out")
        if path.is_dir():
            return self._add_found(self._matches(path, ("**",)))
        return {self._copy(path)}

    def add_matching(self, pattern: str) -> set[str]:
        if not any(mark in pattern for mark in "*?[") or os.path.lexists(self.project / pattern):
            return self.add(pattern)
        left_out = len(self.left_out)
        added = self._add_found(self._matches(self.project, PurePosixPath(pattern).parts))
        if not added and left_out == len(self.left_out):
            raise CannotPack(f"files: {pattern} matches no file that can be packed; correct it or remove it")
        return added

    def write(self, name: str, data: bytes, *, is_executable: bool = False) -> None:
        copy = self.folder / name
        if name in self.names and copy.read_bytes() != data:
            raise CannotPack(
                f"{name} differs between two platforms, which share the package's files; "
                "have each build write to a path of its own"
            )
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(data)
        copy.chmod(0o755 if is_executable else 0o644)
        self.names.add(name)

    def _add_found(self, files: Iterator[Path]) -> set[str]:
        added = set()
        for file in files:
            if what := self._private.by_content(file):
                self.left_out[self._name(file)] = what
            else:
                added.add(self._copy(file))
        return added

    def _matches(self, folder: Path, parts: tuple[str, ...]) -> Iterator[Path]:
        """Python's own globs would enter private folders, and follow links before they could be judged."""
        first, rest = parts[0], parts[1:]
        if first == "**" and rest:
            yield from self._matches(folder, rest)
        for path in sorted(folder.iterdir()):
            is_last = not rest
            if path.name == "__pycache__" or not fnmatchcase(path.name, first):
                continue  # Python's caches hold this machine's paths and times.
            if not (is_last or path.is_dir()):
                continue
            if what := self._private.by_path(path):
                self.left_out[self._name(path)] = what
                continue
            self._check_inside(path)
            if path.is_dir():
                if any(map(path.samefile, path.parents)):
                    raise CannotPack(f"{self._name(path)} is a link to a folder that holds it; remove it")
                yield from self._matches(path, parts if first == "**" else rest or ("**",))
            else:
                self._check_plain(path)
                yield path

    def _copy(self, file: Path) -> str:
        """A link becomes a copy of its target."""
        self._check_plain(file)
        name = self._name(file)
        if not name.isprintable():
            raise CannotPack(f"{name!a} has a character in its name that does not print; rename it")
        self.write(name, file.read_bytes(), is_executable=bool(file.stat().st_mode & stat.S_IXUSR))
        return name

    def _check_inside(self, path: Path) -> None:
        if not Path(os.path.realpath(path)).is_relative_to(self.project):
            raise CannotPack(
                f"{self._name(path)} leads out of the project; copy what it needs into the project"
            )

    def _check_plain(self, file: Path) -> None:
        if not file.is_file():
            raise CannotPack(f"{self._name(file)} is a pipe, a socket, a device or a broken link; remove it")

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self.project)
