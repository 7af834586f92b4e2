"""The one message that tells an operator what is wrong with a plugin's settings, and how to mend it."""

import re
from collections.abc import Sequence
from pathlib import Path

from plugbridge.config.plugin_settings import COMMAND_LINE, VARIABLE, KeyPath, SettingsTable
from plugbridge.config.reader import unknown_key
from plugbridge.config.sources import DEFAULT_SOURCE
from plugbridge.core.manifest import SettingsProblem
from plugbridge.core.secrets import MARGIN, redact
from plugbridge.plugins.settings.secrets import Mask
from plugbridge.plugins.settings.values import shape_at
from plugbridge.schemas.document import shorten
from plugbridge.schemas.problems import NOT_ALLOWED, REQUIRED
from plugbridge.schemas.settings import SettingsSchema, Shape
from plugbridge_kit._common.logfmt import one_line

# More than an operator mends in one go.
MAX_MISTAKES = 20
# Room for a sentence or two of the plugin's.
MAX_QUOTED = 300

TYPE_WORDS = {
    "string": "a string",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a table",
}
_WRONG_TYPE = re.compile(r"expected (?P<wanted>.*), got (?P<found>\w+)")
_TYPE_FIXES = {
    "string": "put it in quotes",
    "array": 'write it as ["a", "b"]',
    "object": "write it as { key = value }",
}
_HELP = "`plugbridge settings` prints all that it takes"


def explained(
    table: SettingsTable | None, schema: SettingsSchema | None, reported: Sequence[SettingsProblem]
) -> str:
    """Empty if all is well. With no `table`, the bridge did not start the plugin."""
    reported = reported[: MAX_MISTAKES + 1]
    if table is None:
        said = [f"{quoted('.'.join(each.path)) or VARIABLE}: {quoted(each.message)}" for each in reported]
        return "; ".join([*said, f"mend {VARIABLE} where it is started", _HELP]) if said else ""
    mask = Mask(table, schema)
    if schema is None and table.environment:
        place = _place(table, tuple(table.values)[:1], None, mask)
        return f"{place}: the plugin takes no settings; remove them all"

    mistakes = all_mistakes(table, schema, reported)
    if not mistakes:
        return ""

    lines, last_file = [], None
    for path, mistake in list(mistakes.items())[:MAX_MISTAKES]:
        lines.append(f"{_place(table, path, last_file, mask)}: {mistake}")
        last_file = table.file_of(path)
    if len(mistakes) > MAX_MISTAKES:
        lines.append("and more")
    if any((file := table.file_of(path)) and file.suffix == ".py" for path in mistakes):
        lines.append(f"give them with --set NAME=VALUE, or under [{table.key}] in {DEFAULT_SOURCE}")
    return " | ".join([*lines, _HELP])


def all_mistakes(
    table: SettingsTable, schema: SettingsSchema | None, reported: Sequence[SettingsProblem]
) -> dict[KeyPath, str]:
    """The bridge's words come first, since they name the fix and are the same for every language."""
    mask = Mask(table, schema)
    mistakes = mistakes_in(table, schema, MAX_MISTAKES + 1) if schema else {}
    for each in reported[: MAX_MISTAKES + 1]:
        mistakes.setdefault(each.path, quoted(mask(each.message[: MAX_QUOTED + MARGIN])) or "is not valid")
    return mistakes


def mistakes_in(table: SettingsTable, schema: SettingsSchema, limit: int) -> dict[KeyPath, str]:
    values, found = table.values, {}
    for problem in schema.problems(values, limit):
        path = tuple(map(str, problem.path))
        shape = shape_at(schema.root, values, path)
        if problem.reason == REQUIRED:
            meaning = quoted(" ".join(shape.description.split()))
            found[path] = "is missing; add it" + (f" ({meaning})" if meaning else "")
        elif problem.reason == NOT_ALLOWED and path:
            known = shape_at(schema.root, values, path[:-1]).keys
            found[path] = quoted(unknown_key(path[-1], known)) if known else "is not allowed; remove it"
        elif (wrong := _WRONG_TYPE.fullmatch(problem.reason)) and shape.types:
            found[path] = _wrong_type(shape.types, wrong["found"])
        elif shape.is_secret and _may_have_choices(shape):
            found[path] = "does not match the plugin's schema"  # The reason may list the right values.
        else:
            found[path] = quoted(problem.reason)
    return found


def _may_have_choices(shape: Shape) -> bool:
    return bool(shape.choices or not shape.types or {"array", "object"} & set(shape.types))


def _wrong_type(wanted: list[str], found: str) -> str:
    text = "must be " + " or ".join(TYPE_WORDS.get(name, name) for name in wanted)
    fix = None if found in ("array", "object") else _TYPE_FIXES.get(wanted[0])
    return f"{text}; {fix}" if fix else text


def _place(table: SettingsTable, path: KeyPath, last_file: Path | None, mask: Mask) -> str:
    file, key = table.file_of(path), quoted(mask(table.key_of(path)))
    if file == COMMAND_LINE:
        return f"--set {key}".rstrip()
    key = f"{table.key}.{key}" if key else table.key
    return key if file in (None, last_file) else f"{file}: {key}"


def quoted(text: str) -> str:
    return shorten(one_line(redact(text, MAX_QUOTED + 1)), MAX_QUOTED)
