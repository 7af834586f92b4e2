"""The errors that a handler raises on purpose."""

import datetime
import math
from typing import Any

# A long list of bad items would otherwise fill the context of the model.
MAX_PROBLEMS = 20


class ToolError(Exception):
    """A failure that the model can reason about.

    Args:
        message: What went wrong, written for the model.
        code: snake_case, your own choice. "not_found" from a resource is MCP's resource-not-found.
        retryable: Whether the same call may succeed later.
        suggestion: What to try instead.
        retry_after: Seconds to wait before trying again.
        details: Any JSON value, for programs to read.
        may_have_run: False tells the caller that the call surely had no effect.
    """

    def __init__(
        self,
        message: str,
        *,
        code: str = "tool_error",
        retryable: bool = False,
        suggestion: str = "",
        retry_after: float | None = None,
        details: Any = None,
        may_have_run: bool = True,
    ) -> None:
        if retry_after is not None and not 0 <= retry_after < math.inf:
            raise ValueError(f"retry_after must be a number of seconds, not {retry_after!r}")
        super().__init__(message)
        self.message = message
        self.code = code
        self.retryable = retryable
        self.suggestion = suggestion
        self.retry_after = retry_after
        self.details = details
        self.may_have_run = may_have_run


class BudgetExceeded(ToolError):
    """The caller's budget is spent. Catch it to return a cached or lesser result, and do not try again.

    Args:
        reset_at: When there will be budget again; None if that is unknown.
    """

    def __init__(
        self, message: str = "The budget is spent.", *, reset_at: datetime.datetime | None = None
    ) -> None:
        super().__init__(message, code="budget_exceeded")
        self.reset_at = reset_at = reset_at and reset_at.astimezone(datetime.UTC)
        if reset_at:
            self.retry_after = max((reset_at - datetime.datetime.now(datetime.UTC)).total_seconds(), 0)
            self.details = {"reset_at": f"{reset_at:%Y-%m-%dT%H:%M:%SZ}"}


class CredentialRefused(ToolError):
    """A service refused one of the caller's credentials. The bridge refreshes it, or asks for a new one.

    Args:
        name: The credential's name, as the handler declared it.
        safe_to_repeat: The call has changed nothing so far, so the bridge may run it again.
    """

    def __init__(self, name: str, safe_to_repeat: bool = False) -> None:
        super().__init__(f'The credential "{name}" was refused.', code="credential_refused")
        self.name = name
        self.safe_to_repeat = safe_to_repeat


class ArgumentsRefused(ToolError):
    """The kit's own refusal, made before the handler starts."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="invalid_argument", may_have_run=False)


def invalid_argument(problems: list[tuple[list[str | int], str]], count: int) -> ToolError:
    """One error that names the path of each problem. `problems` may be only the first of `count`."""
    named = [(".".join(map(str, path)) or "arguments", problem) for path, problem in problems[:MAX_PROBLEMS]]
    message = "; ".join(f"{path}: {problem}" for path, problem in named)
    if count > MAX_PROBLEMS:
        message += f"; and {count - MAX_PROBLEMS} more"
    return ArgumentsRefused(f"Invalid arguments. {message}")


def too_costly() -> ToolError:
    return ArgumentsRefused(
        "The arguments take too much work to check. Send a smaller or less deeply nested value."
    )
