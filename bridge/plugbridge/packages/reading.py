"""Reads the manifest of an unpacked package, and refuses one that could not be run as it says."""

import codecs
import functools
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from plugbridge.packages import mcpb, templates
from plugbridge.packages.checks import check_package, programs_of
from plugbridge.packages.format import FILE_NAME, BadPackage, Package, decode
from plugbridge.packages.user_config import OWN_DEFAULT
from plugbridge_kit._common.logfmt import one_line

# More than the packages of one configuration, and still a bound across upgrades.
MAX_REMEMBERED = 256
# Room for a thousand tools with their schemas. It is read at every start.
MAX_MANIFEST_BYTES = 8 * 2**20
# A schema takes two levels for each of its own, and what walks one recurses.
MAX_MANIFEST_DEPTH = 128
# A refusal may quote the manifest, and should still fit a few lines.
MAX_REFUSAL = 600

_MANIFESTS = FILE_NAME, mcpb.FILE_NAME


@functools.lru_cache(MAX_REMEMBERED)
def read_package(folder: Path) -> Package:
    """A folder's files never change, so the answer is remembered. Raises BadPackage, of one printable line.

    The first reading, before the folder enters the store, also makes the package's programs executable.
    """
    try:
        name = _manifest_in(folder)
        data = _plain_json(folder / name)
        package = decode(data) if name == FILE_NAME else mcpb.converted(data)
        check_package(package, folder, is_bundle=name != FILE_NAME)
        if name != FILE_NAME:
            package = mcpb.with_pinning_noted(package, folder)
    except BadPackage as problem:
        text = one_line(str(problem)[: MAX_REFUSAL + 1])
        raise BadPackage(text if len(text) <= MAX_REFUSAL else f"{text[:MAX_REFUSAL]}...") from None
    for program in programs_of(package, folder):
        _make_executable(program)
    return _with_indispensable_settings(package)


def _with_indispensable_settings(package: Package) -> Package:
    """Requires those that its command cannot do without, so that `add` asks and a start says so."""
    commands = (build.command or build.arguments for build in package.builds.values())
    names = [name for words in commands for name in templates.indispensable_settings(words)]
    if not (names and package.settings):
        return package
    properties, required = dict(package.settings.get("properties", {})), package.settings.get("required", [])
    for name in names:
        schema = properties.get(name, {})
        if not isinstance(schema, dict):
            schema = {"allOf": [schema]}
        if schema.get(OWN_DEFAULT, schema.get("default")) in (None, []):
            required = list(dict.fromkeys([*required, name]))
            schema = {key: value for key, value in schema.items() if key != "default"}
        properties[name] = schema | {"minItems": schema.get("minItems") or 1}
    return replace(package, settings=package.settings | {"properties": properties, "required": required})


def _manifest_in(folder: Path) -> str:
    found = [name for name in _MANIFESTS if (folder / name).is_file()]
    if len(found) > 1:
        raise BadPackage(
            f"has both {FILE_NAME} and {mcpb.FILE_NAME} at its root, which may say different things; "
            "its author must leave one out"
        )
    if found:
        return found[0]
    for name in _MANIFESTS:
        for inner in sorted(folder.glob(f"*/{name}")):
            raise BadPackage(
                f"has its {name} inside the folder {inner.parent.name}, and not at its root; "
                "zip the contents of that folder, and not the folder itself"
            )
    raise BadPackage(f"has no {FILE_NAME} or {mcpb.FILE_NAME} at its root, so it is not a package")


def _plain_json(file: Path) -> bytes:
    """Its bytes, once they are known to be JSON that is safe to walk and to put in a configuration."""
    if file.stat().st_size > MAX_MANIFEST_BYTES:
        raise BadPackage(f"has a {file.name} that is larger than {MAX_MANIFEST_BYTES // 2**20} MiB")
    data = file.read_bytes().removeprefix(codecs.BOM_UTF8)  # Editors on Windows write one.
    too_deep = f"has a {file.name} that is nested more than {MAX_MANIFEST_DEPTH} levels deep"
    try:
        level: list[Any] = [msgspec.json.decode(data)]  # It refuses a lone surrogate.
    except RecursionError:
        raise BadPackage(too_deep) from None
    except ValueError as error:
        raise BadPackage(f"has a {file.name} that is not valid: {error}") from None
    for _ in range(MAX_MANIFEST_DEPTH + 1):
        inside: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                inside += *value, *value.values()
            elif isinstance(value, list):
                inside += value
            elif isinstance(value, str) and "\0" in value:  # It would pass for one of the placeholders.
                raise BadPackage(f"has a {file.name} with a NUL character in it")
        if not inside:
            return data
        level = inside
    raise BadPackage(too_deep)


def _make_executable(program: Path) -> None:
    """A zip that was made on Windows has no modes. Whoever may read the file may then run it."""
    mode = program.stat().st_mode & 0o777
    wanted = mode | (mode & 0o444) >> 2
    if not mode & 0o100:
        program.chmod(wanted)
