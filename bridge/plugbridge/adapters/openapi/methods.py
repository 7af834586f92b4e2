"""What an HTTP method promises."""

READ_ONLY = "GET", "HEAD", "OPTIONS"
# Not DELETE. Its repeat would report a 404 for a call that worked.
REPEATABLE = (*READ_ONLY, "PUT")
# The bridge then never drops a null to make arguments fit. Here it may mean "clear this field".
_DESTRUCTIVE = "PUT", "PATCH", "DELETE"


def hints(method: str) -> dict[str, bool]:
    """A POST may do anything, so it has none."""
    if method in READ_ONLY:
        return {"read_only": True}
    found = {"idempotent": method in REPEATABLE, "destructive": method in _DESTRUCTIVE}
    return {name: True for name, holds in found.items() if holds}
