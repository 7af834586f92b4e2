"""Keeps a metric's outcomes few, even if a tool makes its error codes from what callers send."""

# Several times what a plugin has a use for.
MAX_CODES = 32
MAX_CODE_LENGTH = 64


class Outcomes:
    def __init__(self) -> None:
        self._seen: set[str] = set()

    def label(self, code: str) -> str:
        if code not in self._seen:
            if len(self._seen) >= MAX_CODES or len(code) > MAX_CODE_LENGTH:
                return "other"
            self._seen.add(code)
        return code
