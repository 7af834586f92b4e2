"""What happens to every call between the catalog and the plugin edge. Each layer wraps a Handler."""

from typing import TYPE_CHECKING

from plugbridge.calls import Call, Handler, Outcome
from plugbridge.config import Config
from plugbridge.layers.authorise import authorise
from plugbridge.layers.breaker import Breakers
from plugbridge.layers.cancels import Cancels
from plugbridge.layers.chunks import join_chunks, keep_partial
from plugbridge.layers.deadline import deadline
from plugbridge.layers.observe import observe
from plugbridge.layers.rate_limit import RateLimits
from plugbridge.layers.retry import retry
from plugbridge.layers.validate import validate_arguments, validate_result
from plugbridge.metrics import Metrics

if TYPE_CHECKING:
    from plugbridge.shared.store import Store


class Layers:
    """Holds what the layers remember, which outlasts a reload."""

    def __init__(self, store: "Store | None") -> None:
        self.metrics = Metrics()
        self.cancels = Cancels()
        self.breakers = Breakers()
        self._rate_limits = RateLimits(store)

    def build_stack(self, config: Config) -> Handler:
        """Wraps the delivery of a call, innermost layer first."""
        # Inside all else, so that a repeated call is still one call to every limit and count.
        handler = retry(_deliver)
        # Joined chunks are a result like any other, so they are joined before results are validated.
        handler = join_chunks(handler, config.limits)
        handler = validate_result(handler, config.limits)
        # A broken result is the plugin's fault and counts; bad arguments are the caller's and do not.
        handler = self.breakers.guard(handler)
        handler = validate_arguments(handler, config.limits)
        # Before validation, which is work that a flood should not get.
        handler = self._rate_limits.guard(handler)
        # The deadline covers all waiting, the plugin's queue included.
        handler = deadline(handler)
        handler = self.cancels.guard(handler)
        # Outside those two, so that a stream that is cut short keeps its last chunks too.
        handler = keep_partial(handler)
        if any(
            plugin.scopes or any(t.scopes for t in plugin.tools.values())
            for plugin in config.plugins.values()
        ):
            handler = authorise(handler)
        # Outermost, so that every refusal is counted.
        return observe(handler, self.metrics)


async def _deliver(call: Call) -> Outcome:
    assert call.deliver is not None
    return await call.deliver(call)
