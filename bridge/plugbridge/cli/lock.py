"""`plugbridge lock`."""

import os
import sys
from collections.abc import Sequence

import click
from msgspec.structs import replace

from plugbridge.catalog.breaking import breakages
from plugbridge.catalog.changes import Change, count_kinds, counted, find_changes, label
from plugbridge.cli import BadUsage
from plugbridge.cli.lifecycle import run
from plugbridge.cli.one_shot import one_shot_bridge
from plugbridge.config import Config, ConfigError, load
from plugbridge.config.lock import Entries, lock_file, read_lock, write_lock
from plugbridge.config.reviewable import reviewable
from plugbridge_kit._common.logfmt import one_line


def lock(sources: Sequence[str], check: bool) -> None:
    config = load(sources, with_lock=False)
    if not config.plugins:
        raise BadUsage(f"{config.sources[-1]}: no plugin is enabled, so there is nothing to lock")
    if not config.locked:
        print("The lock withholds nothing until the configuration has `locked = true`.", file=sys.stderr)
    run(_check(config) if check else _write(config))


async def _check(config: Config) -> int:
    file = lock_file(config)
    if not os.path.lexists(file):
        _print_changes(find_changes({}, await _offered(config, "Nothing was compared")))
        print(f"{file} does not exist. Run `plugbridge lock` to write it.")
        return 1
    try:
        locked = read_lock(file)
    except ConfigError as error:
        raise BadUsage(one_line(str(error))) from None
    changes = find_changes(locked, await _offered(config, "Nothing was compared"))
    if not changes:
        print(f"{file} is up to date.")
        return 0
    breaking = _print_changes(changes)
    summary = f"{counted(len(changes), 'difference')} from {file}, {breaking:,} breaking"
    print(f"{summary}. Run `plugbridge lock` to accept.")
    return 1


async def _write(config: Config) -> int:
    file = lock_file(config)
    offered = await _offered(config, f"{file} was not written")
    locked = None
    try:
        locked = read_lock(file) if os.path.lexists(file) else None
    except ConfigError:  # It is written anew, since that is how one with a merge conflict is mended.
        print(f"{file} cannot be read, so no differences are shown. Review all of it.", file=sys.stderr)
    if locked == offered:
        print(f"{file} is up to date.")
        return 0
    try:
        write_lock(file, offered)
    except OSError as error:
        raise click.ClickException(f"{file}: cannot be written: {error.strerror}.") from None
    if locked is not None:
        _print_changes(find_changes(locked, offered))
    print(f"Wrote {file}: {count_kinds(offered)}.")
    return 0


async def _offered(config: Config, consequence: str) -> Entries:
    """What would be published with no lock. A plugin that is down would seem to have lost all its tools."""
    async with one_shot_bridge(replace(config, locked=False), "list") as bridge:
        await bridge.registry.started()
        plugins = bridge.registry.plugins.values()
        problems = [one_line(f"plugin {each.id} {each.diagnosis}") for each in plugins if each.problem]
        offered = bridge.catalog.offered
    if problems:
        raise click.ClickException("\n".join([f"{consequence}, because a plugin did not start:", *problems]))
    return offered


def _print_changes(changes: list[Change]) -> int:
    """Returns how many of them break callers."""
    breaking = 0
    for change in changes:
        print(f"{one_line(change.key.plugin)}: {label(change.key)} {change.verb}")
        for field, old, new in change.differences():
            if old:
                print(f"  - {one_line(field)}: {reviewable(old)}")
            if new:
                print(f"  + {one_line(field)}: {reviewable(new)}")
        reasons = breakages(change)
        for reason in reasons:
            print(f"  BREAKING: {one_line(reason)}")
        breaking += bool(reasons)
    return breaking
