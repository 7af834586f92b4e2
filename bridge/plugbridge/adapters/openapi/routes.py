"""Every route of a document, served or not, so that a path's values cannot lead to another operation."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import unquote

from plugbridge.adapters.openapi.path_template import MAX_DECODINGS, VARIABLE


@dataclass(slots=True)
class _Node:
    """What may follow some segments."""

    literals: dict[str, "_Node"] = field(default_factory=dict)
    patterns: dict[str, "_Node"] = field(default_factory=dict)
    methods: tuple[str, ...] = ()


class Routes:
    def __init__(self) -> None:
        self._root = _Node()

    def add(self, method: str, path: str) -> None:
        """An empty method stands for any."""
        node = self._root
        for segment in filter(None, re.split(r"\{[?&]|[?#]", path)[0].split("/")):
            literals = [unquote(each).lower() for each in VARIABLE.split(segment)[::2]]
            if len(literals) == 1:
                node = node.literals.setdefault(literals[0], _Node())
            else:
                node = node.patterns.setdefault("?*".join(map(glob.escape, literals)), _Node())
        node.methods += (method,)

    def strays(self, method: str, path: str, blank: str) -> bool:
        """Whether `path` matches a route that `blank`, the same path with meaningless values, does not.

        A route that both match is the operation's own, or a more general one that yields to it.
        """
        return not self._matches(method, path) <= self._matches(method, blank)

    def _matches(self, method: str, path: str) -> set[int]:
        # Most frameworks answer a HEAD with the handler of the GET.
        methods = {"", method, "GET" if method == "HEAD" else method}
        ends = (node for segments in set(_readings(path)) for node in self._ends(segments))
        return {id(node) for node in ends if methods.intersection(node.methods)}

    def _ends(self, segments: tuple[str, ...]) -> Iterator[_Node]:
        nodes = [self._root]
        for segment in segments:
            # A route's last variable may take the rest of the path, and no document says whether it does.
            filled = [
                after
                for node in nodes
                for pattern, after in node.patterns.items()
                if fnmatchcase(segment, pattern)
            ]
            yield from filled
            nodes = filled + [node.literals[segment] for node in nodes if segment in node.literals]
            if not nodes:
                return
        yield from nodes


def _readings(path: str) -> Iterator[tuple[str, ...]]:
    """The segments that a service might route by. Many ignore letter case, empty segments and ";x"."""
    yield tuple(unquote(each).lower() for each in path.split("/") if each)
    for _ in range(MAX_DECODINGS):
        path = unquote(path)
        segments = re.split(r"[/\\]", re.split("[?#\0]", path.lower())[0])
        yield tuple(filter(None, (each.partition(";")[0].strip() for each in segments)))
        if "%" not in path:
            return
