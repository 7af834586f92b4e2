"""Holds arguments and results to their schemas and to the limits."""

from typing import Any

from plugbridge import jsontext, schemas
from plugbridge.calls import ABSENT, Call, Content, Handler, Outcome, Target
from plugbridge.config import Limits
from plugbridge.errors import CallError, invalid_response, too_large

# What the keys and punctuation around one block of content take in an MCP result, at most.
BLOCK_OVERHEAD = 80


def validate_arguments(inner: Handler, limits: Limits) -> Handler:
    async def handle(call: Call) -> Outcome:
        call.arguments = _valid_arguments(call.target, call.arguments, limits)
        if call.resume:
            _check_limits(call.resume.responses, limits)
        return await inner(call)

    return handle


def validate_result(inner: Handler, limits: Limits) -> Handler:
    async def handle(call: Call) -> Outcome:
        outcome = await inner(call)
        if outcome.asking and call.target.kind != "completion":
            return outcome
        _check_result(call.target, outcome)
        _present(call.target, outcome)
        if (size := _encoded_size(call.target, outcome)) > limits.result_size:
            raise too_large("The result", size, limits.result_size, "limits.result_size", may_have_run=True)
        return outcome

    return handle


def _valid_arguments(target: Target, arguments: dict[str, Any], limits: Limits) -> dict[str, Any]:
    _check_limits(arguments, limits)
    validator = target.input_validator
    if validator is None or not (problems := validator.problems(arguments)):
        return arguments
    if (repaired := schemas.repair(validator, arguments)) is not None:
        _check_limits(repaired, limits)
        return repaired
    raise CallError(
        "invalid_argument",
        f"Invalid arguments for {target.name}: {'; '.join(problems)}",
        suggestion="Correct these arguments and call again.",
    )


def _check_limits(arguments: dict[str, Any], limits: Limits) -> None:
    try:
        size = jsontext.checked_size(arguments, limits.json_depth)
    except jsontext.TooDeep as error:
        raise CallError("too_large", f"The arguments are {error}.") from None
    except RecursionError:
        raise CallError("too_large", f"The arguments are {jsontext.TooDeep(limits.json_depth)}.") from None
    except ValueError as error:
        raise CallError("invalid_argument", f"Invalid arguments: {error}.") from None
    if size > limits.request_size:
        raise too_large("The request", size, limits.request_size, "limits.request_size")


def _check_result(target: Target, outcome: Outcome) -> None:
    if target.kind == "resource" and any(block.body is None for block in outcome.content):
        raise invalid_response(target.plugin, f"answered {target.name} with a link; a resource needs a body.")
    if target.kind == "prompt" and not outcome.roles:
        raise invalid_response(target.plugin, f"answered the prompt {target.name} with no messages.")
    if target.kind == "completion":
        if outcome.value is ABSENT and not outcome.asking:
            outcome.value = []
        if not isinstance(outcome.value, list) or not all(isinstance(each, str) for each in outcome.value):
            raise invalid_response(target.plugin, "answered a completion with no array of strings.")
    if target.output_validator is None:
        return
    if outcome.value is ABSENT:
        raise invalid_response(target.plugin, f"returned no value, but {target.name} has an output schema.")
    if problems := target.output_validator.problems(outcome.value):
        raise invalid_response(
            target.plugin, f"broke the output schema of {target.name}: {'; '.join(problems)}"
        )


def _present(target: Target, outcome: Outcome) -> None:
    """Gives the outcome the shape that the catalog promised, and content that a model can read."""
    if target.wraps_result:
        outcome.value = {"result": outcome.value}
    if not outcome.content and outcome.value is not ABSENT:
        outcome.content = [Content(jsontext.show(outcome.value))]


def _encoded_size(target: Target, outcome: Outcome) -> int:
    structured = target.kind == "tool" and isinstance(outcome.value, dict)
    size = len(jsontext.encode(outcome.value)) if structured else 0
    for block in outcome.content:
        body = block.body or ""
        size += len(body) * 4 // 3 if isinstance(body, bytes) else len(jsontext.encode(body))
        size += len(block.mime_type) + len(block.uri) + len(block.name) + BLOCK_OVERHEAD
    return size
