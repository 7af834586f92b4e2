"""What happens to every call between the catalog and the plugin edge. Each layer wraps a Handler."""

from plugbridge.calls import Call, Handler, Outcome
from plugbridge.config import Config
from plugbridge.layers.breaker import Breakers
from plugbridge.layers.chunks import join_chunks, keep_partial
from plugbridge.layers.deadline import deadline
from plugbridge.layers.observe import observe
from plugbridge.layers.retry import retry
from plugbridge.layers.validate import validate_arguments, validate_result


async def _deliver(call: Call) -> Outcome:
    assert call.deliver is not None
    return await call.deliver(call)


def build_stack(config: Config, breakers: Breakers) -> Handler:
    """Wraps the delivery of a call, innermost layer first."""
    # Inside all else, so that a repeated call is still one call to every limit and count.
    handler = retry(_deliver)
    # Joined chunks are a result like any other, so they are joined before results are validated.
    handler = join_chunks(handler, config.limits)
    handler = validate_result(handler, config.limits)
    # A broken result is the plugin's fault and counts; bad arguments are the caller's and do not.
    handler = breakers.guard(handler)
    handler = validate_arguments(handler, config.limits)
    # The deadline covers all waiting, the plugin's queue included.
    handler = deadline(handler)
    # Outside the deadline, so that a stream that ran out of time keeps its last chunks too.
    handler = keep_partial(handler)
    # Outermost, so that every refusal is counted.
    return observe(handler)
