"""What happens to every call between the catalog and the plugin edge. Each layer wraps a Handler."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from plugbridge.calls import Call, Handler, Outcome
from plugbridge.config import Config
from plugbridge.config.guardrails import Side
from plugbridge.layers.authorise import authorise
from plugbridge.layers.breaker import Breakers
from plugbridge.layers.bulky import check_bulky_answers
from plugbridge.layers.cancels import Cancels
from plugbridge.layers.chunks import join_chunks, keep_partial
from plugbridge.layers.deadline import deadline
from plugbridge.layers.rate_limit import RateLimits
from plugbridge.layers.retry import retry
from plugbridge.layers.spending import Spending
from plugbridge.layers.validate import validate_arguments, validate_result
from plugbridge.shared.budget import Budget
from plugbridge.workers import Workers

if TYPE_CHECKING:
    from plugbridge.guardrails.inspector import Judge
    from plugbridge.shared.store import Store


class Layers:
    """Holds what the layers remember, which outlasts a reload."""

    def __init__(self, store: "Store | None", budget: Budget, judge: "Judge") -> None:
        self.cancels = Cancels()
        self.breakers = Breakers()
        self._rate_limits = RateLimits(store)
        self._spending = Spending(budget)
        self._judge = judge
        self._workers = Workers()

    async def close(self) -> None:
        await self._workers.close()

    def build_stack(self, config: Config, llm: Callable[[Handler], Handler] | None) -> Handler:
        """Wraps the delivery of a call, innermost layer first."""
        self._workers.limits = config.limits
        # Inside all else, so that a repeated call is still one call to every limit and count.
        handler = retry(_deliver)
        # Next to the plugin, so that its token dies the moment that it has answered.
        handler = llm(handler) if llm else handler
        handler = check_bulky_answers(handler, config.limits, self._workers)
        # Joined chunks are a result like any other, so they are joined before results are validated.
        handler = join_chunks(handler, config.limits)
        # Before a result is turned into text, and inside the budget, which lets a blocked call off its price.
        handler = self._guardrails(handler, config, "results")
        handler = validate_result(handler, config.limits, self._workers)
        # Inside every refusal, so that those cost nothing.
        handler = self._spending.guard(handler) if config.budget else handler
        # A broken result is the plugin's fault and counts; bad arguments are the caller's and do not.
        handler = self.breakers.guard(handler)
        # After validation, which may parse a string into the value that the plugin will see.
        handler = self._guardrails(handler, config, "arguments")
        handler = validate_arguments(handler, config.limits, self._workers)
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
        return handler

    def _guardrails(self, handler: Handler, config: Config, side: Side) -> Handler:
        """On each side, the first in the configuration looks first."""
        for rule in config.guardrails if side == "results" else reversed(config.guardrails):
            if side in rule.on:
                from plugbridge.layers.guard import guard_arguments, guard_results

                handler = (guard_results if side == "results" else guard_arguments)(
                    handler, rule, self._judge, self._workers
                )
        return handler


def _deliver(call: Call) -> Awaitable[Outcome]:
    assert call.deliver is not None
    return call.deliver(call)
