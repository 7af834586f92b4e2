"""The entry that `add` proposes. It adds what is newly asked, and drops what is no longer asked."""

import copy
from typing import Any

from plugbridge.cli.add import credentials
from plugbridge.cli.add.config_file import ConfigFile
from plugbridge.cli.add.grants import (
    WHOLE_NETWORK,
    Grant,
    Grants,
    asked_by,
    covers,
    granted_by,
    holds_secret,
    sandbox_with,
)
from plugbridge.cli.add.settings import PackageSettings
from plugbridge.cli.add.showing import prose
from plugbridge.cli.add.values import Values
from plugbridge.config import ConfigError
from plugbridge.config.entry import literal
from plugbridge.config.kinds.package import PackagePlugin
from plugbridge.config.plugin_settings import children
from plugbridge.packages.checks import schema_of
from plugbridge.packages.format import NeededCredential, Package
from plugbridge.packages.kinds import PackagedPlugin

_SERVER_KEYS = set(PackagePlugin.__struct_fields__) - {*PackagedPlugin.__struct_fields__, "package", "sha256"}


class Proposal:
    def __init__(
        self, file: ConfigFile, id: str, values: Values, package: Package, earlier: Package | None
    ) -> None:
        """`earlier` is None if there is none, or if it cannot be had."""
        self.file, self.id, self.package, self.earlier = file, id, package, earlier
        self._values = values
        self.old_entry: dict[str, Any] = file.before.get("plugins", {}).get(id, {})
        self.pin: dict[str, str] = {}
        self.is_sandboxed = str(values.meaning(self.old_entry.get("sandbox"))).lower() != "false"
        self.declined: set[Grant] = set()
        self.settings = PackageSettings(package, self.old_entry.get("settings", {}), values)
        self.old_grants = granted_by(self.old_entry.get("sandbox"), values, file.path.parent)
        self._old_asks: Grants = {}
        if earlier:
            self._old_asks = self._asks(earlier, PackageSettings(earlier, self.settings.written, values))
        self._note = f"Your own grants to {id}, which outlast this version"
        noted = granted_by(file.text.noted(self._note), values, file.path.parent)
        # One that the operator has since taken out of the entry must not come back.
        self._own = {grant: text for grant, text in noted.items() if covers(self.old_grants, grant)}
        self._own |= {grant: text for grant, text in self.old_grants.items() if grant not in self._old_asks}

    @property
    def new_asks(self) -> Grants:
        """One that the earlier package made too, and that the entry lacks, was declined."""
        asks = self._asks(self.package, self.settings) if self.is_sandboxed else {}
        return {grant: text for grant, text in asks.items() if grant not in self._old_asks | self.old_grants}

    @property
    def grants(self) -> Grants:
        if not self.is_sandboxed:
            return {}
        gone = self._old_asks.keys() - self._asks(self.package, self.settings).keys()
        grants = {grant: text for grant, text in self.old_grants.items() if grant not in gone} | self._own
        for grant, text in self.new_asks.items():
            if grant not in self.declined and not grant.is_missing:
                grants[grant] = text
        if WHOLE_NETWORK in grants:
            return {grant: text for grant, text in grants.items() if grant.key != "network" or grant.is_wide}
        return grants

    @property
    def new_credentials(self) -> list[NeededCredential]:
        entry, needed = self.entry, credentials.needed_by(self.package)
        granted = (each for each in needed if credentials.is_granted(entry, each))
        return [each for each in granted if not credentials.is_granted(self.old_entry, each)]

    @property
    def entry(self) -> dict[str, Any]:
        entry = copy.deepcopy(self.old_entry) | self.pin
        if not self.is_sandboxed:
            entry["sandbox"] = False
        elif (grants := self.grants) != self.old_grants:
            entry["sandbox"] = sandbox_with(entry.get("sandbox"), grants)
        before, now = credentials.needed_by(self.earlier), credentials.needed_by(self.package)
        for each in before:
            if each not in now:
                credentials.revoke(entry, each)
        for each in now:
            if each not in before:
                credentials.grant(entry, each)
        if self.settings.written != self.old_entry.get("settings", {}):
            entry["settings"] = self.settings.written or None
        return {key: value for key, value in entry.items() if value is not None}

    def check(self) -> None:
        """Loads the entry alone, since the rest may need variables that are not set. Raises ConfigError."""
        if mistakes := self.settings.mistakes():
            lines = (f"  {prose('.'.join(path) or 'settings')}: {each}" for path, each in mistakes.items())
            raise ConfigError("\n".join(["its settings need mending, with --set NAME=VALUE:", *lines]))
        by_default = asked_by(self.package, self.settings.schema.root, {}, self.file.path.parent)
        for grant in self.new_asks:
            if grant.is_missing and grant not in by_default:
                raise ConfigError(f"{prose(grant.value)}: no such file or folder; make it, or give another")
        entry = self.entry
        for key in sorted(_SERVER_KEYS & entry.keys()) if self.package.protocol != "mcp" else ():
            raise ConfigError(f"plugins.{self.id}.{key} applies only to an MCP server; remove it first")
        defined = [*self.file.before.get("credentials", {}), *(each.name for each in self.new_credentials)]
        # These two depend on what lies outside the entry.
        own = {key: value for key, value in entry.items() if key not in ("llm", "enabled")}
        tables = {
            "plugins": {self.id: {"package": "unknown.zip"} | self._readable(own)},
            "credentials": {name: {} for name in defined},
            "state": {"dir": literal(str(self.file.state_dir))},
        }
        try:
            self.file.load(tables)
        except ConfigError as error:
            raise ConfigError(prose(f"the entry would not load: {error}", 1000)) from None

    def write(self) -> None:
        """Into the file's text, which is not yet saved. Raises ConfigError."""
        text, path, entry = self.file.text, ("plugins", self.id), self.entry
        if not self.old_entry:
            text.add_table(path)
        if entry.get("settings") and "settings" not in self.old_entry:
            text.add_table((*path, "settings"))
        text.update(path, entry)
        text.note((*path, "sandbox"), self._note, sandbox_with(None, self._own_at_risk()))
        for each in self.new_credentials:
            if text.get(("credentials", each.name)) is None:
                text.add_table(("credentials", each.name))
        if not self.settings.unread() and not self.file.problem_with(self.file.before):
            self._load_whole()

    def _own_at_risk(self) -> Grants:
        """The entry alone would not tell the next `add` that these are the operator's."""
        if not self.is_sandboxed:
            return {}
        grants = self.grants
        asks = self._asks(self.package, self.settings) if self.earlier else {}
        return {grant: text for grant, text in self._own.items() if grant in asks or grant not in grants}

    def _load_whole(self) -> None:
        tables = self.file.text.tables
        entry = tables["plugins"][self.id]
        tables["plugins"][self.id] = {"package": "unknown.zip"} | self._readable(entry)
        self.file.load(tables)

    def _readable(self, written: Any) -> Any:
        """Less what refers to a variable or a file that is not here, or not yet."""
        if not isinstance(written, dict | list):
            return written
        kept = {step: self._readable(each) for step, each in children(written) if self._can_read(each)}
        return kept if isinstance(written, dict) else list(kept.values())

    def _can_read(self, written: Any) -> bool:
        if not isinstance(written, str) or written.startswith("${credential:"):
            return True
        return not self._values.is_pending(written) and self._values.meaning(written) is not None

    def _asks(self, package: Package, settings: PackageSettings) -> Grants:
        known = settings.known
        if self.earlier:  # A new version must not get a secret into a grant by no longer calling it one.
            before = schema_of(self.earlier).root
            known |= {name: None for name in known if holds_secret(before.member(name))}
        return asked_by(package, settings.schema.root, known, self.file.path.parent)
