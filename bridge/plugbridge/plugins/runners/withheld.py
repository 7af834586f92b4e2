"""Explains a plugin's complaint about a variable that the bridge has, and did not pass on.

The hint is for the operator alone, since it tells what the bridge's environment holds.
"""

import json
import os
import re
from collections.abc import Collection, Iterable

from plugbridge.telemetry.log import log

# Each language words the complaint in its own way, but they all name the variable.
_NAME = re.compile(r"[A-Z][A-Z0-9_]{2,}\b")
# Shells set these, and plugins print them for other reasons.
_COMMON_WORDS = frozenset(("DEBUG", "TERM", "PWD"))
# `list` and `check` silence the bridge's own logger, but have no other way to say this.
_log = log.getChild("withheld")


class Withheld:
    """Reads what one process says, and speaks of each variable once."""

    def __init__(self, plugin: str, given: Collection[str]) -> None:
        self._plugin = plugin
        self._unnamed = {
            name
            for name in os.environ.keys() - given - _COMMON_WORDS
            if not name.startswith("PLUGBRIDGE_")  # The bridge sets a plugin's itself.
        }
        self._named: set[str] = set()
        self._has_started = False

    def read(self, lines: Iterable[str]) -> None:
        named = self._unnamed.intersection(_NAME.findall("\n".join(lines)))
        self._unnamed -= named
        self._named |= named
        if self._has_started and self._named:
            _log.warning("plugin %s %s", self._plugin, self.take_hint())

    def started(self) -> None:
        """From now on a hint is logged at once, since no report of a failed start will carry it."""
        self._has_started = True
        self.read(())

    def take_hint(self) -> str:
        """To follow the plugin's name in a sentence. It is empty if no variable was named."""
        names, self._named = sorted(self._named), set()
        if not names:
            return ""
        return (
            f"names {', '.join(names)}, which the bridge has but does not pass on; to give it that, use env "
            f"or pass_env = {json.dumps(names)} in its table, or --pass-env with `plugbridge check`"
        )
