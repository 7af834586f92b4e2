"""${package}, ${instance:dir} and ${settings.NAME}, in a package's command, variables and sandbox.

"$${" is a literal "${". Filling takes one pass, so a setting's value stays text.
"""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

PACKAGE = "${package}"

_PLACEHOLDER = re.compile(r"\$\$\{|\$\{(?P<name>[^{}]*)\}")

Values = Mapping[str, Any]


def values_for(package: Path, instance: Path, settings: Mapping[str, Any]) -> Values:
    own = {"package": str(package), "instance:dir": str(instance)}
    return own | {f"settings.{name}": value for name, value in settings.items()}


def names_in(text: str) -> list[str]:
    return [match["name"] for match in _PLACEHOLDER.finditer(text) if match["name"] is not None]


def fill_words(words: Iterable[str], values: Values) -> tuple[str, ...]:
    """A word that is only a list becomes its items. One that has an unset setting is left out."""
    filled: list[str] = []
    for word in words:
        alone = _PLACEHOLDER.fullmatch(word)
        if alone and isinstance(items := values.get(alone["name"]), list):
            filled += map(_as_text, items)
        elif _is_set(word, values):
            filled.append(_fill(word, values))
    return tuple(filled)


def fill_variables(variables: Mapping[str, str], values: Values) -> dict[str, str]:
    """One that has an unset setting is left out."""
    return {name: _fill(text, values) for name, text in variables.items() if _is_set(text, values)}


def _is_set(text: str, values: Values) -> bool:
    return all(name in values for name in names_in(text))


def _fill(text: str, values: Values) -> str:
    return _PLACEHOLDER.sub(lambda match: _as_text(values[match["name"]]) if match["name"] else "${", text)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
