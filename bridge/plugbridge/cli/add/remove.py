"""`plugbridge remove`: takes a plugin's entry out of the file. It deletes no data, and says where that is."""

import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from plugbridge.cli.add import credentials, next_steps
from plugbridge.cli.add.config_file import ConfigFile, tidy_endings
from plugbridge.cli.add.showing import say, section
from plugbridge.cli.add.values import secrets_folder
from plugbridge.config import ConfigError
from plugbridge.config.entry import Entry
from plugbridge.config.reader import files_named_in
from plugbridge.config.server_folder import private_folder_name, private_roots
from plugbridge.packages import store
from plugbridge.plugins.settings.values import leaves


def remove(id: str, file_name: str) -> None:
    with tidy_endings():
        file = ConfigFile(file_name)
        plugins = file.before.get("plugins", {})
        if id not in plugins:
            nearest = difflib.get_close_matches(id, plugins, 1)
            fix = f"; did you mean {nearest[0]}?" if nearest else ""
            raise ConfigError(f"{file.path}: has no plugin {id}{fix}")
        file.text.update(("plugins", id), None)
        if problems := list(_broken(file, id)):
            lines = [f"{id} is still needed, so nothing has changed. First edit {file.path}:", *problems]
            raise click.ClickException("\n  ".join(lines))
        file.save({}, lambda: None)
    say(f"Removed {id} from {file.path}.")
    entry = plugins[id] if isinstance(plugins[id], dict) else {}
    section("Left behind, for you to delete if you wish", _left_behind(file, id, entry))
    say()
    for step in next_steps(file):
        say(step)


def _broken(file: ConfigFile, id: str) -> Iterator[str]:
    after = file.text.tables
    prefixes = f"{id}__", f"plugbridge://plugins/{id}/"
    naming = [
        f"{key}.{'.'.join(path)} names it, in {value!r}"
        for key in ("toolsets", "guardrails")
        for path, value in leaves(after.get(key))
        if {"include", "exclude", "tool"} & set(path) and str(value).startswith(prefixes)
    ]
    yield from naming
    if not naming and not file.problem_with(file.before) and (problem := file.problem_with(after)):
        yield problem


def _left_behind(file: ConfigFile, id: str, entry: dict[str, Any]) -> Iterator[str]:
    own = private_folder_name(id, [file.path])
    for root in private_roots():
        if (root / own).exists():
            yield f"its data: {root / own}"
        # A folder's name does not tell which owner or list of sources it is for.
        found = root.glob(f"servers/{id}-{'[0-9a-f]' * 16}")
        if others := [each for each in found if each != root / own]:
            yield (
                f"the data of {len(others)} more with this id, which may be its users' or another "
                f"configuration's: {root}/servers/{id}-{'?' * 16}"
            )

    secret_files: set[Path] = set()
    with suppress(ValueError):
        secret_files.update(files_named_in(Entry.of(entry, file.path)))
    with suppress(ConfigError):
        secret_files.update(secrets_folder(file).glob(f"{id}.*"))
    yield from (f"a secret: {each}" for each in sorted(secret_files) if each.exists())

    after = file.text.tables
    for name in after.get("credentials", {}):
        if credentials.users_of(name, {id: entry}):
            if others_ids := credentials.users_of(name, after.get("plugins", {})):
                yield f"[credentials.{name}] and users' keys for it, still used by {', '.join(others_ids)}"
            else:
                command = f"plugbridge connect {name} --remove [--user U]"
                yield f"[credentials.{name}] and users' keys for it: {command}"
    if "oauth" in entry:
        yield "the tokens of the users who connected it, in the bridge's state"

    sha256 = str(entry.get("sha256")).lower()
    if re.fullmatch("[0-9a-f]{64}", sha256) and store.has(sha256):
        yield f"the package, which other configurations may use: {store.folder_of(sha256)}"
