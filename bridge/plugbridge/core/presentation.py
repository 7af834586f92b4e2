"""What tells a client how to show something: icons, annotations and the like, in MCP's own shape."""

import datetime
import re
from typing import Any

Presentation = dict[str, Any]

ICON_SOURCES = ("https://", "data:")
# What the strictest client takes for a moment. It refuses a whole list or result over any other.
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)


def checked(presentation: Presentation) -> Presentation:
    """Raises ValueError for anything that a client would refuse, or should not be sent."""
    for icon in presentation.get("icons", ()):
        if not icon.get("src", "").lower().startswith(ICON_SOURCES):
            raise ValueError("an icon's src must be an https: URL or a data: URI")
        if icon.get("theme", "light") not in ("light", "dark"):
            raise ValueError('an icon\'s theme must be "light" or "dark"')
    annotations = presentation.get("annotations", {})
    if not 0 <= annotations.get("priority", 0) <= 1:
        raise ValueError("a priority must be from 0 to 1")
    if "lastModified" in annotations and not is_moment(annotations["lastModified"]):
        raise ValueError('last_modified must be a moment with its zone, such as "2030-01-31T12:00:00Z"')
    return presentation


def is_moment(text: str) -> bool:
    try:
        datetime.datetime.fromisoformat(text)
    except ValueError:
        return False
    return _MOMENT.fullmatch(text) is not None
