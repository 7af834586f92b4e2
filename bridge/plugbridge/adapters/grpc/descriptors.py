"""The service's types and their comments, from reflection or from a file."""

import asyncio
import importlib
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from google.protobuf import descriptor_pool
from google.protobuf.descriptor import Descriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from plugbridge.adapters.grpc.reflection import Reflection
from plugbridge.adapters.settings import Unusable

# Where a declaration is in its file, as `source_code_info` says it.
Place = tuple[int, ...]

# For each kind of declaration, the fields that hold the declarations within it.
_MEMBERS = {
    "FileDescriptorProto": ("message_type", "enum_type", "service"),
    "DescriptorProto": ("field", "nested_type", "enum_type"),
    "EnumDescriptorProto": ("value",),
    "ServiceDescriptorProto": ("method",),
}


class Descriptors:
    """A pool of its own, since the service's files may differ from ones of the same name in this process."""

    def __init__(self, files: Iterable[FileDescriptorProto], reflection: Reflection | None = None) -> None:
        self._reflection = reflection
        self._files = {file.name: file for file in files}
        self._pool: Any = descriptor_pool.DescriptorPool()
        self._added: set[str] = set()
        self._unusable: dict[str, str] = {}
        self._fetching = asyncio.Lock()
        self._homes = {
            f"{file.package}.{service.name}".lstrip("."): file.name
            for file in self._files.values()
            for service in file.service
        }
        self.services = list(self._homes)
        self.comments: dict[str, str] = {}
        """By full name. An enum's value is under the enum's name."""

    @classmethod
    def from_file(cls, path: str) -> Self:
        with suppress(DecodeError):
            if files := FileDescriptorSet.FromString(Path(path).read_bytes()).file:
                return cls(files)
        raise Unusable(f"{path} is not a binary descriptor set; make one with: buf build -o api.binpb")

    @classmethod
    def from_server(cls, reflection: Reflection) -> Self:
        descriptors = cls((), reflection)
        descriptors.services = reflection.services()
        return descriptors

    def service(self, name: str) -> ServiceDescriptor:
        """Raises Unusable if the service's files are incomplete."""
        self._load(name)
        try:
            return self._pool.FindServiceByName(name)  # type: ignore[no-any-return]
        except KeyError:
            raise Unusable("reflection names it, but does not describe it") from None

    def known(self, name: str) -> Descriptor | None:
        """A message of the service's, or else one of Google's common ones."""
        for pool in (self._pool, descriptor_pool.Default()):
            with suppress(KeyError, TypeError, ValueError):
                return pool.FindMessageTypeByName(name)
        return None

    async def find(self, name: str) -> Descriptor | None:
        """An Any may hold a type that no method mentions, so that is looked up when it is first met."""
        if self.known(name) is None:
            async with self._fetching:
                with suppress(Unusable):
                    await asyncio.to_thread(self._load, name)
        return self.known(name)

    def _load(self, symbol: str) -> None:
        self._unusable.clear()
        if self._reflection:
            names = self._fetch(file_containing_symbol=symbol)
        else:
            names = [self._homes[symbol]] if symbol in self._homes else list(self._files)
        for name in names:
            # The files sent beside the symbol's may be unusable and yet not needed.
            with suppress(Unusable):
                self._add(name, ())
        if names and names[0] in self._unusable:
            raise Unusable(self._unusable[names[0]])

    def _fetch(self, **question: str) -> list[str]:
        answers = self._reflection.files(**question) if self._reflection else []
        return [
            self._files.setdefault(each.name, each).name
            for each in map(FileDescriptorProto.FromString, answers)
        ]

    def _add(self, name: str, importers: tuple[str, ...]) -> None:
        if name in self._added:
            return
        if name in importers:
            raise Unusable(f"{name} and {importers[-1]} need each other; give a `descriptor_set` from protoc")
        if name in self._unusable:
            raise Unusable(self._unusable[name])
        try:
            self._add_new(name, importers)
        except Unusable as problem:
            # Many files may import it, and each would otherwise ask the service again.
            self._unusable[name] = str(problem)
            raise

    def _add_new(self, name: str, importers: tuple[str, ...]) -> None:
        if name not in self._files:
            self._fetch(file_by_filename=name)
        file = self._files.get(name) or _common_file(name)
        if file is None:
            fix = "reflection does not have it" if self._reflection else "run protoc with --include_imports"
            raise Unusable(f"{name} is imported but missing; {fix}")
        imports, problems = [], []
        for dependency in list(file.dependency) or self._undeclared_imports(file):
            try:
                self._add(dependency, (*importers, name))
                imports.append(dependency)
            except Unusable as problem:
                # It may be imported only for options. If a type of its is used, the pool says so below.
                problems.append(problem)
        try:
            self._pool.Add(_with_imports(file, imports))
        except TypeError as error:
            if problems:
                raise problems[0] from None
            raise Unusable(f"{name} is not valid: {error}") from None
        self._added.add(name)
        self.comments.update(_comments(file))

    def _undeclared_imports(self, file: FileDescriptorProto) -> list[str]:
        """Node's reflection sends the files that a file needs, but does not list them as its imports."""
        own = {name for name, _, _ in _declarations(file, file.package)}
        # For each type that it uses from elsewhere, the full names that could be meant.
        wanted = [names for names in _references(file) if own.isdisjoint(names)]
        if not wanted:
            return []
        homes = {
            name: other.name
            for other in self._files.values()
            for name, _, _ in _declarations(other, other.package)
        }
        imports = set()
        for names in wanted:
            found = [homes[name] for name in names if name in homes]
            imports.update(found[:1])
        return sorted(imports)


def _with_imports(file: FileDescriptorProto, imports: list[str]) -> FileDescriptorProto:
    if imports == list(file.dependency):
        return file
    public = {file.dependency[index] for index in file.public_dependency}
    changed = FileDescriptorProto()
    changed.CopyFrom(file)
    changed.dependency[:] = imports
    changed.public_dependency[:] = [index for index, name in enumerate(imports) if name in public]
    changed.ClearField("weak_dependency")
    return changed


def _declarations(parent: Any, scope: str, path: Place = ()) -> Iterator[tuple[str, Any, Place]]:
    """Everything that is declared within a file or a declaration, with its full name and its place."""
    for kind in _MEMBERS.get(parent.DESCRIPTOR.name, ()):
        for index, member in enumerate(getattr(parent, kind)):
            name = f"{scope}.{member.name}".lstrip(".")
            place = (*path, parent.DESCRIPTOR.fields_by_name[kind].number, index)
            yield name, member, place
            yield from _declarations(member, name, place)


def _references(file: FileDescriptorProto) -> Iterator[list[str]]:
    """For each use of a type, the full names that it could mean, from the innermost scope outward."""
    extensions = [(f"{file.package}.{each.name}".lstrip("."), each, ()) for each in file.extension]
    for name, member, _ in [*_declarations(file, file.package), *extensions]:
        scopes = name.split(".")[:-1]
        for attribute in ("type_name", "extendee", "input_type", "output_type"):
            used = getattr(member, attribute, "")
            if used.startswith("."):
                yield [used[1:]]
            elif used:
                yield [".".join([*scopes[:count], used]) for count in range(len(scopes), -1, -1)]


def _common_file(name: str) -> FileDescriptorProto | None:
    """Descriptor sets and servers often leave out Google's files."""
    if not name.startswith("google/"):
        return None
    with suppress(ImportError, KeyError):
        importlib.import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
        return FileDescriptorProto.FromString(descriptor_pool.Default().FindFileByName(name).serialized_pb)
    return None


def _comments(file: FileDescriptorProto) -> Iterator[tuple[str, str]]:
    written = {
        tuple(place.path): place.leading_comments or place.trailing_comments
        for place in file.source_code_info.location
    }
    for name, _, path in _declarations(file, file.package):
        if comment := textwrap.dedent(written.get(path, "")).strip():
            yield name, comment
