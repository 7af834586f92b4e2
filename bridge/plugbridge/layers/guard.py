"""Shows a guardrail all that passes, in each direction. It is imported only if one is configured."""

from typing import Any

from msgspec.structs import replace

from plugbridge import jsontext
from plugbridge.calls import (
    ABSENT,
    Call,
    Content,
    Event,
    Handler,
    JsonChunk,
    Outcome,
    Question,
    Resume,
    TextChunk,
)
from plugbridge.config.guardrails import GuardrailConfig
from plugbridge.errors import CallError
from plugbridge.guardrails.inspector import Inspector, Judge
from plugbridge.layers.validate import check
from plugbridge.schemas import Validator
from plugbridge.workers import Workers


def guard_arguments(inner: Handler, rule: GuardrailConfig, judge: Judge, workers: Workers) -> Handler:
    async def handle(call: Call) -> Outcome:
        if call.judging:
            return await inner(call)
        inspector = Inspector(rule, "arguments", call, judge, workers)
        sent = [call.arguments, call.resume and call.resume.responses]
        if (passed := await inspector.value(sent)) is not sent:
            call.arguments, responses = jsontext.items(passed)
            call.resume = call.resume and Resume(jsontext.parsed(responses), call.resume.state)
            await _validate_again(call, call.target.input_validator, call.arguments, inspector, workers)
        return await inner(call)

    return handle


def guard_results(inner: Handler, rule: GuardrailConfig, judge: Judge, workers: Workers) -> Handler:
    async def handle(call: Call) -> Outcome:
        if call.judging:
            return await inner(call)
        inspector, emit = Inspector(rule, "results", call, judge, workers), call.emit

        async def inspect(event: Event) -> None:
            if isinstance(event, TextChunk):
                if text := await inspector.feed(event.text):
                    await emit(TextChunk(text))
            elif isinstance(event, JsonChunk):
                value = await inspector.value(event.value)
                await emit(event if value is event.value else JsonChunk(value, jsontext.dumps(value)))
            else:
                await emit(replace(event, message=await inspector.value(event.message)))

        call.emit = inspect
        try:
            outcome = await inner(call)
        except CallError as error:
            # What was held back goes no further: it may be the first half of a match.
            if error.code != "blocked" or error.source == "plugin":
                parts = [error.code, error.message, error.suggestion, error.details]
                passed = jsontext.parsed(await inspector.value(parts))
                error.code, error.message, error.suggestion, error.details = passed
            raise
        if rest := await inspector.feed("", last=True):
            await emit(TextChunk(rest))
        return await _inspected(outcome, inspector, call, workers)

    return handle


async def _inspected(outcome: Outcome, inspector: Inspector, call: Call, workers: Workers) -> Outcome:
    questions = outcome.asking.questions if outcome.asking else {}
    has_value = outcome.value is not ABSENT
    blocks = [[_text(block), block.uri, block.name] for block in outcome.content]
    parts = [outcome.value if has_value else None, blocks, [each.params for each in questions.values()]]
    if (passed := await inspector.value(parts)) is parts:
        return outcome
    value, *others = jsontext.items(passed)
    new_blocks, params = map(jsontext.parsed, others)
    as_text = jsontext.dumps(parts[0])
    if has_value:
        outcome.value = value
        await _validate_again(call, call.target.output_validator, value, inspector, workers)
    for position, (block, old, (text, uri, name)) in enumerate(
        zip(outcome.content, blocks, new_blocks, strict=True)
    ):
        if has_value and old[0] == as_text:  # Escaping can hide from a pattern what it found in the value.
            text = jsontext.dumps(value)
        body = block.body if text == old[0] else text.encode() if isinstance(block.body, bytes) else text
        outcome.content[position] = Content(body, block.mime_type, uri, name)
    for key, each in zip(list(questions), params, strict=True):
        questions[key] = Question(questions[key].method, each)
    return outcome


async def _validate_again(
    call: Call, validator: Validator | None, value: Any, inspector: Inspector, workers: Workers
) -> None:
    if validator:
        problems, _ = await check(call, validator, value, workers)
        if problems:
            raise inspector.refusal("once redacted, they do not fit the schema")


def _text(block: Content) -> str | None:
    """A file is text if it is UTF-8, whatever its type, and also if its type says so."""
    if not isinstance(block.body, bytes):
        return block.body
    try:
        return block.body.decode(
            errors="replace" if block.mime_type.lower().startswith("text/") else "strict"
        )
    except UnicodeDecodeError:
        return None
