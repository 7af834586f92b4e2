"""The reader follows annotations, so a new key needs only a new field."""

from pathlib import Path

import pytest
from msgspec import Struct

from plugbridge.config import ConfigError
from plugbridge.config.entry import Entry
from plugbridge.config.fields import Duration
from plugbridge.config.reader import read_table

FILE = Path("/etc/example/plugbridge.toml")


class Rule(Struct, frozen=True):
    cost: float
    cooldown: Duration = 1.0
    key: Path | None = None
    on: str | tuple[str, ...] = ()

    def __post_init__(self):
        if self.cost > 1 and self.key is None:
            raise ValueError("a cost above 1 needs a key")


class Rules(Struct, frozen=True):
    rules: tuple[Rule, ...] = ()


def read(*rules):
    return read_table(Rules, Entry.of({"rules": list(rules)}, FILE)).rules


def test_arrays_of_tables_and_unions_are_read():
    assert read({"cost": 2, "cooldown": "2m", "key": "k", "on": ["a"]}, {"cost": 0.5, "on": "b"}) == (
        Rule(2.0, 120.0, FILE.with_name("k"), ("a",)),
        Rule(0.5, on="b"),
    )


@pytest.mark.parametrize(
    ("rule", "expected"), [({}, "the key cost is missing"), ({"cost": 2}, "a cost above")]
)
def test_a_rule_across_keys_names_its_table(rule, expected):
    with pytest.raises(ConfigError, match=rf"rules\[1\]: {expected}"):
        read({"cost": 0}, rule)
