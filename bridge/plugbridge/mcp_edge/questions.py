"""The rules for a plugin's questions to a client, whoever asks them.

It needs no SDK, so `call` uses it too.
"""

from collections.abc import Mapping
from typing import Any

from plugbridge.calls import Asking, Question
from plugbridge.errors import CallError


def check(asking: Asking, capabilities: Mapping[str, Any], round: int, max_rounds: int) -> None:
    """Raises CallError unless the questions of this round, counted from 1, may be put to the client."""
    if round > max_rounds:
        message = f"The plugin still had questions after {max_rounds} rounds (limits.input_rounds)."
        raise CallError("too_many_rounds", message, may_have_run=True)
    missing: dict[str, dict[str, Any]] = {}
    for question in asking.questions.values():
        name, features = _needs(question)
        declared = capabilities.get(name)
        if name == "elicitation" and declared == {}:
            declared = {"form": {}}  # From before there were modes.
        if not isinstance(declared, dict) or not features <= declared.keys():
            missing.setdefault(name, {}).update({feature: {} for feature in features})
    if missing:
        raise CallError(
            "missing_capability",
            f"The call needs {' and '.join(missing)}, which this client or its connection does not offer.",
            may_have_run=True,
            details=missing,
        )


def _needs(question: Question) -> tuple[str, set[str]]:
    name, params = question.method.partition("/")[0], question.params
    if name == "elicitation":
        return name, {"url" if params.get("mode") == "url" else "form"}
    return name, {"tools"} if name == "sampling" and ("tools" in params or "toolChoice" in params) else set()
