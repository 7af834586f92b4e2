"""A plugin's settings as an operator may see them: each key with its value or its mistake, and no secret."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from plugbridge.config.plugin_settings import KeyPath, children
from plugbridge.plugins.settings import Review
from plugbridge.plugins.settings.mistakes import quoted
from plugbridge.plugins.settings.secrets import Mask
from plugbridge.plugins.settings.values import shape_at
from plugbridge.schemas.settings import Shape


class Setting(Struct):
    key: str
    state: Literal["given", "default", "unset"]
    value: str | None
    """As JSON. None if it is unset, or may be a secret."""
    description: str
    mistake: str | None


def listed(review: Review, limit: int) -> list[Setting]:
    """Those with a mistake come first. Only a value that the schema describes as no secret is shown."""
    table, schema = review.settings, review.schema
    if table is None:
        return []
    values, mask = table.values, Mask(table, schema)
    given = dict(islice(_ends(values), limit))
    declared = [(key,) for key in schema.root.keys if key not in values] if schema else []
    settings = []
    for path in islice(dict.fromkeys([*review.mistakes, *given, *declared]), limit):
        shape = shape_at(schema.root, values, path) if schema else None
        value = given.get(path, shape.default if shape else None)
        is_given = path in given or any(each[: len(path)] == path for each in given)
        is_shown = shape is not None and value is not None and _is_public(value, shape)
        settings.append(
            Setting(
                key=quoted(mask(table.key_of(path))),
                state="given" if is_given else "unset" if value is None else "default",
                # A plugin may have made a description or a default out of a secret.
                value=quoted(mask(json.dumps(value, ensure_ascii=False))) if is_shown else None,
                description=quoted(mask(" ".join(shape.description.split()))) if shape else "",
                mistake=review.mistakes.get(path),
            )
        )
    return settings


def _ends(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Scalars, and lists and tables that are empty."""
    inside = children(value)
    if path and not inside:
        yield path, value
    for step, item in inside:
        yield from _ends(item, (*path, step))


def _is_public(value: Any, shape: Shape) -> bool:
    shapes = (shape_at(shape, value, path) for path, _ in _ends(value))
    return all(each.is_described and not each.is_secret for each in (shape, *shapes))
