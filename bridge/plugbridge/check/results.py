"""The cases about what sample calls return. Each sample runs once."""

from contextlib import aclosing
from functools import partial

import msgspec
from grpc import StatusCode
from msgspec.structs import replace

from plugbridge.check.answers import resume
from plugbridge.check.findings import KEEP_CASE, Verdict, report, status_of
from plugbridge.check.samples import Sample
from plugbridge.check.subject import ID, LIMITS, Exchange, Subject
from plugbridge.core import jsontext
from plugbridge.core.call import Call
from plugbridge.core.errors import CallError
from plugbridge.core.jsontext import Json
from plugbridge.core.outcome import Outcome
from plugbridge.layers.chunks import join_chunks
from plugbridge.layers.validation import validate_arguments, validate_result, verify_answers
from plugbridge.plugins.connections.grpc import codec
from plugbridge.plugins.connections.grpc.codec import ResponseReader
from plugbridge.schemas import Validator
from plugbridge.workers.checks import Checker

# The first integer that a double cannot hold.
BIG = 2**53 + 1
MAX_QUOTED = 200


async def results(subject: Subject) -> None:
    if not (samples := _quick(subject)):
        raise Verdict(
            "skip", "Every sample is slow" if subject.samples else "Give --samples to run the tools"
        )
    problems = [f"{s.name}: {problem}" for n, s in samples if (problem := await _problem(subject, n, s))]
    fix = (
        "End each call with status OK and either a result, as JSON text that fits the output schema, "
        "or a CallError."
    )
    report(
        "fail",
        problems,
        fix if any(t.input_schema_json for t in subject.manifest.tools) else f"{fix} {KEEP_CASE}",
    )


async def stream_done(subject: Subject) -> None:
    runs = [(subject.samples[position], exchange) for (position, _), exchange in subject.exchanges.items()]
    streams = [(sample, exchange) for sample, exchange in runs if subject.call_for(sample).target.streaming]
    if not streams:
        raise Verdict("skip", "No sample ran a streaming tool")
    report(
        "fail",
        (f"{sample.name}: {problem}" for sample, exchange in streams if (problem := _ending(exchange))),
        "Send one `done`, last, then end the stream with status OK. In Node, write the message and then "
        "call end() with no argument: end(message) hangs.",
    )


async def big_integers(subject: Subject) -> None:
    if not (samples := [(n, sample) for n, sample in _quick(subject) if sample.echoes]):
        raise Verdict("skip", 'No sample has "echoes"')
    problems = []
    for position, sample in samples:
        try:
            shown = _shown(await _outcome(subject, position, sample))
        except CallError as error:
            shown = f"the error {error}"
        if str(BIG) not in shown:
            problems.append(f"{sample.name} was sent {BIG} and gave {shown[:MAX_QUOTED]}")
    report(
        "fail",
        problems,
        'Check that "echoes" names an integer argument, and parse JSON integers exactly. '
        "JavaScript's JSON.parse and Go's `any` both round them to doubles: "
        "use a lossless parser, or an integer type.",
    )


def _quick(subject: Subject) -> list[tuple[int, Sample]]:
    return [(position, sample) for position, sample in enumerate(subject.samples) if not sample.slow]


async def _problem(subject: Subject, position: int, sample: Sample) -> str:
    try:
        outcome = await _outcome(subject, position, sample)
    except Verdict as unpublished:
        return unpublished.parts[1]
    except CallError as error:
        return "" if error.source == "plugin" and error.code == sample.error else str(error)[: 2 * MAX_QUOTED]
    shown = _shown(outcome)[:MAX_QUOTED]
    if sample.error:
        return f"expected the error {sample.error}, but got the result {shown}"
    value = outcome.value
    if value and subject.call_for(sample).target.wraps_result:
        value = value.members()["result"]
    if sample.result is not msgspec.UNSET and not (
        sample.result == _text(outcome) or _same(sample.result, value)
    ):
        return f"expected {jsontext.dumps(sample.result)[:MAX_QUOTED]}, but got {shown or 'an empty result'}"
    return ""


async def _outcome(subject: Subject, position: int, sample: Sample) -> Outcome:
    """What the bridge would make of the sample's answer. Raises CallError as it would."""
    reader = ResponseReader(ID, LIMITS)

    async def converse(call: Call) -> Outcome:
        answers = iter(sample.answers)
        for round in range(LIMITS.input_rounds + 1):
            outcome = await replay(call, round)
            # For a sample with no answers, a question is the outcome.
            if not outcome.questions or not sample.answers:
                if list(answers):
                    raise CallError(
                        "unasked", 'the plugin asked fewer questions than the sample has "answers"'
                    )
                return outcome
            call = replace(call, resume=resume(outcome.questions, answers))
        raise CallError(
            "too_many_rounds", f"the plugin still had questions after {LIMITS.input_rounds} rounds"
        )

    async def replay(call: Call, round: int) -> Outcome:
        if (position, round) not in subject.exchanges:
            request = codec.write_request(call)
            subject.exchanges[position, round] = await subject.exchange(
                request, call.target.streaming, sample.timeout
            )
        exchange = subject.exchanges[position, round]
        for message in exchange.events:
            if message.HasField("done"):
                return reader.outcome(call, message.done)
            if event := reader.event(message):
                await call.emit(event)
        raise CallError("no outcome", f"the RPC ended with {status_of(exchange.failure)}")

    call = subject.call_for(sample, **({sample.echoes: BIG} if sample.echoes else {}))
    async with aclosing(Checker(LIMITS)) as checker:
        handler = partial(verify_answers, checker, inner=converse)
        handler = partial(join_chunks, LIMITS, inner=handler)
        handler = partial(validate_result, checker, inner=handler)
        return await validate_arguments(checker, call, handler)


def _same(expected: object, value: Json | None) -> bool:
    """By JSON's equality, in which true is not 1."""
    return value is not None and not Validator({"const": expected}).problems(value.rounded)


def _text(outcome: Outcome) -> str:
    separator = "\n" if outcome.roles else ""
    return separator.join(block.body for block in outcome.content if isinstance(block.body, str))


def _shown(outcome: Outcome) -> str:
    return outcome.value.text if outcome.value else _text(outcome)


def _ending(exchange: Exchange) -> str:
    count = sum(event.HasField("done") for event in exchange.events)
    if exchange.failure and exchange.failure.code() is StatusCode.DEADLINE_EXCEEDED:
        return f"the stream was still open at the sample's timeout, after {count} `done`"
    if count != 1:
        return f"the stream had {count} `done`"
    if not exchange.events[-1].HasField("done"):
        return "events came after `done`"
    return f"the stream ended with {status_of(exchange.failure)}" if exchange.failure else ""
