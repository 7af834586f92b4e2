"""Has a worker check the bulky JSON that comes from a client or a plugin, which nothing has parsed yet."""

from msgspec import Raw

from plugbridge import jsontext
from plugbridge.calls import Call, Event, Handler, JsonChunk, Outcome
from plugbridge.config import Limits
from plugbridge.errors import CallError, invalid_response
from plugbridge.workers import Workers


async def checked(call: Call, unchecked: Raw, limits: Limits, workers: Workers | None) -> Raw:
    """Raises as `jsontext.loads` does."""
    text = str(unchecked, "utf-8")
    if workers is None:
        text, problem = jsontext.rewrite(text, limits.json_depth)
    else:
        text, problem = await workers.run(call, jsontext.rewrite, text, limits.json_depth)
    if problem == jsontext.TOO_DEEP:
        raise jsontext.TooDeep(limits.json_depth)
    if problem:
        raise ValueError(problem)
    return Raw(text.encode())


def check_bulky_answers(inner: Handler, limits: Limits, workers: Workers | None) -> Handler:
    async def check(call: Call, value: Raw, what: str) -> Raw:
        plugin = call.target.plugin
        try:
            return await checked(call, value, limits, workers)
        except jsontext.TooDeep as error:
            raise CallError("too_large", f"Plugin {plugin} sent {error}.", may_have_run=True) from None
        except ValueError as error:
            raise invalid_response(plugin, f"sent {what} that is not valid JSON: {error}") from None

    async def handle(call: Call) -> Outcome:
        emit = call.emit

        async def check_chunks(event: Event) -> None:
            if isinstance(event, JsonChunk) and isinstance(event.value, Raw):
                value = await check(call, event.value, "a chunk")
                event = JsonChunk(value, jsontext.dumps(value))
            await emit(event)

        call.emit = check_chunks
        outcome = await inner(call)
        if isinstance(outcome.value, Raw):
            outcome.value = await check(call, outcome.value, "a result")
        return outcome

    return handle
