"""`[toolsets.<name>]`: a part of the catalog, for one team."""

import fnmatch
import functools
import glob
import re
from typing import Annotated
from urllib.parse import unquote

from msgspec import Struct

from .access import Name, Scope
from .fields import matching, not_empty

TOOLSET_NAME = r"[a-zA-Z0-9_-]{1,64}"
TOOLSET_NAME_RULE = 'a toolset\'s name is 1 to 64 letters, digits, "_" and "-"'

ToolsetName = Annotated[str, matching(TOOLSET_NAME, TOOLSET_NAME_RULE)]


class ToolsetConfig(Struct, frozen=True, kw_only=True):
    include: Annotated[tuple[str, ...], not_empty('give patterns, such as ["crm__get_*"]')]
    exclude: tuple[str, ...] = ()
    scopes: tuple[Scope, ...] = ()
    groups: tuple[Name, ...] = ()
    search: bool = False

    def includes(self, name: str, *spellings: str) -> bool:
        """For a published name, and the spellings of a URI that was asked for under it.

        Those can only exclude it. A plugin may take "public/../secret" for what no pattern includes.
        """
        if not matches(self.include, name):
            return False
        # A URI is published percent-encoded, and an operator may write it either way.
        return not any(matches(self.exclude, each) for each in {name, unquote(name), *spellings})


def matches(patterns: tuple[str, ...], name: str) -> bool:
    """Only "*" is special, since URIs and their templates hold "?" and "["."""
    return bool(patterns) and _compile(patterns).match(name) is not None


@functools.lru_cache(1024)
def _compile(patterns: tuple[str, ...]) -> re.Pattern[str]:
    escaped = ("*".join(map(glob.escape, pattern.split("*"))) for pattern in patterns)
    return re.compile("|".join(map(fnmatch.translate, escaped)))
