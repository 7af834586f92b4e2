"""The labels of the duration histograms, which the bridge and the kit both keep."""

# The SDK's default buckets suit milliseconds; these cover a quick tool up to a five-minute one, in seconds.
DURATION_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
# Bound the number and size of a metric's series. A plugin normally uses far fewer error codes.
MAX_CODES = 32
MAX_CODE_LENGTH = 64


class Outcomes:
    """Keeps a metric's outcomes few, even if a tool makes its error codes from what callers send."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def label(self, code: str) -> str:
        if code not in self._seen:
            if len(self._seen) >= MAX_CODES or len(code) > MAX_CODE_LENGTH:
                return "other"
            self._seen.add(code)
        return code
