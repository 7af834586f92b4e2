"""How a plugin's resource URIs are published, and how templates match."""

import re
from urllib.parse import quote, unquote

from plugbridge_kit._common.uri_template import Template

ROOT = "plugbridge://plugins/"
# A longer URI is refused. Decoding its variables would take up to a second for each megabyte.
MAX_LENGTH = 64 * 1024

EXPRESSION = re.compile(r"\{[^}]*\}")
"""The part of a template that variables fill."""

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")


def has_scheme(uri: str) -> bool:
    return _SCHEME.match(uri) is not None


def normalise(uri: str) -> str:
    """Percent-encodes what a URI may not hold, as some clients do and others do not."""
    return quote(uri, safe="!#$%&'()*+,/:;=?@[]{}", errors="replace")


def spellings(uri: str) -> tuple[str, str]:
    """The ways in which a plugin may understand it."""
    return normalise(uri), unquote(uri)


def publish(plugin: str, uri: str) -> str:
    return normalise(uri if has_scheme(uri) else f"{ROOT}{plugin}/{uri}")


def owner(uri: str) -> str:
    """The id of the plugin under whose prefix `uri` lies, or an empty string."""
    return uri.removeprefix(ROOT).partition("/")[0] if uri.startswith(ROOT) else ""


def own(plugin: str, uri: str) -> str:
    """The plugin's own name for a published URI."""
    return normalise(uri).removeprefix(f"{ROOT}{plugin}/")


def compile_template(text: str) -> Template:
    """Raises ValueError. With RE2, no URI can make a match take more than linear time."""
    import re2

    try:
        return Template(text, re2.compile)
    except re2.error:
        raise ValueError("the template is too long") from None
