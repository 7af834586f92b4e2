"""`[[guardrails]]`."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Struct

from .fields import Check, KeyRuleError, between, not_empty

Side = Literal["arguments", "results"]

MAX_HOLD_BACK = 16_384


def _pattern(text: str, _folder: Path) -> str:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        if re2.compile(text, options).search(""):
            raise ValueError("matches even empty text; use + in place of *")
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"{reason}; patterns are RE2's, with no lookaround or backreferences") from None
    return text


class GuardrailConfig(Struct, frozen=True, kw_only=True):
    kind: Literal["pattern", "secrets", "injection", "plugin"]
    on: Annotated[tuple[Side, ...], not_empty('give "arguments", "results" or both')] = (
        "arguments",
        "results",
    )
    action: Literal["block", "redact", "log"] = "block"
    patterns: tuple[Annotated[str, Check(_pattern)], ...] = ()
    tool: str = ""
    # Longer than it takes to recognise any built-in match, and a line or three of a stream.
    hold_back: Annotated[int, between(1, MAX_HOLD_BACK)] = 256

    def __post_init__(self) -> None:
        for key, kind in (("patterns", "pattern"), ("tool", "plugin")):
            if bool(getattr(self, key)) != (self.kind == kind):
                raise KeyRuleError(key, f'{key} goes with kind = "{kind}", which needs it')
