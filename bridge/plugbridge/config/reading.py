"""What one reading of the sources could not use. With it, the reader goes on past each problem."""

import hashlib
from dataclasses import dataclass, field

from .entry import ConfigError, Entry, LackError


@dataclass
class Reading:
    mistakes: list[ConfigError] = field(default_factory=list)
    lacks: list[LackError] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """The keys that gave no value, so that their tables have the default or are left out too."""
    unchecked: list[str] = field(default_factory=list)
    """The tables whose rules could not be applied without those keys."""

    def refuse(self, entry: Entry, error: ConfigError) -> None:
        self.mistakes.append(error)
        self.left_out.append(entry.key)

    def lacks_in(self, key: str) -> list[LackError]:
        return [each for each in self.lacks if is_within(each.key, key)]

    def knows(self, *keys: str) -> bool:
        """Whether all that these keys hold was read as the operator meant it."""
        unknown = [*self.left_out, *(each.key for each in self.lacks)]
        return not any(is_within(each, key) or is_within(key, each) for each in unknown for key in keys)


def is_within(key: str, outer: str) -> bool:
    return key == outer or key.startswith((f"{outer}.", f"{outer}["))


def stand_ins(entry: Entry) -> tuple[str, ...]:
    """For a text that is lacking. The first that its key accepts lets the rest of its table be checked.

    No two keys get the same, since some must differ. Nothing ever runs with one, or connects to one.
    """
    digits = hashlib.sha256(entry.key.encode()).hexdigest()
    return f"https://{digits}.invalid", digits, f"redis://{digits}.invalid", f"unix:/{digits}"
