"""Turns a file's bytes into JSON's values. No error quotes the file, which may turn out to hold a secret."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

import yaml

# Several times as deep as real documents, and shallow enough for the code that recurses through a schema.
MAX_DEPTH = 200
# How many values a file's aliases may stand for in all. A few lines could otherwise stand for billions.
MAX_ALIASED_VALUES = 2_000_000
# A long text counts as several, or its aliases could stand for gigabytes.
CHARACTERS_PER_VALUE = 32

# YAML 1.2's core schema. PyYAML's own is 1.1, where `no` is false, `1:30` is 90 and `012` is 10.
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<prefixed>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"
)
_TEXT_TAGS = "!", "tag:yaml.org,2002:str"
_MERGE = "<<"
_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep"


class Unreadable(Exception):
    """What is wrong with a file, to follow its name."""


def parse(data: bytes) -> Any:
    """The content decides whether it is JSON or YAML. Of two equal keys, the last counts."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise Unreadable("is not UTF-8 or UTF-16; save it as UTF-8") from None
    if re.match(r"\s*<(?!<)", text):
        raise Unreadable(
            "is a web page, such as Swagger UI, and not the document; "
            "use the JSON or YAML that the page links to, which is often /openapi.json or /swagger.json"
        )
    if not re.match(r"\s*[{\[]", text):
        return _from_yaml(text)
    try:
        return _checked(json.loads(text, strict=False, parse_constant=str, parse_float=_float), 1)
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except ValueError as error:
        # YAML may begin with a brace too.
        try:
            return _from_yaml(text)
        except Unreadable:
            raise Unreadable(f"is not valid JSON: {error}") from None


def _checked(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        # JSON can spell half of a surrogate pair, which no message to the bridge could carry.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if not isinstance(value, dict | list):
        return value
    if depth > MAX_DEPTH:
        raise Unreadable(_TOO_DEEP)
    if isinstance(value, dict) and not all(map(str.isascii, value)):
        value = {_checked(key, depth): item for key, item in value.items()}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        value[key] = _checked(item, depth + 1)
    return value


def _float(text: str) -> float | str:
    """JSON has no infinity."""
    return number if math.isfinite(number := float(text)) else text


def _from_yaml(text: str) -> Any:
    # Descriptions that were pasted from elsewhere hold control characters, which YAML forbids.
    text = yaml.reader.Reader.NON_PRINTABLE.sub(" ", text)
    builder = _Builder()
    try:
        for event in yaml.parse(text, yaml.CBaseLoader):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        has_tab = re.match(r"(?:.*\n){%d} *\t" % line, text)  # noqa: UP031 (the pattern has braces)
        problem = "it is indented with a tab; use spaces" if has_tab else error.problem
        raise Unreadable(f"is not valid YAML at line {line + 1}: {problem}") from None
    except ValueError:
        raise Unreadable("has a number with thousands of digits; put it in quotes") from None
    documents = [each for each in builder.documents if each is not None]
    if len(documents) > 1:
        raise Unreadable('holds several YAML documents, with "---" between them; keep one')
    return documents[0] if documents else None


@dataclass(slots=True)
class _Node:
    value: Any
    anchor: str | None = None
    text: str | None = None
    """A scalar as written. That is what it means as a key, so 200 is "200"."""
    size: int = 1
    height: int = 0
    """These two count what its aliases stand for."""
    key: str | None = None
    """In a mapping, the key whose value comes next."""


class _Builder:
    """Makes values of the parser's events.

    PyYAML's own loader first builds a tree many times the document's size, and overflows C's stack on a deep
    one.
    """

    def __init__(self) -> None:
        self.documents: list[Any] = []
        self._open = [_Node(self.documents)]
        self._anchored: dict[str | None, _Node] = {}
        self._aliased = 0

    def take(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // CHARACTERS_PER_VALUE
            self._add(_Node(_scalar(event), event.anchor, event.value, size), event)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._open.append(_Node({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor))
            if len(self._open) > MAX_DEPTH:
                raise Unreadable(_TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            self._add(self._open.pop(), event)
        elif isinstance(event, yaml.AliasEvent):
            if not (node := self._anchored.get(event.anchor)):
                raise _mistake("an alias has no finished anchor before it; use $ref for a circle", event)
            self._aliased += node.size
            if self._aliased > MAX_ALIASED_VALUES:
                raise Unreadable(f"has aliases for more than {MAX_ALIASED_VALUES:,} values; use $ref")
            if len(self._open) + node.height > MAX_DEPTH:
                raise Unreadable(_TOO_DEEP)
            self._add(node, event)

    def _add(self, node: _Node, event: yaml.Event) -> None:
        if node.anchor:
            self._anchored[node.anchor] = node
        parent = self._open[-1]
        parent.size += node.size
        parent.height = max(parent.height, node.height + 1)
        if isinstance(parent.value, list):
            parent.value.append(node.value)
        elif parent.key is None:
            # A key that is no scalar is a slip, such as {{name}} in an example.
            parent.key = "?" if node.text is None else node.text
        else:
            if parent.key == _MERGE and isinstance(node.value, dict | list):
                _merge(node.value, parent.value, event)
            else:
                parent.value[parent.key] = node.value
            parent.key = None


def _merge(merged: Any, mapping: dict[str, Any], event: yaml.Event) -> None:
    for each in merged if isinstance(merged, list) else [merged]:
        if not isinstance(each, dict):
            raise _mistake(f"{_MERGE} takes only mappings", event)
        for key, value in each.items():
            mapping.setdefault(key, value)


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.tag in _TEXT_TAGS or (event.style and not event.tag):
        return text
    if not (number := _NUMBER.fullmatch(text)):
        return _WORDS.get(text, text)
    if number["prefixed"]:
        return int(text, 0)
    return int(text) if number["decimal"] else _float(text)


def _mistake(problem: str, event: yaml.Event) -> Unreadable:
    line = event.start_mark.line + 1 if event.start_mark else 1
    return Unreadable(f"is not valid YAML at line {line}: {problem}")
