"""The injection check on what plugins describe, which a model reads before any call."""

from collections.abc import Iterable
from typing import Any

from plugbridge.config.guardrails import GuardrailConfig
from plugbridge.telemetry.log import log


def screened(value: Any, rules: Iterable[GuardrailConfig], name: str) -> Any:
    """The value that may be published. Raises ValueError if none may."""
    for rule in rules:
        if rule.kind != "injection":
            continue
        from plugbridge.guardrails.scans import Search, scan_value

        search = Search(kind=rule.kind, patterns=[], redacts=rule.action == "redact")
        found, redacted = scan_value(value, search, None)
        if found and rule.action == "block":
            raise ValueError(f"the injection guardrail found {found[0]} in its description")
        if found:
            log.warning("the injection guardrail found %s in the description of %s", found[0], name)
            value = redacted or value
    return value
