"""${package}, ${instance:dir}, ${home} and ${settings.NAME}, in a package's command, variables and sandbox.

"$${" is a literal "${". Filling takes one pass, so a setting's value stays text.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

PACKAGE = "${package}"
HOME = "${home}"
SETTING = "settings."
OWN_NAMES = "package", "instance:dir", "home"

_PLACEHOLDER = re.compile(r"\$\$\{|\$\{(?P<name>[^{}]*)\}")
_BARE_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")

Values = Mapping[str, Any]


def values_for(package: Path, instance: Path, settings: Mapping[str, Any]) -> Values:
    own = {"package": str(package), "instance:dir": str(instance)}
    own["home"] = os.path.expanduser("~")  # noqa: PTH111 (Path's raises with no home)
    return own | {SETTING + name: value for name, value in settings.items()}


def names_in(text: str) -> list[str]:
    return [match["name"] for match in _PLACEHOLDER.finditer(text) if match["name"] is not None]


def fill_words(words: Iterable[str], values: Values) -> tuple[str, ...]:
    """A word with a list in it is repeated for each item. One that has an unset setting is left out.

    The option that is named for it goes too, or it would take the next word for its value.
    """
    filled: list[str] = []
    previous = ""
    for word in words:
        if _is_set(word, values):
            filled += _repeated(word, values)
        elif _may_be_value(previous, word) and _is_named_for(previous, word):
            filled.pop()
        previous = word
    return tuple(filled)


def indispensable_settings(words: Iterable[str]) -> list[str]:
    """Those that follow an option with another name, so that there is no safe way to leave them out.

    If it is a flag, such as --read-only, it must stay. If it takes a value, it would swallow the next word.
    """
    return [
        name.removeprefix(SETTING)
        for previous, word in pairwise(words)
        if _may_be_value(previous, word) and not _is_named_for(previous, word)
        for name in names_in(word)
        if name.startswith(SETTING)
    ]


def fill_variables(variables: Mapping[str, str], values: Values) -> dict[str, str]:
    """One that has an unset setting is left out."""
    return {name: _fill(text, values) for name, text in variables.items() if _is_set(text, values)}


def _may_be_value(previous: str, word: str) -> bool:
    return bool(_BARE_OPTION.fullmatch(previous)) and not word.startswith("-")


def _is_named_for(option: str, word: str) -> bool:
    """As --api-key and --key are for api_key or apiKey."""
    ending = _parts(option)
    names = (name.removeprefix(SETTING) for name in names_in(word) if name.startswith(SETTING))
    return any(_parts(name)[-len(ending) :] == ending for name in names)


def _parts(name: str) -> list[str]:
    return [part.lower() for part in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", name)]


def _is_set(text: str, values: Values) -> bool:
    return all(values.get(name) not in (None, []) for name in names_in(text))


def _repeated(word: str, values: Values) -> list[str]:
    for name in names_in(word):
        if isinstance(values[name], list):
            return [_fill(word, {**values, name: item}) for item in values[name]]
    return [_fill(word, values)]


def _fill(text: str, values: Values) -> str:
    return _PLACEHOLDER.sub(lambda match: _as_text(values[match["name"]]) if match["name"] else "${", text)


def _as_text(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        items = [_as_text(item) for item in value]
        return (os.pathsep if all(item.startswith("/") for item in items) else ",").join(items)
    return value if isinstance(value, str) else json.dumps(value)
