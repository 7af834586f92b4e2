"""What a package asks its sandbox to allow, and what that makes of an entry's `sandbox`."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from plugbridge.cli.add.values import Values
from plugbridge.cli.plugin_tables import ANY_HOST, VERBS
from plugbridge.config.entry import literal
from plugbridge.config.fields import resolve_path
from plugbridge.packages import templates
from plugbridge.packages.format import Package
from plugbridge.schemas.settings import Shape

_KEYS = "read", "write", "network"
# A host with no port stands for those of the web, so these need theirs.
_USUAL_PORTS = {"postgres": 5432, "postgresql": 5432, "mysql": 3306, "redis": 6379, "rediss": 6379}
_USUAL_PORTS |= {"mongodb": 27017, "amqp": 5672, "amqps": 5671, "ssh": 22}


class Grant(NamedTuple):
    key: str
    value: str
    """An absolute path, or a host. It is empty for the whole network."""

    def __str__(self) -> str:
        what = self.value or ANY_HOST
        return f"{VERBS[self.key]} {what}" + (" (all of your files)" if self.value and self.is_wide else "")

    @property
    def is_wide(self) -> bool:
        if self.key == "network":
            return not self.value
        home = os.path.realpath(os.path.expanduser("~"))  # noqa: PTH111 (Path's raises with no home)
        return Path(home).is_relative_to(os.path.realpath(self.value))

    @property
    def is_missing(self) -> bool:
        return self.key != "network" and not os.path.exists(self.value)  # noqa: PTH110


WHOLE_NETWORK = Grant("network", "")

# Each with its spelling in the file.
Grants = dict[Grant, str]


def asked_by(package: Package, root: Shape, settings: dict[str, Any], folder: Path) -> Grants:
    """An ask is left out if its setting is unset, or a secret. Of a URL, only the host is ever used."""
    given = {name: root.member(name).default for name in root.keys} | settings
    paths: dict[str, Any] = {}
    hosts: dict[str, Any] = {}
    for name, value in given.items():
        items = [str(each) for each in (value if isinstance(value, list) else [value]) if each]
        if holds_secret(root.member(name)):
            continue
        named, plain = list(map(_host, items)), [each for each in items if "://" not in each]
        # A relative default would lead into the configuration's folder.
        places = [each for each in plain if name in settings or f"{each}/".startswith(("/", "~/"))]
        for values, found in ((paths, places), (hosts, named)):
            if found and not isinstance(value, dict):
                values[f"settings.{name}"] = found if isinstance(value, list) else found[0]

    asked = package.sandbox
    grants = {WHOLE_NETWORK: ""} if asked.network is True else {}
    for key, words in (("read", asked.read), ("write", asked.write)):
        for path in filter(None, templates.fill_words(words, paths)):
            grants[_grant(key, path, folder)] = literal(path)
    for host in templates.fill_words(() if isinstance(asked.network, bool) else asked.network, hosts):
        if host:
            grants[_grant("network", host, folder)] = literal(host)
    return grants


def holds_secret(shape: Shape) -> bool:
    return shape.is_secret or shape.item(0).is_secret


def granted_by(sandbox: Any, values: Values, folder: Path) -> Grants:
    """`sandbox` is as the entry spells it."""
    return dict(_granted(sandbox if isinstance(sandbox, dict) else {}, values, folder))


def sandbox_with(sandbox: Any, grants: Grants) -> Any:
    """Its other keys stay."""
    table = dict(sandbox) if isinstance(sandbox, dict) else {}
    for key in _KEYS:
        if spellings := [spelling for grant, spelling in grants.items() if grant.key == key]:
            table[key] = True if key == "network" and WHOLE_NETWORK in grants else spellings
        elif table.get(key):
            del table[key]
    return table or (None if isinstance(sandbox, dict) else sandbox)


def covers(grants: Grants, grant: Grant) -> bool:
    return grant in grants or (grant.key == "network" and WHOLE_NETWORK in grants)


def in_order(grants: Iterable[Grant]) -> list[Grant]:
    return sorted(grants, key=lambda each: not each.is_wide)


def _granted(table: dict[str, Any], values: Values, folder: Path) -> Iterator[tuple[Grant, str]]:
    for key in _KEYS:
        written = table.get(key)
        if isinstance(written, list):
            yield from ((_grant(key, str(values.meaning(each) or each), folder), each) for each in written)
        elif key == "network" and str(values.meaning(written)).lower() == "true":
            yield WHOLE_NETWORK, ""


def _grant(key: str, text: str, folder: Path) -> Grant:
    return Grant(key, text.lower() if key == "network" else str(resolve_path(text or ".", folder)))


def _host(text: str) -> str:
    """Empty for a URL that has none."""
    if "://" not in text:
        return text
    try:
        url = urlsplit(text.removeprefix("jdbc:"))
        name, port = url.hostname or "", url.port or _USUAL_PORTS.get(url.scheme.partition("+")[0])
    except ValueError:
        return ""
    host = f"[{name}]" if ":" in name else name
    return f"{host}:{port}" if host and port else host
