"""`plugbridge add`: shows what a package offers and asks for, and writes its entry. It runs none of it."""

import asyncio
import json
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from plugbridge.cli.add.config_file import ConfigFile, tidy_endings
from plugbridge.cli.add.describing import show_changes, show_offer
from plugbridge.cli.add.grants import in_order
from plugbridge.cli.add.permissions import show_changed_permissions, show_notes, show_permissions
from plugbridge.cli.add.proposal import Proposal
from plugbridge.cli.add.showing import MAX_LINE, prose, say, section
from plugbridge.cli.add.values import Values, is_reference, secrets_folder
from plugbridge.config import ConfigError
from plugbridge.config.entry import Entry, literal
from plugbridge.config.fields import PLUGIN_ID, PLUGIN_ID_RULE
from plugbridge.config.kinds.package import package_source
from plugbridge.config.plugin_settings import KeyPath
from plugbridge.config.reader import files_named_in, read
from plugbridge.config.sources import read_env_file
from plugbridge.packages import store
from plugbridge.packages.checks import schema_of
from plugbridge.packages.download import shown
from plugbridge.packages.format import BadPackage, Package
from plugbridge.packages.python_launch import launch_of
from plugbridge.packages.reading import read_package
from plugbridge.packages.runtimes import check_runtime
from plugbridge.plugins.runners import StartFailed
from plugbridge.plugins.runners.packaged.plan import needs_installing
from plugbridge.plugins.runners.sandbox.machine import check_machine

_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
# The keys that `add` changes, which must have their usual types first.
_SHAPES = {"settings": dict, "env": dict, "credentials": list}


def add(
    source: str,
    yes: bool,
    assignments: Sequence[str],
    id: str | None,
    sha256: str,
    no_sandbox: bool,
    file_name: str,
) -> None:
    if id is not None and not re.fullmatch(PLUGIN_ID, id):
        raise ConfigError(f"--id: a plugin's id is {PLUGIN_ID_RULE}")
    if sha256 and not _SHA256.fullmatch(sha256):
        raise ConfigError("--sha256: must be 64 hexadecimal digits")
    try:
        source = package_source(source, Path.cwd())
    except ValueError as error:
        raise ConfigError(f"SOURCE {error}") from None
    with tidy_endings():
        file = ConfigFile(file_name)
        try:
            with store.staged(source, sha256.lower()) as staged:
                proposal, values = _proposal(file, id or _id_of(staged.package), source, staged)
                if no_sandbox:
                    proposal.is_sandboxed = False
                _check_machine(proposal, values)
                installs = _has_dependencies(staged)
                _agree(proposal, assignments, yes)
                if file.is_changed:
                    file.save(values.secret_files(), staged.keep)
                else:
                    staged.keep()
        except BadPackage as problem:
            raise click.ClickException(prose(f"{shown(source)} {problem}", MAX_LINE)) from None
    if file.is_changed:
        _report(proposal, values, installs)


def next_steps(file: ConfigFile) -> list[str]:
    steps = []
    if file.before.get("locked"):
        steps.append(
            f"This file is locked, so record the change: plugbridge lock {shlex.quote(str(file.path))}"
        )
    return [*steps, "A running bridge picks it up on SIGHUP, or by itself under --watch."]


def _proposal(file: ConfigFile, id: str, source: str, staged: store.Staged) -> tuple[Proposal, Values]:
    values, entry = Values(file, id), file.text.get(("plugins", id))
    if entry is not None and not (isinstance(entry, dict) and "package" in entry):
        raise ConfigError(
            f"{file.path}: plugins.{id} is not a package; give another id with --id, "
            f"or first run: plugbridge remove {id}"
        )
    entry = entry or {}
    for key, kind in _SHAPES.items():
        if not isinstance(entry.get(key, kind()), kind):
            raise ConfigError(
                f"{file.path}: plugins.{id}.{key}: must be a {'table' if kind is dict else 'list'}"
            )
    old_hash, old_source = str(values.meaning(entry.get("sha256"))).lower(), ""
    with suppress(ValueError):
        old_source = package_source(str(values.meaning(entry.get("package")) or ""), file.path.parent)
    is_same = old_hash == staged.sha256
    earlier = staged.package if is_same else _earlier(old_source, old_hash)
    proposal = Proposal(file, id, values, staged.package, earlier)
    if source != old_source:
        proposal.pin["package"] = _spelling(source, file, values)
    if not is_same:
        proposal.pin["sha256"] = staged.sha256
    return proposal, values


def _id_of(package: Package) -> str:
    id = "-".join(re.findall("[a-z0-9]+", package.name.lower().rpartition("/")[2]))
    if not id:
        raise ConfigError("the package's name gives no id; give one with --id")
    return id


def _earlier(source: str, sha256: str) -> Package | None:
    """From the store, or from its file. It is not worth a download."""
    if not _SHA256.fullmatch(sha256):
        return None
    try:
        if store.has(sha256):
            package = read_package(store.folder_of(sha256))
        elif source.startswith("/"):
            with store.staged(source, sha256) as old:
                package = old.package
        else:
            return None
        schema_of(package)
    except (BadPackage, OSError):
        return None
    return package


def _spelling(source: str, file: ConfigFile, values: Values) -> str:
    if source.startswith("/"):
        return literal(file.spelling_of(Path(source)))
    url = urlsplit(source)
    return values.secret(source, "package") if "@" in url.netloc or url.query else literal(source)


def _check_machine(proposal: Proposal, values: Values) -> None:
    check_runtime(proposal.package, _path_variable(proposal, values))
    if proposal.is_sandboxed:
        try:
            asyncio.run(check_machine())
        except StartFailed as problem:
            raise BadPackage(f"{problem}. If you trust it with your account, give --no-sandbox") from None


def _has_dependencies(staged: store.Staged) -> bool:
    needs = launch_of(staged.package.build_for_here(), staged.folder).python
    return needs is not None and needs_installing(needs)


def _path_variable(proposal: Proposal, values: Values) -> str | None:
    """The entry's own PATH, if it has one that can be read here."""
    written = proposal.old_entry
    if (path := values.meaning(written.get("env", {}).get("PATH"))) is not None:
        return str(path)
    if "env_file" in written:
        with suppress(ConfigError):
            entry = Entry.of(written["env_file"], proposal.file.path)
            return read_env_file(read(Path, entry), entry).get("PATH")
    return None


def _agree(proposal: Proposal, assignments: Sequence[str], yes: bool) -> None:
    """Leaves the accepted entry in the file's text."""
    package, settings, can_ask = proposal.package, proposal.settings, not yes and os.isatty(0)
    dropped = settings.drop_unknown(proposal.earlier) if "sha256" in proposal.pin else {}
    for each in assignments:
        settings.assign(each)
    if proposal.entry == proposal.old_entry and not settings.mistakes():
        say(f"{proposal.id} is already {_title(package)}. Nothing has changed.")
        return

    _show_heading(proposal)
    if not proposal.old_entry:
        show_offer(package)
    if can_ask:
        settings.ask_for_missing()  # The sandbox may depend on them.
    if proposal.old_entry:
        _show_upgrade(proposal, dropped)
    else:
        show_permissions(proposal)
    show_notes(proposal)
    say()

    if not (yes or can_ask):
        raise click.ClickException(
            "Nothing has changed, since there is no terminal to ask. To accept, give --yes."
        )
    if can_ask:
        for grant in in_order(proposal.new_asks):
            if grant.is_wide and not click.confirm(f"Let it {prose(grant)}?", err=True):
                proposal.declined.add(grant)
    proposal.check()
    proposal.write()
    if can_ask and not click.confirm(f"Write {proposal.id} to {proposal.file.path}?", err=True):
        raise click.ClickException("Nothing has changed.")


def _show_heading(proposal: Proposal) -> None:
    replaced = f", in place of {_title(proposal.earlier)}" if proposal.earlier else ""
    say(f"Package {_title(proposal.package)}{replaced if 'sha256' in proposal.pin else ''}")
    say(f"sha256 {proposal.entry['sha256']}")


def _show_upgrade(proposal: Proposal, dropped: dict[KeyPath, Any]) -> None:
    show_changed_permissions(proposal)
    if proposal.earlier:
        show_changes(proposal.earlier, proposal.package)
    else:
        say()
        say("The earlier package is not on this machine. So all is shown, and no grant is dropped.")
        show_offer(proposal.package)
    section(
        "Your settings that it does not take, which are removed",
        (f"{'.'.join(path)}{_former(proposal, path, value)}" for path, value in dropped.items()),
        whole=True,
    )


def _former(proposal: Proposal, path: KeyPath, value: Any) -> str:
    """So that it can be set again. An operator may have written a secret there."""
    is_plain = False
    if proposal.earlier and len(path) == 1 and not isinstance(value, dict | list):
        is_plain = not schema_of(proposal.earlier).root.member(path[0]).is_secret and "://" not in str(value)
    if is_plain or (isinstance(value, str) and is_reference(value)):
        return f" = {prose(json.dumps(value, default=str))}"
    return ""


def _report(proposal: Proposal, values: Values, installs: bool) -> None:
    file, name = proposal.file, shlex.quote(str(proposal.file.path))
    verb = "Changed" if proposal.old_entry else "Added"
    say(f"{verb} {proposal.id} in {file.path}: {_title(proposal.package)}.")
    for path in values.secret_files():
        say(f"A secret is in {path}, which only you can read and git ignores.")
    named_now = set(files_named_in(Entry.of(file.text.tables, file.path)))
    for path in files_named_in(Entry.of(proposal.old_entry, file.path)):
        if path.parent == secrets_folder(file) and path not in named_now:
            say(f"The secret in {path} is no longer used. Delete it, unless you may go back.")
    for each in proposal.new_credentials:
        say(f"To give your own key, run: plugbridge connect {each.name} {name}")
    if problem := file.problem_with(file.text.tables):
        say(f"The file as a whole does not load here: {problem}")
    if installs:
        say(f"Its first start installs its dependencies. To do that now, run: plugbridge fetch {name}")
    for step in next_steps(file):
        say(step)


def _title(package: Package) -> str:
    return f"{prose(package.name)} {prose(package.version)}"
