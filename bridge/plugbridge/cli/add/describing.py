"""What a package offers, and how two packages differ, for a person to read."""

import shlex
from collections.abc import Iterator
from typing import Any

from plugbridge.cli.add.showing import MAX_LINE, prose, section, setting_facts
from plugbridge.packages.checks import schema_of
from plugbridge.packages.format import BadPackage, Package
from plugbridge.packages.offer import Entry, changed_fields

_HINT_WORDS = {
    "read_only": ("read-only", "not read-only"),
    "destructive": ("destructive", "not destructive"),
    "idempotent": ("idempotent", "not idempotent"),
    "open_world": ("open world", "closed world"),
}
# The value with which each hint claims the least danger. Clients assume the other.
_HARMLESS = {"read_only": True, "destructive": False, "idempotent": True, "open_world": False}
_KINDS = "tool", "prompt", "resource"
_PROTOCOLS = {"grpc": "a plugin", "mcp": "an MCP server"}


def show_offer(package: Package) -> None:
    section("Description", filter(None, [prose(package.description)]))
    for kind in _KINDS:
        entries = package.catalog.entries(kind)
        section(f"{kind.title()}s", (_summary(kind, name, entry) for name, entry in entries.items()))
    section("Instructions for the model", filter(None, [prose(package.catalog.instructions, MAX_LINE)]))
    section("Settings", (f"{prose(name)} {facts}" for name, facts in _settings(package).items()))
    section(f"It runs as {_PROTOCOLS[package.protocol]}", _running(package))


def wider_claims(old: Package, new: Package) -> Iterator[str]:
    if old.name != new.name:
        yield f"it is another package: {prose(new.name)} gets the settings and data of {prose(old.name)}"
    if old.protocol != new.protocol:
        yield f"it is now {_PROTOCOLS[new.protocol]}, and was {_PROTOCOLS[old.protocol]}"
    if new.catalog.caveat and new.catalog.caveat != old.catalog.caveat:
        yield "its manifest fixes less of what it can tell a model; see the note below"
    was, is_now = schema_of(old).root, schema_of(new).root
    for name in is_now.keys:
        if was.member(name).is_secret and not is_now.member(name).is_secret:
            yield f"setting {prose(name)} is no longer treated as a secret"
    for name, tool in new.catalog.tools.items():
        if name in old.catalog.tools:
            now, before = _hints(tool), _hints(old.catalog.tools[name])
            for hint, harmless in _HARMLESS.items():
                if now.get(hint) is harmless and before.get(hint) is not harmless:
                    yield f"tool {prose(name)} now claims to be {_HINT_WORDS[hint][not harmless]}"
            if before.get("destructive") is True and now.get("destructive") is None:
                yield f"tool {prose(name)} no longer says that it is destructive"


def show_changes(old: Package, new: Package) -> None:
    for kind in _KINDS:
        section(f"{kind.title()}s", _changed_entries(kind, old, new))
    if old.catalog.instructions != new.catalog.instructions:
        section("Instructions for the model", [prose(new.catalog.instructions, MAX_LINE) or "gone"])
    section("Settings", _changed_settings(old, new))
    if _running(old) != _running(new):
        section("It now runs", _running(new))


def _changed_entries(kind: str, old: Package, new: Package) -> Iterator[str]:
    before, now = old.catalog.entries(kind), new.catalog.entries(kind)
    for name, entry in now.items():
        if name not in before:
            yield f"new: {_summary(kind, name, entry)}"
            continue
        if changed := changed_fields(before[name], entry):
            yield f"changed in {prose(', '.join(changed))}: {_summary(kind, name, entry)}"
    yield from (f"gone: {prose(name)}" for name in before if name not in now)


def _changed_settings(old: Package, new: Package) -> Iterator[str]:
    before, now = _settings(old), _settings(new)
    for name, facts in now.items():
        if name not in before:
            yield f"new: {prose(name)} {facts}"
        elif facts != before[name] or _declared(old, name) != _declared(new, name):
            yield f"changed: {prose(name)} {facts}"
    yield from (f"gone: {prose(name)}" for name in before if name not in now)


def _declared(package: Package, name: str) -> Any:
    return (package.settings or {}).get("properties", {}).get(name)


def _settings(package: Package) -> dict[str, str]:
    root = schema_of(package).root
    return {name: setting_facts(root.member(name), is_required=root.requires(name)) for name in root.keys}


def _running(package: Package) -> list[str]:
    try:
        build = package.build_for_here()
    except BadPackage:
        return []  # The package that it replaces was for another machine.
    command = " ".join(each if each and " " not in each else shlex.quote(each) for each in build.command)
    return [
        command or f"python {build.python}",
        *(f"with {name}={value}" for name, value in build.env.items()),
        *(f"needs {name} {versions}" for name, versions in build.runtimes.items()),
    ]


def _summary(kind: str, name: str, entry: Entry) -> str:
    text = prose(name)
    if kind == "tool":
        hints = _hints(entry)
        words = [each[not hints[hint]] for hint, each in _HINT_WORDS.items() if hint in hints]
        text += f" [{', '.join(words) or 'no hints'}]"
    return f"{text} {prose(entry.get('description', ''))}"


def _hints(tool: Entry) -> dict[str, Any]:
    hints = tool.get("hints")
    return hints if isinstance(hints, dict) else {}
