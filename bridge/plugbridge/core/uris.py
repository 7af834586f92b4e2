"""How a plugin's resource URIs are published, and how templates match."""

import re
from urllib.parse import quote, unquote

ROOT = "plugbridge://plugins/"
# A longer URI matches no template. Decoding its variables would take up to a second for each megabyte.
MAX_TEMPLATED_LENGTH = 64 * 1024

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")
_VARIABLE = re.compile(r"\{(\+?)([A-Za-z0-9_]+)\}")


def has_scheme(uri: str) -> bool:
    return _SCHEME.match(uri) is not None


def normalise(uri: str) -> str:
    """Percent-encodes what a URI may not hold, as some clients do and others do not."""
    return quote(uri, safe="!#$%&'()*+,/:;=?@[]{}", errors="replace")


def publish(plugin: str, uri: str) -> str:
    return normalise(uri if has_scheme(uri) else f"{ROOT}{plugin}/{uri}")


def owner(uri: str) -> str:
    """The id of the plugin under whose prefix `uri` lies, or an empty string."""
    return uri.removeprefix(ROOT).partition("/")[0] if uri.startswith(ROOT) else ""


class Template:
    """`{x}` matches within one path segment, and a final `{+x}` the rest, in linear time."""

    def __init__(self, text: str) -> None:
        parts = _VARIABLE.split(text)
        literals, pluses, self.variables = parts[0::3], parts[1::3], parts[2::3]
        if any("{" in literal or "}" in literal for literal in literals):
            raise ValueError("a template may hold only {name} and a final {+name}")
        if any(pluses[:-1]) or (pluses[-1] and literals[-1]):
            raise ValueError("{+name} must come last in a template")
        if not all(literals[1:-1]) or len(set(self.variables)) < len(self.variables):
            raise ValueError("a template's variables need different names and some text between them")
        # Atomic groups never give back what they took, so no URI can make the match backtrack.
        middle = "".join(f"(?>([^/]+?){re.escape(literal)})" for literal in literals[1:-1])
        last = "(.+)" if pluses[-1] else "([^/]+)"
        self._pattern = re.compile(re.escape(literals[0]) + middle + last + re.escape(literals[-1]))

    def match(self, uri: str) -> dict[str, str] | None:
        if len(uri) > MAX_TEMPLATED_LENGTH:
            return None
        found = self._pattern.fullmatch(uri)
        return dict(zip(self.variables, map(unquote, found.groups()), strict=True)) if found else None
