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
from plugbridge.adapters.grpc.settings import Unusable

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
        if self._reflection:
            names = self._fetch(file_containing_symbol=symbol)
        else:
            names = [self._homes[symbol]] if symbol in self._homes else list(self._files)
        for name in names:
            self._add(name, ())

    def _fetch(self, **question: str) -> list[str]:
        answers = self._reflection.files(**question) if self._reflection else []
        return [
            self._files.setdefault(each.name, each).name
            for each in map(FileDescriptorProto.FromString, answers)
        ]

    def _add(self, name: str, importers: tuple[str, ...]) -> None:
        if name in self._added or name in importers:
            return
        if name not in self._files:
            self._fetch(file_by_filename=name)
        file = self._files.get(name) or _common_file(name)
        if file is None:
            fix = "reflection does not have it" if self._reflection else "run protoc with --include_imports"
            raise Unusable(f"{name} is imported but missing; {fix}")
        for dependency in file.dependency:
            self._add(dependency, (*importers, name))
        try:
            self._pool.Add(file)
        except TypeError as error:
            raise Unusable(f"{name} is not valid: {error}") from None
        self._added.add(name)
        self.comments.update(_comments(file))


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

    def within(parent: Any, name: str, path: tuple[int, ...]) -> Iterator[tuple[str, str]]:
        for kind in _MEMBERS.get(parent.DESCRIPTOR.name, ()):
            for index, member in enumerate(getattr(parent, kind)):
                own_name = f"{name}.{member.name}".lstrip(".")
                own_path = (*path, parent.DESCRIPTOR.fields_by_name[kind].number, index)
                if comment := textwrap.dedent(written.get(own_path, "")).strip():
                    yield own_name, comment
                yield from within(member, own_name, own_path)

    return within(file, file.package, ()) if written else iter(())
