"""An operation's path, which no value may climb out of."""

import re
from urllib.parse import parse_qsl, quote, unquote

from plugbridge.adapters.openapi.operation import Unservable

# A proxy, a server and an application may each decode a path.
MAX_DECODINGS = 3

CLIMBS = 'is part of the path, so it must not be blank or have "." or ".." as a segment'

VARIABLE = re.compile(r"\{([^{}/]+)\}")


class Climbs(Exception):
    def __init__(self, variables: list[str]) -> None:
        self.variables = variables


class PathTemplate:
    def __init__(self, path: str) -> None:
        # Documents tell operations on one path apart by a constant query.
        path, _, self._query = path.partition("?")
        self.query_names = [name for name, _ in parse_qsl(self._query, keep_blank_values=True)]
        self._segments = path.removeprefix("/").split("/")
        if any("/" in name for name in re.findall(r"\{([^{}]+)\}", path)):
            raise Unservable("its path has a variable with a slash in its name")
        if any(each and moves(each) for each in self._segments):
            raise Unservable('its path has a "." or ".." in it, and so could leave base_url')

    def target(self, values: dict[str, str], query: str) -> str:
        """`values` and `query` are percent-encoded already."""
        path = ""
        for template in self._segments:
            segment = _filled(template, values)
            # The whole segment is judged, since two values or a style's own dot can add up to "..".
            if template and moves(segment):
                raise Climbs(VARIABLE.findall(template))
            path += f"/{segment}"
        query = "&".join(filter(None, [_filled(self._query, values), query]))
        return f"{path}?{query}" if query else path


def _filled(template: str, values: dict[str, str]) -> str:
    pieces = VARIABLE.split(template)
    pieces[::2] = [quote(literal, safe="%/:@!$&'()*+,;=") for literal in pieces[::2]]
    pieces[1::2] = [values[name] for name in pieces[1::2]]
    return "".join(pieces)


def moves(segment: str) -> bool:
    """Whether a server that decodes the segment, and then tidies the path, could end up elsewhere."""
    for _ in range(MAX_DECODINGS):
        segment = unquote(segment)
    # Some servers take a backslash for a slash, drop blanks, or stop reading a name at one of these marks.
    names = re.split(r"[/\\]", re.sub(r"\s", "", segment))
    return not any(names) or any(re.match(r"\.\.?($|[;?#\0])", name) for name in names)
