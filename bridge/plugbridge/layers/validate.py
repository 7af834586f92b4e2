"""Holds arguments and results to their schemas and to the limits."""

from typing import Any

from msgspec import Raw

from plugbridge import jsontext, schemas
from plugbridge.calls import ABSENT, Call, Content, Handler, Outcome, Target
from plugbridge.config import Limits
from plugbridge.errors import CallError, invalid_response, too_large
from plugbridge.layers import bulky
from plugbridge.workers import Workers

# What the keys and punctuation around one block of content take in an MCP result, at most.
BLOCK_OVERHEAD = 80
LONGEST_ESCAPE = len("\\u0000")


def validate_arguments(inner: Handler, limits: Limits, workers: Workers | None = None) -> Handler:
    async def handle(call: Call) -> Outcome:
        await _validate_arguments(call, limits, workers)
        if call.resume:
            await _within_limits(call, call.resume.responses, limits, workers)
        return await inner(call)

    return handle


def validate_result(inner: Handler, limits: Limits, workers: Workers | None = None) -> Handler:
    async def handle(call: Call) -> Outcome:
        outcome = await inner(call)
        if outcome.asking and call.target.kind != "completion":
            return outcome
        _check_result(call.target, outcome)
        await _validate_value(call, outcome, workers)
        structured_size = _present(call.target, outcome)
        size = structured_size + _content_size(outcome, limits.result_size - structured_size)
        if size > limits.result_size:
            raise too_large("The result", size, limits.result_size, "limits.result_size", may_have_run=True)
        return outcome

    return handle


async def check(
    call: Call, validator: schemas.Validator, value: Any, workers: Workers | None, *, may_repair: bool = False
) -> schemas.Verdict:
    """Validates on the event loop if that is certain to be quick, and otherwise in a worker.

    `plugbridge check` has no other calls to hold up, so it gives no `workers`.
    """
    if workers is None:
        return schemas.check_fully(validator.text, jsontext.parsed(value), may_repair)
    if not isinstance(value, Raw):
        verdict = schemas.check_briefly(validator, value, may_repair)
        if verdict is not None:
            return verdict
    try:
        return await workers.run(call, schemas.check_fully, validator.text, value, may_repair)
    except ValueError as error:
        return [f"(root): cannot be checked: {error}"], None


async def _validate_arguments(call: Call, limits: Limits, workers: Workers | None) -> None:
    target, validator = call.target, call.target.input_validator
    call.arguments = await _within_limits(call, call.arguments, limits, workers)
    if validator is None:
        return
    problems, repaired = await check(call, validator, call.arguments, workers, may_repair=True)
    if repaired is not None:
        call.arguments = await _within_limits(call, repaired, limits, workers)
    if not problems:
        return
    raise CallError(
        "invalid_argument",
        f"Invalid arguments for {target.name}: {'; '.join(problems)}",
        suggestion="Correct these arguments and call again.",
    )


async def _within_limits(call: Call, arguments: Any, limits: Limits, workers: Workers | None) -> Any:
    try:
        size = len(jsontext.encode(arguments))
        if size > limits.request_size:
            raise too_large("The request", size, limits.request_size, "limits.request_size")
        if isinstance(arguments, Raw):
            return await bulky.checked(call, arguments, limits, workers)
        jsontext.check(arguments, limits.json_depth)
    except (jsontext.TooDeep, RecursionError):
        raise CallError("too_large", f"The arguments are {jsontext.TooDeep(limits.json_depth)}.") from None
    except ValueError as error:
        raise CallError("invalid_argument", f"Invalid arguments: {error}.") from None
    return arguments


def _check_result(target: Target, outcome: Outcome) -> None:
    if target.kind == "resource" and any(block.body is None for block in outcome.content):
        raise invalid_response(target.plugin, f"answered {target.name} with a link; a resource needs a body.")
    if target.kind == "prompt" and not outcome.roles:
        raise invalid_response(target.plugin, f"answered the prompt {target.name} with no messages.")
    if target.kind == "completion":
        outcome.value = jsontext.parsed(outcome.value)
        if outcome.value is ABSENT and not outcome.asking:
            outcome.value = []
        if not isinstance(outcome.value, list) or not all(isinstance(each, str) for each in outcome.value):
            raise invalid_response(target.plugin, "answered a completion with no array of strings.")


async def _validate_value(call: Call, outcome: Outcome, workers: Workers | None) -> None:
    target = call.target
    if target.output_validator is None:
        return
    if outcome.value is ABSENT:
        raise invalid_response(target.plugin, f"returned no value, but {target.name} has an output schema.")
    problems, _ = await check(call, target.output_validator, outcome.value, workers)
    if problems:
        raise invalid_response(
            target.plugin, f"broke the output schema of {target.name}: {'; '.join(problems)}"
        )


def _present(target: Target, outcome: Outcome) -> int:
    """Gives the outcome the shape that the catalog promised, and content that a model can read.

    Returns the size of its structured content, so that the value is encoded only once.
    """
    if target.wraps_result:
        wrapped = {"result": outcome.value}
        outcome.value = Raw(jsontext.encode(wrapped)) if isinstance(outcome.value, Raw) else wrapped
    if target.kind == "tool" and jsontext.is_object(outcome.value):
        encoded = jsontext.encode(outcome.value)
        outcome.content = outcome.content or [Content(encoded.decode())]
        return len(encoded)
    if not outcome.content and outcome.value is not ABSENT:
        outcome.content = [Content(jsontext.show(outcome.value))]
    return 0


def _content_size(outcome: Outcome, limit: int) -> int:
    """Exact if it is over the limit. Text that would fit however it is escaped is not encoded to find out."""
    size, texts = 0, []
    for block in outcome.content:
        size += len(block.mime_type) + len(block.uri) + len(block.name) + BLOCK_OVERHEAD
        if isinstance(block.body, bytes):
            size += len(block.body) * 4 // 3
        elif block.body:
            texts.append(block.body)
    if size + sum(map(len, texts)) * LONGEST_ESCAPE <= limit:
        return size
    return size + sum(len(jsontext.encode(text)) for text in texts)
