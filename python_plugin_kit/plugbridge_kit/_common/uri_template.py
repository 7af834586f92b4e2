"""Matches a URI against an RFC 6570 template, which the RFC only says how to expand."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote

_EXPRESSION = re.compile(r"\{([+#./;?&]?)([^{}]*)\}")
_VARIABLE = re.compile(r"(\w+(?:\.\w+)*)(?:(\*)|:([1-9][0-9]{0,3}))?", re.ASCII)


class _NoMatch(Exception):
    """The URI has a name that no variable takes, or has one twice."""


class _Operator(NamedTuple):
    lead: str
    separator: str
    character: str
    """What one value is made of."""


_OPERATORS = {
    "": _Operator("", ",", "[^/]"),
    "+": _Operator("", ",", "."),
    "#": _Operator("#", ",", "."),
    ".": _Operator(".", ".", "[^/.?#]"),
    "/": _Operator("/", "/", "[^/?#]"),
    ";": _Operator(";", ";", "[^/;?#]"),
}


class Variable(NamedTuple):
    name: str
    operator: str
    optional: bool
    exploded: bool
    max_length: int | None


class Template:
    """Raises ValueError for a template that is malformed, or that could not tell its variables apart.

    Matching takes linear time only if `compile` is RE2's. Python's own will do for URIs that are trusted.
    """

    def __init__(self, text: str, compile: Callable[[str], Any] = re.compile) -> None:
        parts = _EXPRESSION.split(text)
        literals = parts[0::3]
        if any("{" in literal or "}" in literal for literal in literals):
            raise ValueError("a brace in the template has no partner")
        self._captured: list[Variable] = []
        self._query: list[Variable] = []
        pattern = re.escape(literals[0])
        for operator, names, after in zip(parts[1::3], parts[2::3], literals[1:], strict=True):
            variables = [_variable(operator, each, index) for index, each in enumerate(names.split(","))]
            if operator in ("?", "&"):
                if after and not after.startswith("#"):
                    raise ValueError("only a fragment may follow a template's {?query}")
                self._query += variables
            else:
                if self._query and operator != "#":
                    raise ValueError("only a fragment may follow a template's {?query}")
                if operator in ("", "+") and "}{" + operator + names + "}" in text:
                    raise ValueError(f"a template needs some text before {{{operator}{names}}}")
                pattern += "".join(_pattern(each, index) for index, each in enumerate(variables))
                self._captured += variables
            pattern += re.escape(after)
        self.variables = self._captured + self._query
        whole = [each.name for each in self.variables if each.max_length is None]
        if len(set(whole)) < len(whole):
            raise ValueError("a variable appears twice; give each its own name")
        self._pattern = compile(pattern)
        # As in "search?lang=en{&q}", the query may begin with pairs that the pattern matches.
        outline = "".join(literals).partition("#")[0]
        self._fixed_pairs = outline.partition("?")[2].count("&") + 1 if "?" in outline else 0

    def match(self, uri: str) -> dict[str, str] | None:
        """The URI's variables, percent-decoded, and exploded ones as JSON. None if it does not fit."""
        pairs: list[str] = []
        if self._query:
            uri, pairs = self._split_query(uri)
        found = self._pattern.fullmatch(uri)
        if found is None:
            return None
        captured = zip(self._captured, found.groups(), strict=True)
        try:
            values = [(variable, _value(variable, text)) for variable, text in captured if text is not None]
            return _agreed(values + self._query_values(pairs))
        except _NoMatch:
            return None

    def _split_query(self, uri: str) -> tuple[str, list[str]]:
        """The URI without the pairs that are matched by name, and those pairs."""
        rest, hash_sign, fragment = uri.partition("#")
        path, _, query = rest.partition("?")
        pairs = [pair for pair in query.split("&") if pair]
        if self._fixed_pairs:
            path += "?" + "&".join(pairs[: self._fixed_pairs])
        return path + hash_sign + fragment, pairs[self._fixed_pairs :]

    def _query_values(self, pairs: list[str]) -> list[tuple[Variable, str]]:
        """Pairs come in any order. One that no variable takes is no match, so a misspelt name is noticed."""
        by_name = {each.name: each for each in self._query}
        takes_others = next((each for each in self._query if each.exploded), None)
        taken: dict[Variable, list[str]] = {}
        for pair in pairs:
            variable = by_name.get(unquote(pair.partition("=")[0]), takes_others)
            if variable is None or (variable in taken and not variable.exploded):
                raise _NoMatch
            taken.setdefault(variable, []).append(pair)
        return [(variable, _named_value(variable, its_pairs)) for variable, its_pairs in taken.items()]


def _variable(operator: str, text: str, index: int) -> Variable:
    found = _VARIABLE.fullmatch(text)
    if found is None:
        raise ValueError(f"{text!r} is no variable of a template; write such as {{id}}, {{+path}} or {{?q}}")
    name, star, length = found.groups()
    optional = index > 0 or operator not in ("", "+")
    return Variable(name, operator, optional, bool(star), int(length) if length else None)


def _pattern(variable: Variable, index: int) -> str:
    """Has one group. Each value is as short as it can be, so the variables after it get their share."""
    lead, separator, character = _OPERATORS[variable.operator]
    if variable.exploded:
        value = f"(?:{character}|{re.escape(separator)})+?"
    elif variable.operator == ";":
        value = f"{re.escape(variable.name)}(?:={character}*?)?"
    else:
        value = f"{character}+?"
    if not variable.optional:
        return f"({value})"
    return f"(?:{re.escape(separator if index else lead)}({value}))?"


def _value(variable: Variable, text: str) -> str:
    if variable.operator == ";":
        return _named_value(variable, text.split(";"))
    if not variable.exploded:
        return unquote(text)
    items = text.split(_OPERATORS[variable.operator].separator)
    if all("=" in item for item in items):
        return _as_object(list(map(_decoded_pair, items)))
    return json.dumps(list(map(unquote, items)), ensure_ascii=False)


def _named_value(variable: Variable, texts: list[str]) -> str:
    pairs = list(map(_decoded_pair, texts))
    if not variable.exploded:
        return pairs[0][1]
    if all(name == variable.name for name, _ in pairs):
        return json.dumps([value for _, value in pairs], ensure_ascii=False)
    return _as_object(pairs)


def _as_object(pairs: list[tuple[str, str]]) -> str:
    if len(dict(pairs)) < len(pairs):
        raise _NoMatch  # One of the two values would be lost.
    return json.dumps(dict(pairs), ensure_ascii=False)


def _decoded_pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return unquote(name), unquote(value)


def _agreed(values: list[tuple[Variable, str]]) -> dict[str, str] | None:
    """By name. In "{word:1}/{word}", the first must be the start of the second."""
    longest = {variable.name: value for variable, value in sorted(values, key=lambda each: len(each[1]))}
    if all(value == longest[variable.name][: variable.max_length] for variable, value in values):
        return longest
    return None
