"""The one error type that travels between the two edges."""

import asyncio
import datetime
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

from plugbridge.config import Limits
from plugbridge.core.call import Call
from plugbridge.core.jsontext import TooDeep
from plugbridge.core.outcome import Content, without_metas

# How much of an unknown name an error repeats.
MAX_QUOTED_NAME = 200
# An error is sent twice. Cut to this many characters a part, it cannot reach any client's limit.
MAX_ERROR_PART = 128 * 1024
# The suggestion for a call that may have run, and is not safe to repeat.
CHECK_FIRST = "Check whether the call took effect before repeating it."


class RefusedCredential(NamedTuple):
    names: tuple[str, ...]
    """Several, if the service does not say which."""
    changed_nothing: bool


@dataclass(eq=False)
class CallError(Exception):
    """A failed call, in terms that a model can act on. The codes are listed in docs/reference/errors.md."""

    code: str
    message: str
    _: KW_ONLY
    retryable: bool = False
    may_have_run: bool = False
    source: Literal["bridge", "plugin"] = "bridge"
    suggestion: str = ""
    retry_after: float | None = None
    details: Any = None
    content: list[Content] = field(default_factory=list)
    """Blocks that follow the error in a tool's result, such as a screenshot of what went wrong."""
    meta: Any = None
    """The `_meta` of an MCP server's failed result. It counts only if it is an object."""
    correlation_id: str = ""
    """Set if the error is that of an earlier call, which ran as a task."""
    incident: object = None
    """Set if a replica was lost during the call. All the calls that one loss ends have the same object."""
    refused: RefusedCredential | None = None
    """Set by a connection if a service did not take the caller's credential."""

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class UnknownName(CallError):
    """Nothing is published under the name."""

    def __init__(self, kind: str, name: str) -> None:
        super().__init__("not_found", f"Unknown {kind}: {name[:MAX_QUOTED_NAME]}")


def too_large(what: str, size: int, limit: int, setting: str, *, result_of: Call | None = None) -> CallError:
    """The refusal of `what`, which names the limit and the `setting` that raises it."""
    return CallError(
        "too_large",
        f"{what} is {size:,} bytes, over the limit of {limit:,} ({setting}).",
        may_have_run=result_of is not None,
        suggestion=ask_for_less(result_of) if result_of else "Send less at a time.",
    )


def result_too_large(what: str, size: int, limits: Limits, call: Call) -> CallError:
    setting = "limits.stored_result" if call.previews else "limits.result_size"
    return too_large(what, size, call.result_limit(limits), setting, result_of=call)


def ask_for_less(call: Call) -> str:
    if call.target.kind != "tool" or call.target.preview:
        return "Ask for less at a time."
    return (
        "Ask for less at a time. Or the operator can set `preview` on this tool, to have it read in pieces."
    )


def cancelled_by_admin(*, may_have_run: bool) -> CallError:
    """The admin is named only in the log, since they may belong to another tenant."""
    suggestion = "Ask the user before calling it again."
    return CallError(
        "cancelled", "An admin cancelled the call.", may_have_run=may_have_run, suggestion=suggestion
    )


def reason_for(error: BaseException) -> CallError | None:
    """The error that was given to `asyncio.Task.cancel`, if this is such a cancellation."""
    if isinstance(error, asyncio.CancelledError) and error.args and isinstance(error.args[0], CallError):
        return error.args[0]
    return None


def invalid_response(plugin: str, problem: str) -> CallError:
    """The plugin answered in a way that breaks the contract."""
    return CallError("invalid_response", f"Plugin {plugin} {problem}", may_have_run=True)


def invalid_output(plugin: str, problem: str, content: list[Content]) -> CallError:
    """An MCP server's result that cannot go out as a success, though a model can still use its content."""
    return CallError(
        "invalid_output",
        f"The tool ran and reported success, but plugin {plugin} {problem}",
        may_have_run=True,
        suggestion="Use the result that follows. Calling again would run the tool again.",
        content=without_metas(content),
    )


def bad_json(plugin: str, what: str, error: ValueError) -> CallError:
    """For an error of `jsontext.loads` on something that a plugin sent."""
    if isinstance(error, TooDeep):
        return CallError("too_large", f"Plugin {plugin} sent {error}.", may_have_run=True)
    return invalid_response(plugin, f"sent {what} that is not valid JSON: {error}")


def budget_exceeded(message: str, reset_at: datetime.datetime | None) -> CallError:
    """Not retryable: a model should do without, not wait for the next period."""
    if reset_at is None:
        return CallError("budget_exceeded", message)
    wait = max((reset_at - datetime.datetime.now(datetime.UTC)).total_seconds(), 0)
    moment = f"{reset_at:%Y-%m-%dT%H:%M:%SZ}"
    return CallError(
        "budget_exceeded", f"{message} It resets at {moment}.", retry_after=wait, details={"reset_at": moment}
    )
