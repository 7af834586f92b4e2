"""Holds arguments and results to their schemas and to the limits."""

from typing import Any

from plugbridge import jsontext, schemas
from plugbridge.calls import ABSENT, Call, Content, Handler, Outcome, Target
from plugbridge.config import Limits
from plugbridge.errors import CallError, invalid_response, too_large

# What the keys and punctuation around one block of content take in an MCP result, at most.
BLOCK_OVERHEAD = 80
LONGEST_ESCAPE = len("\\u0000")


def validate_arguments(inner: Handler, limits: Limits) -> Handler:
    async def handle(call: Call) -> Outcome:
        _validate_arguments(call, limits)
        if call.resume:
            _encoded(call.resume.responses, limits)
        return await inner(call)

    return handle


def validate_result(inner: Handler, limits: Limits) -> Handler:
    async def handle(call: Call) -> Outcome:
        outcome = await inner(call)
        if outcome.asking and call.target.kind != "completion":
            return outcome
        _check_result(call.target, outcome)
        _present(call.target, outcome)
        if (size := _encoded_size(call.target, outcome, limits.result_size)) > limits.result_size:
            raise too_large("The result", size, limits.result_size, "limits.result_size", may_have_run=True)
        return outcome

    return handle


def _validate_arguments(call: Call, limits: Limits) -> None:
    target, validator = call.target, call.target.input_validator
    call.encoded = call.arguments, _encoded(call.arguments, limits)
    if validator is None or not (problems := validator.problems(call.arguments)):
        return
    if (repaired := schemas.repair(validator, call.arguments)) is not None:
        call.arguments, call.encoded = repaired, (repaired, _encoded(repaired, limits))
        return
    raise CallError(
        "invalid_argument",
        f"Invalid arguments for {target.name}: {'; '.join(problems)}",
        suggestion="Correct these arguments and call again.",
    )


def _encoded(arguments: dict[str, Any], limits: Limits) -> bytes:
    try:
        encoded = jsontext.checked(arguments, limits.json_depth)
    except jsontext.TooDeep as error:
        raise CallError("too_large", f"The arguments are {error}.") from None
    except RecursionError:
        raise CallError("too_large", f"The arguments are {jsontext.TooDeep(limits.json_depth)}.") from None
    except ValueError as error:
        raise CallError("invalid_argument", f"Invalid arguments: {error}.") from None
    if len(encoded) > limits.request_size:
        raise too_large("The request", len(encoded), limits.request_size, "limits.request_size")
    return encoded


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


def _encoded_size(target: Target, outcome: Outcome, limit: int) -> int:
    """Exact if it is over the limit. Text that would fit however it is escaped is not encoded to find out."""
    structured = target.kind == "tool" and isinstance(outcome.value, dict)
    size, texts = len(jsontext.encode(outcome.value)) if structured else 0, []
    for block in outcome.content:
        size += len(block.mime_type) + len(block.uri) + len(block.name) + BLOCK_OVERHEAD
        if isinstance(block.body, bytes):
            size += len(block.body) * 4 // 3
        elif block.body:
            texts.append(block.body)
    if size + sum(map(len, texts)) * LONGEST_ESCAPE <= limit:
        return size
    return size + sum(len(jsontext.encode(text)) for text in texts)
