"""`plugbridge validate`."""

import os
import sys
from collections.abc import Iterator, Sequence

from plugbridge.catalog.changes import counted
from plugbridge.catalog.misspelt import Names
from plugbridge.cli import BadUsage
from plugbridge.cli.lifecycle import no_plugin_in
from plugbridge.cli.tables import print_table
from plugbridge.config import ConfigError
from plugbridge.config.loader import Draft, examine, source_files
from plugbridge.config.lock import FILE_NAME, LockedConfig, lock_file
from plugbridge.config.reader import variables_needed_by
from plugbridge.config.sources import read_source
from plugbridge.packages.opening import packages_in
from plugbridge_kit._common.logfmt import one_line


def validate(sources: Sequence[str]) -> None:
    documents, unreadable = [], []
    for file in source_files(sources):
        try:
            documents.append(read_source(file))
        except ConfigError as error:
            unreadable.append(error)
    if unreadable:  # The others would be judged without what these override.
        _report(unreadable, [])

    draft = examine(documents)
    config, refused = draft.config, list(draft.reading.mistakes)
    if not (config.plugins or refused):
        refused.append(no_plugin_in(config))
    names = Names(draft)
    print_table(("VARIABLE", "HERE", "NEEDED BY"), list(_variables(draft)))
    print_table(("NOT CHECKED", "WHY"), list(_unchecked(draft, names)))
    _report(refused, list(names.mistakes()))
    checked = "The configuration and its lock are" if config.locked else "The configuration is"
    print(f"{checked} valid, with {counted(len(config.plugins), 'plugin')}.")


def _report(refused: list[ConfigError], unmatched: list[ConfigError]) -> None:
    """Exits if there are any. `serve` does not start with the first kind, and fails closed on the second."""
    for error in (*refused, *unmatched):
        print(one_line(f"Error: {error}"), file=sys.stderr)
    if refused or unmatched:
        print(f"Found {counted(len(refused) + len(unmatched), 'mistake')}.", file=sys.stderr)
        raise SystemExit(BadUsage.exit_code if refused else 1)


def _variables(draft: Draft) -> Iterator[tuple[str, str, str]]:
    for name, key in sorted(set(variables_needed_by(draft.root))):
        yield name, "set" if name in os.environ else "not set", key


def _unchecked(draft: Draft, names: Names) -> Iterator[tuple[str, str]]:
    config, _, reading, _ = draft
    for lack in reading.lacks:
        yield lack.key, lack.problem
    for key in dict.fromkeys(reading.unchecked):
        yield key, "the rules between its keys, since one of those could not be read"
    for id in packages_in(config):
        yield f"plugins.{id}.package", "what it holds; `plugbridge fetch` checks that"
    for id in names.unknown if isinstance(config, LockedConfig) else ():
        yield f"plugins.{id}", f"its names. {FILE_NAME} does not show them, and what it lacks is withheld"
    if not config.locked and os.path.lexists(lock_file(config)):
        yield FILE_NAME, "the bridge ignores it without `locked = true`"
    if config.state.url or config.budget or config.history:
        yield "state", "whether the store can be reached and written"
    if config.plugins:
        command = "plugbridge lock --check" if config.locked else "plugbridge list"
        yield "plugins", f"whether they start, take their settings and offer what is named; run `{command}`"
