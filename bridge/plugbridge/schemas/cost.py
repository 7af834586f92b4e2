"""Tells, before the engine runs, whether validating a value is certain to be quick.

It walks the value and the schema together as the engine would if it took every branch, adds up a price for
each step, and stops when the allowance is spent. So the walk itself is short, whatever the value.
Prices are microseconds, rounded up from the worst cases that were measured.
"""

import math
import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from .document import DEFINITIONS, IN_PLACE, Document, Node, Path

# Applying one subschema to one value. Most of this is the walk's own time.
STEP = 4.0
# Looking for one name, or comparing with one string.
LOOKUP = 0.1
# Counting one character, or copying it.
CHARACTER = 0.005
# Reading one character in one of a pattern's states.
PATTERN_STATE = 0.05
# The engine compares numbers exactly, as fractions, so the price grows with their digits.
ORDINARY_NUMBER = 3.0
EXTREME_FLOAT = 60.0
BIT = 0.2
DECIMAL_DIGIT = 1.0

_COMPARISONS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
# What these apply depends on the path that was taken, so it has no price that can be read from the schema.
_UNPRICED = ("unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef")
_REPEAT = re.compile(r"(\)?)\{(?:\d*,)?(\d{1,9}),?\}")


@dataclass(slots=True, eq=False)
class Price:
    """What one subschema costs, and the subschemas that it goes on to apply."""

    fixed: float = STEP
    per_character: float = 0
    comparisons: int = 0
    same: list["Price"] = field(default_factory=list)
    properties: dict[str, "Price"] = field(default_factory=dict)
    members: list["Price"] = field(default_factory=list)
    """Taken to apply to every item of an array, and to every value of an object."""
    names: list["Price"] = field(default_factory=list)


# Reading all of a value once.
WHOLE_VALUE = Price(per_character=CHARACTER, comparisons=1)
WHOLE_VALUE.members.append(WHOLE_VALUE)


def price_of(document: Document, backtracks: bool) -> Price:
    nodes = list(document.nodes())
    prices = {node.path: Price() for node in nodes}
    for node in nodes:
        _price_keywords(prices[node.path], node.keywords, backtracks)
        _link(document, node, prices, backtracks)
    return prices[()]


def remaining(allowance: float, price: Price, value: Any) -> float:
    """What is left of `allowance` after validating `value`. It is negative if that may not be enough."""
    pending = [(price, value)]
    while pending:
        price, value = pending.pop()
        allowance -= price.fixed
        kind = type(value)
        if kind is str:
            if value:
                allowance -= price.per_character * len(value)
        elif kind is dict or kind is list:
            visits = len(value) * (len(price.members) + len(price.names))
            if (visits + len(pending)) * STEP > allowance:
                return -1
            for member in price.members:
                pending += [(member, item) for item in (value.values() if kind is dict else value)]
            if kind is dict:
                allowance -= len(value) * LOOKUP
                for each in price.names:
                    pending += [(each, name) for name in value]
                for name, each in price.properties.items():
                    if name in value:
                        pending.append((each, value[name]))
        elif price.comparisons and (kind is int or kind is float):
            allowance -= price.comparisons * _comparison(value)
        elif kind is Decimal:
            # Even to tell whether it is an integer, the engine writes out the zeros of its exponent.
            digits = len(str(value)) + abs(value.adjusted())
            allowance -= (price.comparisons + 1) * (ORDINARY_NUMBER + digits * DECIMAL_DIGIT)
        if allowance < 0:
            return -1
        for each in price.same:
            pending.append((each, value))
    return allowance


def _comparison(number: float) -> float:
    if isinstance(number, int):
        return max(LOOKUP, number.bit_length() * BIT) if abs(number) > 2**53 else LOOKUP
    if number == 0 or 1e-9 < abs(number) < 1e15:
        return ORDINARY_NUMBER
    return EXTREME_FLOAT


def _price_keywords(price: Price, keywords: dict[str, Any], backtracks: bool) -> None:
    if any(keyword in keywords for keyword in _UNPRICED):
        price.fixed = math.inf
    names = _terms(keywords, "required", "dependentRequired", "dependencies")
    constants = _terms(keywords, "enum", "const")
    price.fixed += LOOKUP * (len(names) + len(constants))
    price.comparisons = sum(keyword in keywords for keyword in _COMPARISONS)
    price.comparisons += sum(type(each) in (int, float) for each in constants)
    if any(isinstance(each, dict | list) for each in constants if each is not keywords.get("enum")):
        inside = Price(STEP + LOOKUP * len(constants), CHARACTER, price.comparisons)
        inside.members.append(inside)
        price.members.append(inside)
    if keywords.get("uniqueItems"):
        price.members.append(WHOLE_VALUE)
    if constants or "minLength" in keywords or "maxLength" in keywords:
        price.per_character += CHARACTER
    if isinstance(keywords.get("pattern"), str):
        price.per_character += _pattern(keywords["pattern"], backtracks)


def _terms(keywords: dict[str, Any], *wanted: str) -> list[Any]:
    """The values of these keywords, and every key and value within them."""
    found = [keywords[keyword] for keyword in wanted if keyword in keywords]
    for each in found:  # Grows as it is read.
        if isinstance(each, dict):
            found += [*each, *each.values()]
        elif isinstance(each, list):
            found += each
    return found


def _pattern(pattern: str, backtracks: bool) -> float:
    """For each character. Linear time is still slow for a pattern whose repeats make many states."""
    if backtracks:
        return math.inf
    states, copies = float(len(pattern)), 1.0
    for after_group, count in _REPEAT.findall(pattern):
        if after_group:
            copies *= max(int(count), 1)
        else:
            states += int(count)
    return states * copies * PATTERN_STATE


def _link(document: Document, node: Node, prices: dict[Path, Price], backtracks: bool) -> None:
    price = prices[node.path]
    if target := document.target(node):
        price.same.append(prices[target.path])
    elif "$ref" in node.keywords:
        price.fixed = math.inf  # A meta-schema, which the engine has built in.
    for keyword, child in document.children(node):
        if keyword == "patternProperties":
            price.names.append(Price(per_character=_pattern(str(child.path[-1]), backtracks)))
        if keyword in IN_PLACE:
            price.same.append(prices[child.path])
        elif keyword == "properties":
            price.fixed += LOOKUP
            price.properties[str(child.path[-1])] = prices[child.path]
        elif keyword == "propertyNames":
            price.names.append(prices[child.path])
        elif keyword not in DEFINITIONS and child.keywords:
            price.members.append(prices[child.path])
