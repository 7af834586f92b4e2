"""The injection check on what plugins describe, which a model reads before any call."""

import math
from collections.abc import Iterable
from typing import Any

from plugbridge.config.guardrails import GuardrailConfig
from plugbridge.guardrails.texts import redact, replaced, texts_of
from plugbridge.telemetry.log import log


def screened(value: Any, rules: Iterable[GuardrailConfig], name: str) -> Any:
    """The value that may be published. Raises ValueError if none may."""
    for rule in rules:
        if rule.kind != "injection":
            continue
        from plugbridge.guardrails.detectors import detector

        found = {text: spans for text in texts_of(value) if (spans := detector(rule.kind)(text, math.inf))}
        if found:
            what = next(iter(found.values()))[0].what
            if rule.action == "block":
                raise ValueError(f"the injection guardrail found {what} in its description")
            log.warning("the injection guardrail found %s in the description of %s", what, name)
            if rule.action == "redact":
                value = replaced(value, {text: redact(text, spans) for text, spans in found.items()})
    return value
