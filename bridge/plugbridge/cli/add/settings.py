"""A package's settings: those that the entry has, those of --set, and those that a person is asked for."""

import copy
import json
from pathlib import Path
from typing import Any

import click

from plugbridge.cli.add.showing import prose, setting_facts, warn
from plugbridge.cli.add.toml_text import key_path, value_at
from plugbridge.cli.add.values import Values, is_reference
from plugbridge.cli.import_.credentials import find_credentials
from plugbridge.config import ConfigError
from plugbridge.config.entry import literal
from plugbridge.config.fields import resolve_path
from plugbridge.config.plugin_settings import COMMAND_LINE, KeyPath, SettingsTable
from plugbridge.config.reader import unknown_key
from plugbridge.packages import templates
from plugbridge.packages.checks import schema_of
from plugbridge.packages.format import Package
from plugbridge.plugins.settings.conversion import converted
from plugbridge.plugins.settings.mistakes import MAX_MISTAKES, mistakes_in
from plugbridge.plugins.settings.values import leaves, mapped, shape_at
from plugbridge.schemas.problems import NOT_ALLOWED, REQUIRED
from plugbridge.schemas.settings import Shape

# As pydantic and others mark a path.
_PATH_FORMATS = {"path", "file-path", "directory-path"}
# More than any person has set.
MAX_PROBLEMS = 1000
# A schema that requires itself would ask for ever.
MAX_DEPTH = 16


class PackageSettings:
    def __init__(self, package: Package, written: dict[str, Any], values: Values) -> None:
        self.schema = schema_of(package)
        self.written = copy.deepcopy(written)
        """As the file is to spell them."""
        self._values = values
        asked_paths = package.sandbox.read + package.sandbox.write
        self._in_paths = {
            name for each in asked_paths if each.startswith("${") for name in templates.names_in(each)[:1]
        }

    @property
    def known(self) -> dict[str, Any]:
        """What the plugin would be given."""
        return self._table.values

    @property
    def _table(self) -> SettingsTable:
        return converted(SettingsTable().with_values(self._values.meaning(self.written)), self.schema)

    def drop_unknown(self, earlier: Package | None) -> dict[KeyPath, Any]:
        """Removes and returns those that this version does not take, and could not start with."""
        problems = self.schema.problems(self.known, MAX_PROBLEMS)
        paths = [tuple(map(str, each.path)) for each in problems if each.reason == NOT_ALLOWED]
        if earlier:
            paths += [(key,) for key in schema_of(earlier).root.keys if key not in self.schema.root.keys]
        return {
            path: value_at(self.written, path[:-1]).pop(path[-1])
            for path in paths
            if path and value_at(self.written, path) is not None
        }

    def assign(self, assignment: str) -> None:
        """Raises ConfigError, which never shows the value."""
        name, equals, text = assignment.partition("=")
        try:
            path = key_path(name) if equals else ()
        except (ValueError, RecursionError):
            path = ()
        if not path:
            raise ConfigError("--set: write NAME=VALUE, such as depth=50 or limits.rows=10")
        table = shape_at(self.schema.root, {}, path[:-1])
        is_known = path[-1] in table.keys or table.member(path[-1]).is_described
        if not is_known and (table.keys or table.is_closed):
            problem = unknown_key(path[-1], table.keys) if table.keys else "the package has no such setting"
            raise ConfigError(prose(f"--set {name}: {problem}"))
        self._put(path, text)

    def ask_for_missing(self) -> None:
        while missing := self._missing():
            self._ask(missing)

    def mistakes(self) -> dict[KeyPath, str]:
        """A value that cannot be read here is taken to be right."""
        unread = self.unread()
        found = mistakes_in(self._table, self.schema, MAX_MISTAKES + len(unread))
        return {path: mistake for path, mistake in found.items() if path not in unread}

    def unread(self) -> list[KeyPath]:
        """Those whose variable is not set here, or whose file is missing."""
        return [path for path, value in leaves(self.written) if self._values.meaning(value) is None]

    def _missing(self) -> KeyPath:
        for problem in self.schema.problems(self.known, MAX_PROBLEMS):
            path = tuple(map(str, problem.path))
            is_in_table = isinstance(value_at(self.written, path[:-1]), dict)
            if problem.reason == REQUIRED and is_in_table and len(path) < MAX_DEPTH:
                return path
        return ()

    def _ask(self, path: KeyPath) -> None:
        shape, table = shape_at(self.schema.root, {}, path), value_at(self.written, path[:-1])
        if shape.keys:
            table[path[-1]] = {}
            return
        click.echo(f"\n  {prose(setting_facts(shape, is_required=True))}", err=True)
        while True:
            self._put(path, click.prompt(prose(".".join(path)), hide_input=shape.is_secret, err=True))
            wrong = [each for at, each in self.mistakes().items() if at[: len(path)] == path]
            if not wrong:
                return
            click.echo(f"  {prose(wrong[0])}", err=True)

    def _put(self, path: KeyPath, text: str) -> None:
        name, table = prose(".".join(path)), self.written
        if not _is_unicode(text):
            raise ConfigError(f"{name}: is not UTF-8 text; encode it, as with base64")
        for step in path[:-1]:
            table = table.setdefault(step, {})
            if not isinstance(table, dict):
                raise ConfigError(f"--set {name}: {prose(step)} is not a table; set the whole of it")
        shape = shape_at(self.schema.root, {}, path)
        value = self._typed(path, text)
        if shape.types == ["array"] and not isinstance(value, list) and not text.startswith("["):
            value = self._typed(path, json.dumps([text]))
        table[path[-1]] = mapped(value, shape, self._spelt, path)

    def _typed(self, path: KeyPath, text: str) -> Any:
        values: Any = text
        for step in reversed(path):
            values = {step: values}
        given = SettingsTable(files={(): COMMAND_LINE}).with_values(values)
        return value_at(converted(given, self.schema).values, path)

    def _spelt(self, value: Any, shape: Shape, path: KeyPath) -> Any:
        name = ".".join(path)
        if value is None:
            raise ConfigError(f"{prose(name)}: TOML has no null; leave it out")
        if isinstance(value, str) and is_reference(value):
            return self._values.reference(value)
        text = value if isinstance(value, str) else json.dumps(value)
        if "${" in text:
            warn(f'{name} is taken as text. Only a whole value can be "${{VARIABLE}}" or "${{file:PATH}}".')
        if shape.is_secret or ("://" in text and find_credentials(text)):
            old = dict(leaves(self.written)).get(path)
            is_kept = isinstance(old, str) and old.startswith("${file:") and self._values.meaning(old) == text
            return old if is_kept else self._values.secret(text, name)
        if not isinstance(value, str):
            return value
        is_path = f"settings.{path[0]}" in self._in_paths or shape.format in _PATH_FORMATS
        if is_path and value and not value.startswith("~/"):
            value = str(resolve_path(value, Path.cwd()))
        return literal(value)


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
